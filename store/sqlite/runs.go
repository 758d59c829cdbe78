package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

const selectRuns = `SELECT body, status, owner, created_at, updated_at FROM runs JOIN run_bodies USING (id, row)`

// UpdateRun implements [store.Runs].
func (s *Store) UpdateRun(ctx context.Context, key store.RunKey, change func(*store.Run) error) (store.Run, error) {
	var (
		run     store.Run
		refusal error
	)
	err := s.write(ctx, survivesPowerCut, func(c *conn) (err error) {
		now := time.Now().UTC()
		run, err = c.run(key)
		created := run.CreatedAt
		if errors.Is(err, store.ErrNotFound) {
			run, created = store.Run{RunKey: key}, now
		} else if err != nil {
			return err
		}
		refusal = change(&run)
		if refusal != nil {
			return refusal
		}
		run.RunKey, run.CreatedAt, run.UpdatedAt = key, created, now
		return c.putRun(run)
	})
	if refusal != nil {
		return store.Run{}, refusal // as it is, for it says nothing about the file
	}
	if err != nil {
		return store.Run{}, err
	}
	return run, nil
}

// Run implements [store.Runs].
func (s *Store) Run(ctx context.Context, key store.RunKey) (store.Run, error) {
	return read(ctx, s, func(c *conn) (store.Run, error) { return c.run(key) })
}

// Runs implements [store.Runs].
func (s *Store) Runs(ctx context.Context, status api.Status, limit int) ([]store.RunSummary, error) {
	if limit <= 0 {
		limit = -1
	}
	return read(ctx, s, func(c *conn) ([]store.RunSummary, error) {
		if status == "" {
			return collect(c, scanJSON[store.RunSummary], `
				SELECT summary FROM runs INDEXED BY runs_by_age WHERE row = 0
				ORDER BY created_at DESC, id DESC LIMIT ?`, limit)
		}
		return collect(c, scanJSON[store.RunSummary], `
			SELECT summary FROM runs INDEXED BY runs_by_status WHERE row = 0 AND status = ?
			ORDER BY priority DESC, created_at, id LIMIT ?`, status, limit)
	})
}

// DeleteRun implements [store.Runs].
func (s *Store) DeleteRun(ctx context.Context, id string) error {
	return s.write(ctx, survivesPowerCut, func(c *conn) error { return c.deleteRun(id) })
}

func (c *conn) deleteRun(id string) error {
	hadRuns, err := c.change(`DELETE FROM runs WHERE id = ?`, id)
	if err != nil {
		return err
	}
	hadBlobs, err := c.change(`DELETE FROM blobs WHERE session = ?`, store.RunBlobs(id))
	if err != nil {
		return err
	}
	if !hadRuns && !hadBlobs {
		return fmt.Errorf("run %q: %w", id, store.ErrNotFound)
	}
	if err := c.exec(`DELETE FROM touches WHERE session = ?`, store.RunBlobs(id)); err != nil {
		return err
	}
	return c.exec(`DELETE FROM run_bodies WHERE id = ?`, id)
}

func (c *conn) run(key store.RunKey) (store.Run, error) {
	run, err := scanRun(c.row(selectRuns+` WHERE id = ? AND row = ?`, key.ID, key.Row))
	if errors.Is(err, sql.ErrNoRows) && key.Row != 0 {
		return run, fmt.Errorf("row %d of run %q: %w", key.Row, key.ID, store.ErrNotFound)
	}
	return run, orNotFound(err, "run", key.ID)
}

func scanRun(row scanner) (store.Run, error) {
	var (
		run              store.Run
		created, updated int64
	)
	// The body is scanned first, so that the columns stand over it.
	if err := row.Scan(asJSON{&run}, &run.Chain.Status, &run.Owner, &created, &updated); err != nil {
		return store.Run{}, err
	}
	run.CreatedAt, run.UpdatedAt = time.Unix(0, created).UTC(), time.Unix(0, updated).UTC()
	return run, nil
}

func (c *conn) putRun(run store.Run) error {
	var summary any
	if run.Row == 0 {
		summary = asJSON{run.Summary()}
	}
	usage := run.Chain.Usage
	err := c.exec(`
		REPLACE INTO runs (id, row, status, owner, priority, requests, unreported_requests, input_tokens,
			output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, estimated_tokens, usd, created_at, updated_at, summary)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		run.ID, run.Row, run.Chain.Status, run.Owner, run.Chain.Priority, usage.Requests, usage.Unreported, usage.InputTokens,
		usage.OutputTokens, usage.CachedTokens, usage.CacheWriteTokens, usage.ReasoningTokens, usage.EstimatedTokens, usage.USD,
		run.CreatedAt.UnixNano(), run.UpdatedAt.UnixNano(), summary)
	if err != nil {
		return err
	}
	body, err := encode(run)
	if err != nil {
		return err
	}
	return c.exec(`INSERT INTO run_bodies (id, row, body) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET body = ?3`,
		run.ID, run.Row, body)
}
