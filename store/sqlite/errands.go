package sqlite

import (
	"cmp"
	"context"
	"strings"

	"github.com/dormouse/dormouse/store"
)

// FileErrands implements [store.Errands].
func (s *Store) FileErrands(ctx context.Context, session string, errands []store.Errand) error {
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		if err := c.row(`SELECT 1 FROM sessions WHERE session = ?`, session).Scan(new(int)); err != nil {
			return orNotFound(err, "session", session)
		}
		return c.fileErrands(session, errands)
	})
}

// Errand implements [store.Errands].
func (s *Store) Errand(ctx context.Context, id string) (store.Errand, error) {
	return read(ctx, s, func(c *conn) (store.Errand, error) { return c.errand(id) })
}

// Errands implements [store.Errands].
func (s *Store) Errands(ctx context.Context, filter store.ErrandFilter) ([]store.Errand, error) {
	query, args := selectErrands(filter)
	return read(ctx, s, func(c *conn) (errands []store.Errand, _ error) {
		ids, err := collect(c, scanText, query, args...) // Only ids are sorted, as a body may be megabytes.
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			errand, err := c.errand(id)
			if err != nil {
				return nil, err
			}
			errands = append(errands, errand)
		}
		return errands, nil
	})
}

// UpdateErrand implements [store.Errands].
func (s *Store) UpdateErrand(ctx context.Context, id string, change func(*store.Errand) error) (store.Errand, error) {
	var (
		e       store.Errand
		refusal error
	)
	err := s.write(ctx, survivesPowerCut, func(c *conn) (err error) {
		if e, err = c.errand(id); err != nil {
			return err
		}
		changed := e
		if refusal = change(&changed); refusal != nil {
			return refusal
		}
		e.Stage, e.Verdict, e.Outcome, e.Call, e.Delivery = changed.Stage, changed.Verdict, changed.Outcome, changed.Call, changed.Delivery
		return c.exec(`UPDATE errands SET stage = ?, webhook = ?, body = ? WHERE id = ?`, e.Stage, webhookOf(e), readable[store.Errand]{e}, id)
	})
	if err != nil {
		return store.Errand{}, cmp.Or(refusal, err) // A refusal says nothing about the file.
	}
	return e, nil
}

func (c *conn) errand(id string) (store.Errand, error) {
	errand, err := scanJSON[store.Errand](c.row(`SELECT body FROM errands WHERE id = ?`, id))
	return errand, orNotFound(err, "errand", id)
}

func (c *conn) fileErrands(session string, errands []store.Errand) error {
	for _, e := range errands {
		e.Session = session
		if err := c.row(`SELECT coalesce(max(seq), 0) + 1 FROM errands WHERE session = ?`, session).Scan(&e.Seq); err != nil {
			return err
		}
		err := c.exec(`
			INSERT INTO errands (id, session, seq, kind, stage, queue, webhook, created_at, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
			ON CONFLICT (id) DO NOTHING`,
			e.ID, session, e.Seq, e.Kind, e.Stage, e.Queue, webhookOf(e), e.CreatedAt.UnixNano(), readable[store.Errand]{e})
		if err != nil {
			return err
		}
	}
	return nil
}

func webhookOf(e store.Errand) string {
	if e.Delivery == nil {
		return ""
	}
	return e.Delivery.Webhook
}

// selectErrands makes the query for the ids that match, in order. It names the index, as SQLite would
// rather pass over every errand that is done than sort the few that are not.
func selectErrands(f store.ErrandFilter) (query string, args []any) {
	index, order := "errands_by_stage", "created_at, session, seq"
	switch {
	case f.Session != "" && len(f.Stages) == 0:
		index, order = "errands_in_order", "seq"
	case f.Session != "":
		index, order = "errands_by_session", "seq"
	case f.Queue != "":
		index = "errands_by_queue"
	}
	where := "true"
	oneOf := func(column string, values ...any) {
		if len(values) > 0 {
			where += " AND " + column + " IN (?" + strings.Repeat(", ?", len(values)-1) + ")"
			args = append(args, values...)
		}
	}
	oneOf("session", unlessEmpty(f.Session)...)
	oneOf("queue", unlessEmpty(f.Queue)...)
	oneOf("webhook", unlessEmpty(f.Webhook)...)
	oneOf("stage", asArguments(f.Stages)...)
	oneOf("kind", asArguments(f.Kinds)...)
	query = "SELECT id FROM errands INDEXED BY " + index + " WHERE " + where + " ORDER BY " + order
	if f.Limit > 0 {
		// SQLite plans a statement again at each call if its LIMIT is a bare parameter.
		query, args = query+" LIMIT ? + 0", append(args, f.Limit)
	}
	return query, args
}

func unlessEmpty(value string) []any {
	if value == "" {
		return nil
	}
	return []any{value}
}

func asArguments[T any](values []T) (args []any) {
	for _, value := range values {
		args = append(args, value)
	}
	return args
}
