package sqlite

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// sessionTables lists every table that keeps something under a session's name.
var sessionTables = []string{
	"sessions", "profiles", "events", "operations", "drafts", "chunks",
	"letters", "letter_keys", "executions", "calls", "blobs", "snapshots", "terms", "charges", "errands",
	"earlier_snapshots", "shelves", "blob_marks", "blob_puts", "touches",
}

const selectSessions = `
	SELECT session, sessions.id, model, model_source, system, sandboxed, agent, parent, context, state, usage, head, pruned, owner, kernel,
	       drafts.id, drafts.request, drafts.unreviewed, terms, created_at, updated_at
	FROM sessions JOIN profiles USING (session) LEFT JOIN drafts USING (session) LEFT JOIN terms USING (session)`

// Claim implements [store.Sessions].
func (s *Store) Claim(ctx context.Context, session, run string, profile store.Profile) (claimed store.Session, err error) {
	err = s.write(ctx, survivesPowerCut, func(c *conn) (err error) {
		claimed, err = c.claim(session, run, profile)
		return err
	})
	return claimed, err
}

// Create implements [store.Sessions].
func (s *Store) Create(ctx context.Context, session, run string, profile store.Profile) (created store.Session, err error) {
	err = s.write(ctx, survivesPowerCut, func(c *conn) error {
		old, err := c.session(session)
		switch {
		case err == nil && old.HalfForked():
			err = c.deleteSession(session)
		case err == nil:
			err = fmt.Errorf("session %q: %w", session, store.ErrExists)
		}
		if err == nil || errors.Is(err, store.ErrNotFound) {
			created, err = c.claim(session, run, profile)
		}
		return err
	})
	return created, err
}

func (c *conn) claim(session, run string, profile store.Profile) (store.Session, error) {
	err := c.exec(`
		INSERT INTO sessions (session, id, owner, state, usage, created_at, updated_at)
		VALUES (?1, ?2, ?3, ?4, '{}', ?5, ?5)
		ON CONFLICT DO UPDATE SET owner = ?3, updated_at = ?5`,
		session, strings.ToLower(rand.Text()), run, asJSON{api.State{Status: api.StatusRunning}}, time.Now().UnixNano())
	if err != nil {
		return store.Session{}, err
	}
	err = c.exec(`
		INSERT INTO profiles (session, model, system, sandboxed, agent, parent, model_source, context) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
		ON CONFLICT DO UPDATE SET model = iif(?2 = '', model, ?2), system = iif(?3 = '', system, ?3), sandboxed = max(sandboxed, ?4),
			agent = iif(?5 = '', agent, ?5), parent = iif(?6 = '', parent, ?6), model_source = iif(?7 = '', model_source, ?7),
			context = iif(?8 = '', context, ?8)
		WHERE ?2 NOT IN ('', model) OR ?3 NOT IN ('', system) OR ?4 > sandboxed OR ?5 NOT IN ('', agent) OR ?6 NOT IN ('', parent)
			OR ?7 NOT IN ('', model_source) OR ?8 NOT IN ('', context)`,
		session, profile.Model, profile.System, profile.Sandboxed, profile.Agent, profile.Parent, profile.ModelSource, profile.Context)
	if err != nil {
		return store.Session{}, err
	}
	return c.session(session)
}

// Session implements [store.Sessions].
func (s *Store) Session(ctx context.Context, session string) (store.Session, error) {
	return read(ctx, s, func(c *conn) (store.Session, error) { return c.session(session) })
}

// Sessions implements [store.Sessions].
func (s *Store) Sessions(ctx context.Context) ([]store.Session, error) {
	return read(ctx, s, func(c *conn) ([]store.Session, error) {
		return collect(c, scanSession, selectSessions+` ORDER BY updated_at DESC, session`)
	})
}

// DeleteSession implements [store.Sessions].
func (s *Store) DeleteSession(ctx context.Context, session string) error {
	return s.write(ctx, survivesPowerCut, func(c *conn) error { return c.deleteSession(session) })
}

func (c *conn) deleteSession(session string) error {
	found := false
	for _, table := range sessionTables {
		deleted, err := c.change(`DELETE FROM `+table+` WHERE session = ?`, session)
		if err != nil {
			return err
		}
		found = found || deleted
	}
	if !found {
		return fmt.Errorf("session %q: %w", session, store.ErrNotFound)
	}
	return nil
}

func (c *conn) session(name string) (store.Session, error) {
	session, err := scanSession(c.row(selectSessions+` WHERE session = ?`, name))
	return session, orNotFound(err, "session", name)
}

func scanSession(row scanner) (store.Session, error) {
	var (
		s                store.Session
		draftID          sql.NullString
		request          store.RequestUsage
		unreviewed       sql.NullBool
		created, updated int64
	)
	err := row.Scan(&s.Name, &s.ID, &s.Model, &s.ModelSource, &s.System, &s.Sandboxed, &s.Agent, &s.Parent, &s.Context, asJSON{&s.State},
		asJSON{&s.Usage}, &s.Head, &s.Pruned, &s.Owner, &s.Kernel, &draftID, asJSON{&request}, &unreviewed, asJSON{&s.Settings}, &created, &updated)
	if err != nil {
		return store.Session{}, err
	}
	if draftID.Valid {
		s.Draft = &store.Draft{ID: draftID.String, Request: request, Unreviewed: unreviewed.Bool}
	}
	s.WakeAt = s.WakeAt.UTC()
	s.CreatedAt, s.UpdatedAt = time.Unix(0, created).UTC(), time.Unix(0, updated).UTC()
	return s, nil
}

// check returns the first thing that the fence is wrong about.
func (c *conn) check(fence store.Fence) error {
	var (
		owner string
		head  int64
		state api.State
	)
	err := c.row(`SELECT owner, head, state FROM sessions WHERE session = ?`, fence.Session).Scan(&owner, &head, asJSON{&state})
	switch {
	case err != nil:
		return orNotFound(err, "session", fence.Session)
	case owner != fence.Run:
		return fmt.Errorf("session %q: %w", fence.Session, store.ErrNotOwner)
	case head != fence.Head:
		return fmt.Errorf("session %q is at event %d, not %d: %w", fence.Session, head, fence.Head, store.ErrConflict)
	case fence.Status != "" && state.Status != fence.Status:
		return fmt.Errorf("session %q is %s, not %s: %w", fence.Session, state.Status, fence.Status, store.ErrConflict)
	}
	return nil
}
