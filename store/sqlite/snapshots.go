package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/internal/retain"
)

// StageBlobs implements [store.Snapshots]. The log is written in order, so the sync that saves the
// snapshot covers these too.
func (s *Store) StageBlobs(ctx context.Context, fence store.Fence, blobs [][]byte) error {
	hashed := retain.ByHash(blobs)
	return s.write(ctx, survivesCrash, func(c *conn) error { return c.stage(fence, hashed) })
}

// SaveSnapshot implements [store.Snapshots].
func (s *Store) SaveSnapshot(ctx context.Context, fence store.Fence, snapshot store.Snapshot, blobs [][]byte) error {
	hashed, needed := retain.ByHash(blobs), snapshot.Blobs()
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		if err := c.stage(fence, hashed); err != nil {
			return err
		}
		if err := c.requireBlobs(fence.Session, needed); err != nil {
			return err
		}
		earlier, err := c.keepEarlier(fence.Session, snapshot, needed)
		if err != nil {
			return err
		}
		if err := c.collectBlobs(fence.Session, needed, earlier.Floor()); err != nil {
			return err
		}
		return c.exec(`INSERT OR REPLACE INTO snapshots (session, snapshot) VALUES (?, ?)`, fence.Session, asJSON{snapshot})
	})
}

// Snapshot implements [store.Snapshots].
func (s *Store) Snapshot(ctx context.Context, session string) (store.Snapshot, error) {
	return read(ctx, s, func(c *conn) (store.Snapshot, error) {
		latest, err := c.latestSnapshot(session)
		return latest.Snapshot, err
	})
}

// storedSnapshot is a snapshot, and the size of its JSON.
type storedSnapshot struct {
	store.Snapshot
	size int64
}

func (c *conn) latestSnapshot(session string) (storedSnapshot, error) {
	return scanSnapshot(c.row(`SELECT snapshot FROM snapshots WHERE session = ?`, session), session)
}

func scanSnapshot(row scanner, session string) (storedSnapshot, error) {
	var data []byte
	if err := row.Scan(&data); err != nil {
		return storedSnapshot{}, orNotFound(err, "the snapshot of", session)
	}
	stored := storedSnapshot{size: int64(len(data))}
	if err := json.Unmarshal(data, &stored.Snapshot); err != nil {
		return storedSnapshot{}, fmt.Errorf("the snapshot of %q: %w: %w", session, store.ErrDamaged, err)
	}
	return stored, nil
}

func (c *conn) stage(fence store.Fence, blobs map[string][]byte) error {
	if err := c.check(fence); err != nil {
		return err
	}
	for hash, data := range blobs {
		err := c.exec(`
			INSERT INTO blobs (session, hash, staged, data) VALUES (?1, ?2, 1, ?3)
			ON CONFLICT DO UPDATE SET data = ?3 WHERE data IS NOT ?3`, fence.Session, hash, data)
		if err != nil {
			return err
		}
		if err := c.exec(`INSERT OR IGNORE INTO blob_marks (session, hash) VALUES (?, ?)`, fence.Session, hash); err != nil {
			return err
		}
	}
	return nil
}

// requireBlobs fails if a blob that is needed is missing.
func (c *conn) requireBlobs(session string, needed map[string]bool) error {
	var found int
	err := c.row(`SELECT count(*) FROM json_each(?2) CROSS JOIN blobs WHERE session = ?1 AND hash = key`, session, asJSON{needed}).Scan(&found)
	if err == nil && found < len(needed) {
		return fmt.Errorf("the snapshot lacks %d of its blobs: %w", len(needed)-found, store.ErrDamaged)
	}
	return err
}

// collectBlobs deletes the staged blobs that are not needed, and whose mark is below floor.
func (c *conn) collectBlobs(session string, needed map[string]bool, floor int64) error {
	hashes, err := collect(c, scanText, `SELECT hash FROM blob_marks INDEXED BY blob_marks_by_mark WHERE session = ? AND mark < ?`, session, floor)
	if err != nil {
		return err
	}
	for _, hash := range hashes {
		if needed[hash] {
			continue
		}
		if err := c.exec(`DELETE FROM blobs WHERE session = ? AND hash = ? AND staged`, session, hash); err != nil {
			return err
		}
		if err := c.exec(`DELETE FROM blob_marks WHERE session = ? AND hash = ?`, session, hash); err != nil {
			return err
		}
	}
	return nil
}

// KeptSnapshots implements [store.Snapshots].
func (s *Store) KeptSnapshots(ctx context.Context, session string) ([]store.Age, error) {
	return read(ctx, s, func(c *conn) ([]store.Age, error) {
		latest, err := c.latestSnapshot(session)
		if errors.Is(err, store.ErrNotFound) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		earlier, err := c.earlierSnapshots(session)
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

func (c *conn) earlierSnapshots(session string) (retain.Earlier, error) {
	earlier, err := scanJSON[retain.Earlier](c.row(`SELECT shelf FROM shelves WHERE session = ?`, session))
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return earlier, err
}

// keepEarlier makes way for next, which needs these blobs. It returns the earlier snapshots that stay.
func (c *conn) keepEarlier(session string, next store.Snapshot, needed map[string]bool) (retain.Earlier, error) {
	earlier, newest, err := c.extendEarlier(session, next)
	if err != nil {
		return nil, err
	}
	if len(earlier) > 0 {
		entry := &earlier[len(earlier)-1]
		entry.Bytes, err = c.markBlobs(session, retain.Leaving(newest.Snapshot, needed), entry.Seq())
		if err != nil {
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

// extendEarlier returns the snapshots that come before next, and the newest of them. If that one is
// damaged, nothing tells which blobs they need, and so there are none.
func (c *conn) extendEarlier(session string, next store.Snapshot) (retain.Earlier, storedSnapshot, error) {
	var none storedSnapshot
	earlier, err := c.earlierSnapshots(session)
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
