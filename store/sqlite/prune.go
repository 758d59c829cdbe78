package sqlite

import (
	"context"
	"fmt"
	"slices"

	"github.com/dormouse/dormouse/store"
)

// These bound how long pruning keeps other writers waiting.
const (
	eventsAtOnce = 1000
	blobsAtOnce  = 20
)

// PruneEvents implements [store.Collector]. One write hides the events from every reader, and many small ones delete them.
func (s *Store) PruneEvents(ctx context.Context, cut store.Cut) error {
	for some := range slices.Chunk(cut.Blobs, blobsAtOnce) {
		err := s.write(ctx, survivesCrash, func(c *conn) error {
			err := c.checkCut(cut)
			for i := 0; i < len(some) && err == nil; i++ {
				err = c.releaseBlob(cut, some[i])
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	err := s.write(ctx, survivesPowerCut, func(c *conn) error {
		if err := c.checkCut(cut); err != nil {
			return err
		}
		return c.exec(`UPDATE sessions SET pruned = max(pruned, ?2), head = max(head, ?2) WHERE session = ?1`, cut.Session, cut.Through)
	})
	if err != nil {
		return err
	}
	return s.deletePruned(ctx, cut.Session)
}

// checkCut refuses a cut that is for another session, or goes past the head.
func (c *conn) checkCut(cut store.Cut) error {
	var head int64
	if err := c.row(`SELECT head FROM sessions WHERE session = ? AND id = ?`, cut.Session, cut.ID).Scan(&head); err != nil {
		return orNotFound(err, "session", cut.Session)
	}
	if head > 0 && head < cut.Through {
		return fmt.Errorf("session %q is at event %d, before %d: %w", cut.Session, head, cut.Through, store.ErrConflict)
	}
	return nil
}

// releaseBlob deletes a blob, or leaves it to the snapshots if it has a mark, which is when one of them may need it.
func (c *conn) releaseBlob(cut store.Cut, hash string) error {
	var putSince bool
	err := c.row(`SELECT EXISTS (SELECT 1 FROM blob_puts WHERE session = ? AND hash = ? AND at >= ?)`,
		cut.Session, hash, cut.PutBefore.UnixNano()).Scan(&putSince)
	if putSince || err != nil {
		return err
	}
	if err := c.exec(`DELETE FROM blob_puts WHERE session = ? AND hash = ?`, cut.Session, hash); err != nil {
		return err
	}
	var staged bool
	err = c.row(`SELECT EXISTS (SELECT 1 FROM blob_marks WHERE session = ? AND hash = ?)`, cut.Session, hash).Scan(&staged)
	switch {
	case err != nil:
		return err
	case staged:
		return c.exec(`UPDATE blobs SET staged = 1 WHERE session = ? AND hash = ? AND NOT staged`, cut.Session, hash)
	}
	return c.exec(`DELETE FROM blobs WHERE session = ? AND hash = ?`, cut.Session, hash)
}

// deletePruned deletes the events that a session's row says are pruned, and their operations.
func (s *Store) deletePruned(ctx context.Context, session string) error {
	for more := true; more; {
		err := s.write(ctx, survivesCrash, func(c *conn) (err error) {
			more, err = c.change(`
				DELETE FROM events WHERE rowid IN (
					SELECT events.rowid FROM sessions CROSS JOIN events USING (session) WHERE session = ?1 AND seq <= pruned LIMIT ?2)`,
				session, eventsAtOnce)
			if more || err != nil {
				return err
			}
			return c.exec(`DELETE FROM operations WHERE session = ?1 AND after < (SELECT pruned FROM sessions WHERE session = ?1)`, session)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// finishPruning deletes what a crash in [Store.PruneEvents] has left.
func (s *Store) finishPruning(ctx context.Context) error {
	sessions, err := read(ctx, s, func(c *conn) ([]string, error) {
		return collect(c, scanText, `SELECT session FROM sessions WHERE pruned > 0`)
	})
	for i := 0; i < len(sessions) && err == nil; i++ {
		err = s.deletePruned(ctx, sessions[i])
	}
	return err
}
