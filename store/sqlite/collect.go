package sqlite

import (
	"context"
	"errors"
	"time"

	"github.com/dormouse/dormouse/store"
)

var _ store.Collector = (*Store)(nil)

// incremental is the value of SQLite's "auto_vacuum" setting with which a file can shrink in steps.
const incremental = 2

func (c *conn) touch(name string) error {
	return c.exec(`INSERT OR REPLACE INTO touches (session, at) VALUES (?, ?)`, name, time.Now().UnixNano())
}

// ExpireSession implements [store.Collector].
func (s *Store) ExpireSession(ctx context.Context, session string, before time.Time) (bool, error) {
	return s.expire(ctx, func(c *conn) (stays bool, err error) {
		err = c.row(`
			SELECT EXISTS (SELECT 1 FROM touches WHERE session = ?1 AND at >= ?2) OR EXISTS (
				SELECT 1 FROM sessions WHERE session = ?1 AND (updated_at >= ?2 OR EXISTS (SELECT 1 FROM letters WHERE session = ?1)))`,
			session, before.UnixNano()).Scan(&stays)
		return stays, err
	}, func(c *conn) error { return c.deleteSession(session) })
}

// ExpireRun implements [store.Collector].
func (s *Store) ExpireRun(ctx context.Context, id string, before time.Time) (bool, error) {
	return s.expire(ctx, func(c *conn) (stays bool, err error) {
		err = c.row(`
			SELECT EXISTS (SELECT 1 FROM touches WHERE session = ?2 AND at >= ?3)
				OR NOT EXISTS (SELECT 1 FROM runs WHERE id = ?1 AND row = 0 AND updated_at < ?3)`,
			id, store.RunBlobs(id), before.UnixNano()).Scan(&stays)
		return stays, err
	}, func(c *conn) error { return c.deleteRun(id) })
}

// ExpireTrajectory implements [store.Collector].
func (s *Store) ExpireTrajectory(ctx context.Context, id string, before time.Time) (bool, error) {
	return s.expire(ctx, func(c *conn) (bool, error) {
		run, err := c.trajectory(id)
		return !run.UpdatedAt.Before(before), err
	}, func(c *conn) error { return c.deleteTrajectory(id) })
}

// expire looks and deletes in one transaction.
func (s *Store) expire(ctx context.Context, stays func(*conn) (bool, error), remove func(*conn) error) (bool, error) {
	var stayed bool
	err := s.write(ctx, survivesPowerCut, func(c *conn) (err error) {
		stayed, err = stays(c)
		if stayed || err != nil {
			return err
		}
		return remove(c)
	})
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	return err == nil && !stayed, err
}

// Unclaimed implements [store.Collector].
func (s *Store) Unclaimed(ctx context.Context, before time.Time) ([]string, error) {
	return read(ctx, s, func(c *conn) ([]string, error) {
		return collect(c, scanText, `SELECT session FROM touches WHERE at < ? EXCEPT SELECT session FROM sessions`, before.UnixNano())
	})
}

// OwnsRun implements [store.Collector]. No other program keeps runs here.
func (s *Store) OwnsRun(context.Context, string) (bool, error) { return true, nil }

// Tidy gives the space of what was deleted back to the disk, some megabytes at a time so that writers
// hardly wait. It does nothing for a file that has yet to see [Store.Vacuum] and needs to.
func (s *Store) Tidy(ctx context.Context, _ time.Time) error {
	if err := s.finishPruning(ctx); err != nil {
		return err
	}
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
