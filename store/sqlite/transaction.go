package sqlite

import (
	"context"
	"time"

	sqlite3 "modernc.org/sqlite/lib"
)

// read runs query on one snapshot of the store.
func read[T any](ctx context.Context, s *Store, query func(*conn) (T, error)) (T, error) {
	var result T
	err := s.use(ctx, s.readers, func(c *conn) error {
		return c.transact("BEGIN", func(c *conn) (err error) {
			result, err = query(c)
			return err
		})
	})
	return result, err
}

// write runs change in a transaction. Once that has begun, ctx no longer stops it, so a write
// that returns the context's error has changed nothing.
func (s *Store) write(ctx context.Context, d durability, change func(*conn) error) error {
	return s.use(ctx, s.writer, func(c *conn) error {
		if err := c.setDurability(d); err != nil {
			return err
		}
		return c.transact("BEGIN IMMEDIATE", func(c *conn) error {
			// A newer dormouse may have migrated the file since this one opened it.
			if _, err := s.readFormat(c); err != nil {
				return err
			}
			return change(c)
		})
	})
}

// use calls f with a connection, and again while another process holds a lock that f needs.
func (s *Store) use(ctx context.Context, p *pool, f func(*conn) error) error {
	deadline := time.Now().Add(s.patience)
	for {
		err := p.lend(ctx, f)
		if resultCode(err) != sqlite3.SQLITE_BUSY || time.Now().After(deadline) {
			return s.explain(err)
		}
		time.Sleep(time.Millisecond) // SQLite does not wait by itself where that could deadlock.
	}
}
