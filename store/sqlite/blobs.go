package sqlite

import (
	"context"
	"time"

	"github.com/dormouse/dormouse/store"
)

// PutBlob implements [store.Blobs].
func (s *Store) PutBlob(ctx context.Context, session string, data []byte) (string, error) {
	hash := store.BlobHash(data)
	err := s.write(ctx, survivesPowerCut, func(c *conn) error {
		if err := c.touch(session); err != nil {
			return err
		}
		if err := c.exec(`REPLACE INTO blob_puts (session, hash, at) VALUES (?, ?, ?)`, session, hash, time.Now().UnixNano()); err != nil {
			return err
		}
		return c.exec(`
			INSERT INTO blobs (session, hash, staged, data) VALUES (?, ?, 0, ?)
			ON CONFLICT DO UPDATE SET staged = 0 WHERE staged`, session, hash, data)
	})
	if err != nil {
		return "", err
	}
	return hash, nil
}

// Blob implements [store.Blobs].
func (s *Store) Blob(ctx context.Context, session, hash string) ([]byte, error) {
	return read(ctx, s, func(c *conn) (data []byte, err error) {
		err = c.row(`SELECT data FROM blobs WHERE session = ? AND hash = ?`, session, hash).Scan(&data)
		return data, orNotFound(err, "blob", hash)
	})
}
