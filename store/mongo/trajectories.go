package mongo

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/dormouse/dormouse/store"
)

const trajectoryKind = "ReAct run"

// UpdateTrajectory implements [store.Trajectories].
func (s *Store) UpdateTrajectory(ctx context.Context, id string, change func(*store.Trajectory) error) (store.Trajectory, error) {
	run, err := retryLocked(ctx, s.locks, namedRecord(s.trajectories, id).space, func() (store.Trajectory, error) {
		r, run, err := s.fetchTrajectory(ctx, id)
		if err != nil {
			return run, err
		}
		created := run.CreatedAt
		if err := change(&run); err != nil {
			return run, changeError{err}
		}
		now := time.Now().UTC()
		run.ID, run.CreatedAt, run.UpdatedAt = id, cmp.Or(created, now), now
		body, err := encode(run)
		if err != nil {
			return run, fmt.Errorf("%s %q: %w", trajectoryKind, id, err)
		}
		return run, s.put(ctx, r, body, trajectoryShape(id))
	})
	return run, s.explain(err)
}

// Trajectory implements [store.Trajectories].
func (s *Store) Trajectory(ctx context.Context, id string) (store.Trajectory, error) {
	run, err := retry(func() (store.Trajectory, error) {
		r, run, err := s.fetchTrajectory(ctx, id)
		if err == nil && !r.isOurs() {
			err = notFound(trajectoryKind, id)
		}
		return run, err
	})
	return run, s.explain(err)
}

// Trajectories implements [store.Trajectories].
func (s *Store) Trajectories(ctx context.Context, after string, limit int) ([]store.Trajectory, error) {
	if limit <= 0 {
		return nil, nil
	}
	page, err := retry(func() (page []store.Trajectory, _ error) {
		size, settings := 0, sorted("name").SetBatchSize(int32(min(limit, rowsAtOnce)))
		for raw, err := range find[bson.Raw](ctx, s.trajectories, bson.M{"name": bson.M{"$gt": after}}, settings) {
			if err != nil {
				return nil, err
			}
			id, _ := raw.Lookup("name").StringValueOK()
			r := namedRecord(s.trajectories, id).with(raw)
			if !r.isOurs() {
				continue
			}
			var run store.Trajectory
			if err := s.loadJSON(ctx, r.space, r.mark.Body, &run); err != nil {
				return nil, err
			}
			page = append(page, run)
			size += len(raw) + r.mark.Body.Size
			if len(page) == limit || size >= pageBytes {
				break
			}
		}
		return page, nil
	})
	return page, s.explain(err)
}

// DeleteTrajectory implements [store.Trajectories].
func (s *Store) DeleteTrajectory(ctx context.Context, id string) error {
	return s.deleteNamed(ctx, s.trajectories, trajectoryKind, id)
}

// fetchTrajectory gives one that is absent only its id.
func (s *Store) fetchTrajectory(ctx context.Context, id string) (record, store.Trajectory, error) {
	run := store.Trajectory{ID: id}
	r, err := namedRecord(s.trajectories, id).fetch(ctx)
	if err == nil {
		err = s.loadJSON(ctx, r.space, r.mark.Body, &run)
	}
	return r, run, err
}

func trajectoryShape(id string) shape {
	return func(m mark) any { return bson.D{{Key: "name", Value: id}, {Key: markKey, Value: m}} }
}
