package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/dormouse/dormouse/store"
)

// StartDraft implements [store.Drafts].
func (s *Store) StartDraft(ctx context.Context, fence store.Fence, draft store.Draft) error {
	return s.write(ctx, survivesCrash, func(c *conn) error {
		if err := c.check(fence); err != nil {
			return err
		}
		open, err := scanText(c.row(`SELECT id FROM drafts WHERE session = ?`, fence.Session))
		switch {
		case errors.Is(err, sql.ErrNoRows):
		case err != nil:
			return err
		case open != draft.ID:
			return fmt.Errorf("session %q has another draft: %w", fence.Session, store.ErrConflict)
		default:
			if err := c.closeDraft(fence.Session, open); err != nil {
				return err
			}
		}
		return c.exec(`INSERT INTO drafts (session, id, request, unreviewed) VALUES (?, ?, ?, ?)`,
			fence.Session, draft.ID, asJSON{draft.Request}, draft.Unreviewed)
	})
}

// ExtendDraft implements [store.Drafts].
func (s *Store) ExtendDraft(ctx context.Context, session, draftID string, chunks []store.Chunk) error {
	return s.write(ctx, survivesCrash, func(c *conn) error {
		var last int
		err := c.row(`
			SELECT (SELECT coalesce(max(seq), 0) FROM chunks WHERE session = ?1)
			FROM drafts WHERE session = ?1 AND id = ?2`, session, draftID).Scan(&last)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		}
		if err != nil {
			return err
		}
		for i, chunk := range chunks {
			err := c.exec(`INSERT INTO chunks (session, seq, kind, call, text) VALUES (?, ?, ?, ?, ?)`,
				session, last+i+1, chunk.Kind, chunk.Call, chunk.Text)
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Chunks implements [store.Drafts].
func (s *Store) Chunks(ctx context.Context, session, draftID string, skip int) ([]store.Chunk, error) {
	return read(ctx, s, func(c *conn) ([]store.Chunk, error) {
		return collect(c, scanChunk, `
			SELECT kind, call, text FROM drafts JOIN chunks USING (session)
			WHERE session = ? AND id = ? AND seq > ? ORDER BY seq`, session, draftID, skip)
	})
}

func scanChunk(row scanner) (chunk store.Chunk, err error) {
	err = row.Scan(&chunk.Kind, &chunk.Call, &chunk.Text)
	return chunk, err
}

// closeDraft does nothing unless the session's draft has this id.
func (c *conn) closeDraft(session, id string) error {
	closed, err := c.change(`DELETE FROM drafts WHERE session = ? AND id = ?`, session, id)
	if err != nil || !closed {
		return err
	}
	return c.exec(`DELETE FROM chunks WHERE session = ?`, session)
}
