package mongo

import (
	"context"
	"errors"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// errStays has a deletion change nothing.
var errStays = errors.New("it has been written to")

// ExpireSession implements [store.Collector].
func (s *Store) ExpireSession(ctx context.Context, session string, before time.Time) (bool, error) {
	err := s.deleteSession(ctx, session, func(v *view) error {
		if v.Claimed && (v.UpdatedAt >= before.UnixNano() || v.newestUnread() > 0) ||
			!v.Claimed && v.Revision.Timestamp().Unix() >= before.Unix() {
			return errStays
		}
		fresh, err := s.putSince(ctx, v.Space, before)
		if fresh {
			return errStays
		}
		return err
	})
	if errors.Is(err, errStays) || errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// ExpireRun implements [store.Collector]. It spares a run that another program has set to pending.
//
// A batch's rows go first, so that what a crash leaves is still listed. One that is resumed in that moment
// stays, and lacks them. The blobs go last: those that a crash leaves are [Store.Unclaimed].
func (s *Store) ExpireRun(ctx context.Context, id string, before time.Time) (bool, error) {
	gone, err := retry(func() (bool, error) {
		r, run, err := s.fetchRun(ctx, store.RunKey{ID: id})
		if err != nil || !r.isOurs() || !run.UpdatedAt.Before(before) || run.Chain.Status == api.StatusPending {
			return false, err
		}
		blobs, err := s.view(ctx, store.RunBlobs(id))
		if err != nil {
			return false, err
		}
		if fresh, err := s.putSince(ctx, blobs.Space, before); fresh || err != nil {
			return false, err
		}
		if _, err := s.deleteRows(ctx, id); err != nil {
			return false, err
		}
		return s.removeUnchanged(ctx, r)
	})
	if !gone {
		return false, s.explain(err)
	}
	_, err = s.ExpireSession(ctx, store.RunBlobs(id), before)
	return true, err
}

// ExpireTrajectory implements [store.Collector].
func (s *Store) ExpireTrajectory(ctx context.Context, id string, before time.Time) (bool, error) {
	gone, err := retry(func() (bool, error) {
		r, run, err := s.fetchTrajectory(ctx, id)
		if err != nil || !r.isOurs() || !run.UpdatedAt.Before(before) {
			return false, err
		}
		return s.removeUnchanged(ctx, r)
	})
	return gone, s.explain(err)
}

// removeUnchanged deletes a record if it is still as it was read, and reports whether it was.
func (s *Store) removeUnchanged(ctx context.Context, r record) (bool, error) {
	result, err := r.in.DeleteOne(ctx, r.unchanged())
	if err != nil || result.DeletedCount == 0 {
		return false, err
	}
	s.discard(ctx, r.space, r.mark.Body)
	return true, nil
}
