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
	hashed := hashAll(blobs)
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		if err := c.stage(fence, hashed); err != nil {
			return err
		}
		if err := c.keepOnly(fence.Session, snapshot.Blobs()); err != nil {
			return err
		}
		return c.exec(`INSERT OR REPLACE INTO snapshots (session, snapshot) VALUES (?, ?)`, fence.Session, asJSON{snapshot})
	})
}

// Snapshot implements [store.Snapshots].
func (s *Store) Snapshot(ctx context.Context, session string) (store.Snapshot, error) {
	return read(ctx, s, func(c *conn) (snapshot store.Snapshot, _ error) {
		var data []byte
		if err := c.row(`SELECT snapshot FROM snapshots WHERE session = ?`, session).Scan(&data); err != nil {
			return snapshot, orNotFound(err, "the snapshot of", session)
		}
		if err := json.Unmarshal(data, &snapshot); err != nil {
			return store.Snapshot{}, fmt.Errorf("the snapshot of %q: %w: %w", session, store.ErrDamaged, err)
		}
		return snapshot, nil
	})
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
	}
	return nil
}

// keepOnly deletes the staged blobs that are not needed, and fails if one that is needed is missing.
func (c *conn) keepOnly(session string, needed map[string]bool) error {
	type held struct {
		hash   string
		staged bool
	}
	blobs, err := collect(c, func(row scanner) (b held, err error) {
		err = row.Scan(&b.hash, &b.staged)
		return b, err
	}, `SELECT hash, staged FROM blobs WHERE session = ?`, session)
	if err != nil {
		return err
	}
	for _, blob := range blobs {
		if blob.staged && !needed[blob.hash] {
			if err := c.exec(`DELETE FROM blobs WHERE session = ? AND hash = ?`, session, blob.hash); err != nil {
				return err
			}
		}
		delete(needed, blob.hash)
	}
	if len(needed) > 0 {
		return fmt.Errorf("the snapshot lacks %d of its blobs: %w", len(needed), store.ErrDamaged)
	}
	return nil
}
