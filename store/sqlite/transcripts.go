package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// Append implements [store.Transcripts].
func (s *Store) Append(ctx context.Context, commit store.Commit) ([]store.Event, error) {
	commit, encoded, err := encodeEvents(commit) // Before the lock, as an event may be megabytes.
	if err != nil {
		return nil, err
	}
	var events []store.Event
	err = s.write(ctx, survivesPowerCut, func(c *conn) error {
		earlier, done, err := c.committed(commit.Session, commit.Op)
		if err != nil || done {
			events = earlier
			return err
		}
		if err := c.check(commit.Fence); err != nil {
			return err
		}
		events = commit.Events
		return c.apply(commit, encoded)
	})
	if err != nil {
		return nil, err
	}
	return events, nil
}

// Committed implements [store.Transcripts].
func (s *Store) Committed(ctx context.Context, session, op string) ([]store.Event, error) {
	return read(ctx, s, func(c *conn) ([]store.Event, error) {
		events, _, err := c.committed(session, op)
		return events, err
	})
}

// Events implements [store.Transcripts].
func (s *Store) Events(ctx context.Context, session string, after int64, limit int) ([]store.Event, error) {
	return read(ctx, s, func(c *conn) ([]store.Event, error) { return c.events(session, after, limit) })
}

// apply writes a commit whose fence holds.
func (c *conn) apply(commit store.Commit, encoded []string) error {
	for i, event := range commit.Events {
		err := c.exec(`INSERT INTO events (session, seq, event) VALUES (?, ?, ?)`, commit.Session, event.Seq, encoded[i])
		if err != nil {
			return err
		}
		if _, endsRequest := event.Body.(store.RequestUsage); endsRequest {
			if err := c.closeDraft(commit.Session, event.ID); err != nil {
				return err
			}
		}
	}
	if commit.Op != "" {
		err := c.exec(`INSERT INTO operations (session, op, after, events) VALUES (?, ?, ?, ?)`,
			commit.Session, commit.Op, commit.Head, len(commit.Events))
		if err != nil {
			return err
		}
	}
	if commit.ReadThrough > 0 {
		if err := c.markRead(commit.Session, commit.ReadThrough); err != nil {
			return err
		}
	}
	if commit.Context != "" {
		if err := c.exec(`UPDATE profiles SET context = ? WHERE session = ?`, commit.Context, commit.Session); err != nil {
			return err
		}
	}
	if commit.CloseExecution != "" {
		if err := c.closeExecution(commit.Session, commit.CloseExecution); err != nil {
			return err
		}
	}
	if err := c.fileFollowUps(commit.Session, commit.FollowUps); err != nil {
		return err
	}
	return c.advance(commit)
}

// advance brings the session's row up to date with a commit.
func (c *conn) advance(commit store.Commit) error {
	var (
		state api.State
		usage api.Usage
	)
	err := c.row(`SELECT state, usage FROM sessions WHERE session = ?`, commit.Session).Scan(asJSON{&state}, asJSON{&usage})
	if err != nil {
		return err
	}
	if commit.State != nil {
		state = *commit.State
	}
	for _, event := range commit.Events {
		if request, ok := event.Body.(store.RequestUsage); ok {
			usage.Merge(request.Sum())
		}
	}
	return c.exec(`UPDATE sessions SET head = head + ?, state = ?, usage = ?, updated_at = ? WHERE session = ?`,
		len(commit.Events), asJSON{state}, asJSON{usage}, time.Now().UnixNano(), commit.Session)
}

// committed reports whether the operation is done, which it may be with no events.
func (c *conn) committed(session, op string) (events []store.Event, done bool, err error) {
	var (
		after int64
		count int
	)
	err = c.row(`
		SELECT after, events FROM operations CROSS JOIN sessions USING (session)
		WHERE session = ? AND op = ? AND after >= pruned`, session, op).Scan(&after, &count)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	events, err = c.events(session, after, count)
	return events, true, err
}

func (c *conn) events(session string, after int64, limit int) ([]store.Event, error) {
	// A bound LIMIT would make SQLite plan the statement again at each call. Seq has no gaps, so a
	// range does as well.
	return collect(c, scanEvent, `
		SELECT event FROM sessions CROSS JOIN events USING (session)
		WHERE session = ?1 AND seq > max(?2, pruned) AND seq <= max(?2, pruned) + ?3 ORDER BY seq`,
		session, after, limit)
}

func scanEvent(row scanner) (store.Event, error) {
	var data []byte
	if err := row.Scan(&data); err != nil {
		return store.Event{}, err
	}
	return decodeEvent(data)
}

// encodeEvents numbers a commit's events and encodes them. It also replaces them with what a later
// read will give, so that an attempt and its retry agree, and nothing unreadable is ever stored.
func encodeEvents(commit store.Commit) (store.Commit, []string, error) {
	var (
		events  []store.Event
		encoded []string
	)
	for i, event := range commit.Events {
		event.Seq = commit.Head + int64(i) + 1
		data, err := event.MarshalJSON()
		if err == nil {
			event, err = decodeEvent(data)
		}
		if err != nil {
			return commit, nil, fmt.Errorf("append to session %q: %w", commit.Session, err)
		}
		events = append(events, event)
		encoded = append(encoded, string(data))
	}
	commit.Events = events
	return commit, encoded, nil
}

func decodeEvent(data []byte) (store.Event, error) {
	var event store.Event
	err := event.UnmarshalJSON(data)
	if result, ok := event.Body.(store.ToolResult); ok && result.Wait != nil {
		result.Wait.Until = result.Wait.Until.UTC()
	}
	return event, err
}
