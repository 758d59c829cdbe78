package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

const (
	// rowsAtOnce bounds how long AddRows keeps other writers waiting.
	rowsAtOnce = 500
	// pageBytes is the size at which a page of rows ends.
	pageBytes = 4 << 20
)

// AddRows implements [store.Rows].
func (s *Store) AddRows(ctx context.Context, rows []store.Run) error {
	for some := range slices.Chunk(rows, rowsAtOnce) {
		err := s.write(ctx, survivesPowerCut, func(c *conn) error {
			now := time.Now().UTC()
			for _, row := range some {
				row.CreatedAt, row.UpdatedAt = now, now
				if err := c.addRow(row); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) addRow(row store.Run) error {
	err := c.row(`SELECT 1 FROM runs WHERE id = ? AND row = ?`, row.ID, row.Row).Scan(new(int))
	if errors.Is(err, sql.ErrNoRows) {
		return c.putRun(row)
	}
	return err
}

// Rows implements [store.Rows].
func (s *Store) Rows(ctx context.Context, id string, after, limit int) ([]store.Run, error) {
	return read(ctx, s, func(c *conn) ([]store.Run, error) {
		first, last := max(after, 0), max(after, 0)
		for count, size := 0, 0; count < limit && size < pageBytes; count++ {
			var length int // which SQLite knows without reading the body
			err := c.row(`SELECT row, octet_length(body) FROM run_bodies WHERE id = ? AND row > ? ORDER BY row LIMIT 1`,
				id, last).Scan(&last, &length)
			if errors.Is(err, sql.ErrNoRows) {
				break
			}
			if err != nil {
				return nil, err
			}
			size += length
		}
		return collect(c, scanRun, selectRuns+` WHERE id = ? AND row > ? AND row <= ? ORDER BY row`, id, first, last)
	})
}

// TakeRow implements [store.Rows].
func (s *Store) TakeRow(ctx context.Context, id, owner string) (store.Run, error) {
	var taken store.Run
	err := s.write(ctx, survivesCrash, func(c *conn) error {
		key := store.RunKey{ID: id}
		err := c.row(`
			SELECT row FROM runs INDEXED BY running_rows
			WHERE id = ? AND owner = ? AND row > 0 AND status = 'running' ORDER BY row LIMIT 1`, id, owner).Scan(&key.Row)
		if errors.Is(err, sql.ErrNoRows) {
			key.Row, err = c.startRow(id, owner)
		}
		if err != nil {
			return err
		}
		taken, err = c.run(key)
		return err
	})
	return taken, err
}

// startRow gives the first pending row to owner.
func (c *conn) startRow(id, owner string) (row int, err error) {
	err = c.row(`
		SELECT row FROM runs INDEXED BY pending_rows
		WHERE id = ? AND row > 0 AND status IN ('', 'pending') ORDER BY row LIMIT 1`, id).Scan(&row)
	if errors.Is(err, sql.ErrNoRows) {
		return 0, fmt.Errorf("a pending row of run %q: %w", id, store.ErrNotFound)
	}
	if err != nil {
		return 0, err
	}
	return row, c.exec(`UPDATE runs SET status = 'running', owner = ?, updated_at = ? WHERE id = ? AND row = ?`,
		owner, time.Now().UnixNano(), id, row)
}

// RequeueRows implements [store.Rows].
func (s *Store) RequeueRows(ctx context.Context, id string) error {
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		return c.exec(`
			UPDATE runs SET status = 'pending', owner = '', updated_at = ?
			WHERE id = ? AND row > 0 AND status != 'completed' AND (status != 'pending' OR owner != '')`,
			time.Now().UnixNano(), id)
	})
}

// Tally implements [store.Rows].
func (s *Store) Tally(ctx context.Context, id string) (api.Tally, error) {
	return read(ctx, s, func(c *conn) (t api.Tally, err error) {
		err = c.row(`
			SELECT count(*),
			       count(*) FILTER (WHERE status = 'running'), count(*) FILTER (WHERE status = 'completed'),
			       count(*) FILTER (WHERE status = 'failed'), count(*) FILTER (WHERE status = 'cancelled'),
			       coalesce(sum(requests), 0), coalesce(sum(unreported_requests), 0),
			       coalesce(sum(input_tokens), 0), coalesce(sum(output_tokens), 0),
			       coalesce(sum(cached_tokens), 0), coalesce(sum(cache_write_tokens), 0), coalesce(sum(reasoning_tokens), 0),
			       coalesce(sum(estimated_tokens), 0), total(usd)
			FROM runs WHERE id = ? AND row > 0`, id).Scan(
			&t.Rows, &t.Running, &t.Completed, &t.Failed, &t.Cancelled, &t.Usage.Requests, &t.Usage.Unreported,
			&t.Usage.InputTokens, &t.Usage.OutputTokens, &t.Usage.CachedTokens, &t.Usage.CacheWriteTokens, &t.Usage.ReasoningTokens,
			&t.Usage.EstimatedTokens, &t.Usage.USD)
		return t, err
	})
}

// TrimRows implements [store.Rows].
func (s *Store) TrimRows(ctx context.Context, id string, keep int) error {
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		if err := c.exec(`DELETE FROM runs WHERE id = ? AND row > ?`, id, max(keep, 0)); err != nil {
			return err
		}
		return c.exec(`DELETE FROM run_bodies WHERE id = ? AND row > ?`, id, max(keep, 0))
	})
}
