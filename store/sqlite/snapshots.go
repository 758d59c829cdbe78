package sqlite

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/dormouse/dormouse/store"
)

// StageBlobs implements [store.Snapshots]. The log is written in order, so the sync that saves the
// snapshot covers these too.
func (s *Store) StageBlobs(ctx context.Context, fence store.Fence, blobs [][]byte) error {
	hashed := hashAll(blobs)
	return s.write(ctx, survivesCrash, func(c *conn) error { return c.stage(fence, hashed) })
}

// SaveSnapshot implements [store.Snapshots].
func (s *Store) SaveSnapshot(ctx context.Context, fence store.Fence, snapshot store.Snapshot, blobs [][]byte) error {
	hashed, needed := hashAll(blobs), snapshot.Blobs()
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		if err := c.stage(fence, hashed); err != nil {
			return err
		}
		if err := c.requireBlobs(fence.Session, needed); err != nil {
			return err
		}
		earlier, err := c.shelve(fence.Session, snapshot, needed)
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

// hashAll does its work before the one writer is taken.
func hashAll(blobs [][]byte) map[string][]byte {
	hashed := make(map[string][]byte, len(blobs))
	for _, data := range blobs {
		hashed[store.BlobHash(data)] = data
	}
	return hashed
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
