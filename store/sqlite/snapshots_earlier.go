package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/internal/retain"
)

// KeptSnapshots implements [store.Snapshots].
func (s *Store) KeptSnapshots(ctx context.Context, session string) ([]store.Age, error) {
	return read(ctx, s, func(c *conn) ([]store.Age, error) {
		latest, err := c.latestSnapshot(session)
		if errors.Is(err, store.ErrNotFound) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		earlier, err := c.shelf(session)
		return append(earlier.Ages(), latest.Age()), err
	})
}

// SnapshotAt implements [store.Snapshots].
func (s *Store) SnapshotAt(ctx context.Context, session string, seq int64) (store.Snapshot, error) {
	return read(ctx, s, func(c *conn) (store.Snapshot, error) {
		if latest, err := c.latestSnapshot(session); err != nil || latest.Age().Seq() == seq {
			return latest.Snapshot, err
		}
		earlier, err := c.earlierSnapshot(session, seq)
		return earlier.Snapshot, err
	})
}

func (c *conn) earlierSnapshot(session string, seq int64) (storedSnapshot, error) {
	return scanSnapshot(c.row(`SELECT snapshot FROM earlier_snapshots WHERE session = ? AND seq = ?`, session, seq), session)
}

func (c *conn) shelf(session string) (retain.Shelf, error) {
	earlier, err := scanJSON[retain.Shelf](c.row(`SELECT shelf FROM shelves WHERE session = ?`, session))
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return earlier, err
}

// shelve makes way for next, which needs these blobs. It returns the earlier snapshots that stay.
func (c *conn) shelve(session string, next store.Snapshot, needed map[string]bool) (retain.Shelf, error) {
	earlier, newest, err := c.extendShelf(session, next)
	if err != nil {
		return nil, err
	}
	if len(earlier) > 0 {
		entry := &earlier[len(earlier)-1]
		if entry.Bytes, err = c.markBlobs(session, retain.Leaving(newest.Snapshot, needed), entry.Seq()); err != nil {
			return nil, err
		}
		entry.Bytes += newest.size
	}
	earlier = earlier.Trim()
	if err := c.exec(`DELETE FROM earlier_snapshots WHERE session = ? AND seq < ?`, session, earlier.Floor()); err != nil {
		return nil, err
	}
	return earlier, c.exec(`INSERT INTO shelves (session, shelf) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET shelf = ?2`, session, asJSON{earlier})
}

// extendShelf returns the snapshots that come before next, and the newest of them. If that one is
// damaged, nothing tells which blobs they need, and so there are none.
func (c *conn) extendShelf(session string, next store.Snapshot) (retain.Shelf, storedSnapshot, error) {
	var none storedSnapshot
	earlier, err := c.shelf(session)
	if err != nil || !next.KeepEarlier {
		return nil, none, err
	}
	latest, err := c.latestSnapshot(session)
	if err != nil && !isLost(err) {
		return nil, none, err
	}
	if retain.Takes(latest.Snapshot, next) {
		err := c.exec(`
			INSERT INTO earlier_snapshots (session, seq, snapshot)
			SELECT session, ?2, snapshot FROM snapshots WHERE session = ?1`, session, latest.Age().Seq())
		return append(earlier, retain.Entry{Age: latest.Age()}), latest, err
	}
	if !earlier.Precedes(next) {
		return nil, none, nil
	}
	newest, err := c.earlierSnapshot(session, earlier[len(earlier)-1].Seq())
	if isLost(err) {
		return nil, none, nil
	}
	return earlier, newest, err
}

func isLost(err error) bool {
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrDamaged)
}

// markBlobs returns the size of those of the blobs that are staged.
func (c *conn) markBlobs(session string, hashes []string, mark int64) (bytes int64, _ error) {
	err := c.exec(`
		UPDATE blob_marks SET mark = ?3
		WHERE session = ?1 AND hash IN (SELECT value FROM json_each(?2)) AND +mark < ?3`, session, asJSON{hashes}, mark)
	if err != nil {
		return 0, fmt.Errorf("mark blobs: %w", err)
	}
	err = c.row(`
		SELECT coalesce(sum(length(data)), 0) FROM json_each(?2) CROSS JOIN blobs
		WHERE session = ?1 AND hash = value AND staged`, session, asJSON{hashes}).Scan(&bytes)
	return bytes, err
}
