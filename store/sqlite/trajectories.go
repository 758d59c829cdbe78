package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/dormouse/dormouse/store"
)

const trajectoryKind = "ReAct run"

// UpdateTrajectory implements [store.Trajectories].
func (s *Store) UpdateTrajectory(ctx context.Context, id string, change func(*store.Trajectory) error) (store.Trajectory, error) {
	var (
		run     store.Trajectory
		refusal error
	)
	err := s.write(ctx, survivesPowerCut, func(c *conn) (err error) {
		run, err = c.trajectory(id)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		created := run.CreatedAt
		run.ID = id
		refusal = change(&run)
		if refusal != nil {
			return refusal
		}
		now := time.Now().UTC()
		run.ID, run.CreatedAt, run.UpdatedAt = id, cmp.Or(created, now), now
		return c.exec(`INSERT INTO trajectories (id, body) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET body = ?2`, id, asJSON{run})
	})
	if err != nil {
		return store.Trajectory{}, cmp.Or(refusal, err) // A refusal says nothing about the file.
	}
	return run, nil
}

// Trajectory implements [store.Trajectories].
func (s *Store) Trajectory(ctx context.Context, id string) (store.Trajectory, error) {
	return read(ctx, s, func(c *conn) (store.Trajectory, error) { return c.trajectory(id) })
}

// Trajectories implements [store.Trajectories].
func (s *Store) Trajectories(ctx context.Context, after string, limit int) ([]store.Trajectory, error) {
	return read(ctx, s, func(c *conn) (page []store.Trajectory, _ error) {
		for last, size := after, 0; len(page) < limit && size < pageBytes; {
			var (
				run    store.Trajectory
				length int
			)
			err := c.row(`SELECT id, body, octet_length(body) FROM trajectories WHERE id > ? ORDER BY id LIMIT 1`, last).
				Scan(&last, asJSON{&run}, &length)
			if errors.Is(err, sql.ErrNoRows) {
				break
			}
			if err != nil {
				return nil, err
			}
			page = append(page, run)
			size += length
		}
		return page, nil
	})
}

// DeleteTrajectory implements [store.Trajectories].
func (s *Store) DeleteTrajectory(ctx context.Context, id string) error {
	return s.write(ctx, survivesPowerCut, func(c *conn) error { return c.deleteTrajectory(id) })
}

func (c *conn) deleteTrajectory(id string) error {
	deleted, err := c.change(`DELETE FROM trajectories WHERE id = ?`, id)
	if err == nil && !deleted {
		return orNotFound(sql.ErrNoRows, trajectoryKind, id)
	}
	return err
}

func (c *conn) trajectory(id string) (store.Trajectory, error) {
	run, err := scanJSON[store.Trajectory](c.row(`SELECT body FROM trajectories WHERE id = ?`, id))
	return run, orNotFound(err, trajectoryKind, id)
}
