package sqlite

import (
	"context"
	"time"
)

// incremental is the value of SQLite's "auto_vacuum" setting with which a file can shrink in steps.
const incremental = 2

func (c *conn) touch(name string) error {
	return c.exec(`
		INSERT OR REPLACE INTO touches (session, at)
		SELECT ?1, ?2 WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE session = ?1)`, name, time.Now().UnixNano())
}

// Unclaimed lists the names that have an inbox or blobs and no session, and were last written to
// before a time. Those of [store.RunBlobs] are among them.
func (s *Store) Unclaimed(ctx context.Context, before time.Time) ([]string, error) {
	return read(ctx, s, func(c *conn) ([]string, error) {
		return collect(c, scanText, `SELECT session FROM touches WHERE at < ? EXCEPT SELECT session FROM sessions`, before.UnixNano())
	})
}

// OwnsRun reports true, as no other program keeps runs here.
func (s *Store) OwnsRun(context.Context, string) (bool, error) { return true, nil }

// Tidy gives the space of what was deleted back to the disk, some megabytes at a time so that writers
// hardly wait. It does nothing for a file that has yet to see [Store.Vacuum] and needs to.
func (s *Store) Tidy(ctx context.Context, _ time.Time) error {
	for shrunk := true; shrunk; {
		err := s.write(ctx, survivesCrash, func(c *conn) error {
			before, err := c.pragma("page_count")
			if err == nil {
				err = c.script("PRAGMA incremental_vacuum(2000)")
			}
			if err != nil {
				return err
			}
			after, err := c.pragma("page_count")
			shrunk = after < before
			return err
		})
		if err != nil {
			return err
		}
	}
	return s.use(ctx, s.writer, func(c *conn) error { return c.script("PRAGMA wal_checkpoint(TRUNCATE)") })
}

// Vacuum rewrites a file that an older dormouse made, so that [Store.Tidy] can shrink it from then on.
// Writers wait meanwhile, and the disk needs room for two more copies. Any other file is left as it is.
func (s *Store) Vacuum(ctx context.Context) error {
	return s.use(ctx, s.writer, func(c *conn) error {
		if mode, err := c.pragma("auto_vacuum"); err != nil || mode == incremental {
			return err
		}
		return c.script("PRAGMA auto_vacuum = INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
	})
}

func (c *conn) pragma(name string) (value int64, err error) {
	err = c.raw.QueryRowContext(context.Background(), "PRAGMA "+name).Scan(&value)
	return value, err
}
