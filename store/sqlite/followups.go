package sqlite

import (
	"cmp"
	"context"
	"strings"

	"github.com/dormouse/dormouse/store"
)

// FileFollowUps implements [store.FollowUps].
func (s *Store) FileFollowUps(ctx context.Context, session string, followUps []store.FollowUp) error {
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		if err := c.row(`SELECT 1 FROM sessions WHERE session = ?`, session).Scan(new(int)); err != nil {
			return orNotFound(err, "session", session)
		}
		return c.fileFollowUps(session, followUps)
	})
}

// FollowUp implements [store.FollowUps].
func (s *Store) FollowUp(ctx context.Context, id string) (store.FollowUp, error) {
	return read(ctx, s, func(c *conn) (store.FollowUp, error) { return c.followUp(id) })
}

// FollowUps implements [store.FollowUps].
func (s *Store) FollowUps(ctx context.Context, filter store.FollowUpFilter) ([]store.FollowUp, error) {
	query, args := selectFollowUps(filter)
	return read(ctx, s, func(c *conn) (followUps []store.FollowUp, _ error) {
		ids, err := collect(c, scanText, query, args...) // Only ids are sorted, as a body may be megabytes.
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			followUp, err := c.followUp(id)
			if err != nil {
				return nil, err
			}
			followUps = append(followUps, followUp)
		}
		return followUps, nil
	})
}

// UpdateFollowUp implements [store.FollowUps].
func (s *Store) UpdateFollowUp(ctx context.Context, id string, change func(*store.FollowUp) error) (store.FollowUp, error) {
	var (
		f       store.FollowUp
		refusal error
	)
	err := s.write(ctx, survivesPowerCut, func(c *conn) (err error) {
		f, err = c.followUp(id)
		if err != nil {
			return err
		}
		changed := f
		refusal = change(&changed)
		if refusal != nil {
			return refusal
		}
		f.Stage, f.Verdict, f.Outcome, f.Call, f.Delivery = changed.Stage, changed.Verdict, changed.Outcome, changed.Call, changed.Delivery
		return c.exec(`UPDATE errands SET stage = ?, webhook = ?, body = ? WHERE id = ?`, f.Stage, webhookOf(f), readable[store.FollowUp]{f}, id)
	})
	if err != nil {
		return store.FollowUp{}, cmp.Or(refusal, err) // A refusal says nothing about the file.
	}
	return f, nil
}

func (c *conn) followUp(id string) (store.FollowUp, error) {
	followUp, err := scanJSON[store.FollowUp](c.row(`SELECT body FROM errands WHERE id = ?`, id))
	return followUp, orNotFound(err, "follow-up", id)
}

func (c *conn) fileFollowUps(session string, followUps []store.FollowUp) error {
	for _, f := range followUps {
		f.Session = session
		if err := c.row(`SELECT coalesce(max(seq), 0) + 1 FROM errands WHERE session = ?`, session).Scan(&f.Seq); err != nil {
			return err
		}
		err := c.exec(`
			INSERT INTO errands (id, session, seq, kind, stage, queue, webhook, created_at, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
			ON CONFLICT (id) DO NOTHING`,
			f.ID, session, f.Seq, f.Kind, f.Stage, f.Queue, webhookOf(f), f.CreatedAt.UnixNano(), readable[store.FollowUp]{f})
		if err != nil {
			return err
		}
	}
	return nil
}

func webhookOf(f store.FollowUp) string {
	if f.Delivery == nil {
		return ""
	}
	return f.Delivery.Webhook
}

// selectFollowUps makes the query for the ids that match, in order. It names the index, as SQLite would
// rather pass over every follow-up that is done than sort the few that are not.
func selectFollowUps(f store.FollowUpFilter) (query string, args []any) {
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
		query += " LIMIT ? + 0"
		args = append(args, f.Limit)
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
