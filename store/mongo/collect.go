package mongo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

var _ store.Collector = (*Store)(nil)

// Unclaimed implements [store.Collector].
func (s *Store) Unclaimed(ctx context.Context, before time.Time) (names []string, _ error) {
	filter := bson.M{"claimed": false, "deleted": bson.M{"$ne": true}, "revision": bson.M{"$lt": firstID(before)}}
	for r, err := range find[root](ctx, s.sessions, filter, options.Find().SetProjection(bson.M{"space": 1})) {
		if err != nil {
			return nil, s.explain(err)
		}
		fresh, err := s.putSince(ctx, r.Space, before)
		if err != nil {
			return nil, s.explain(err)
		}
		if !fresh {
			names = append(names, r.Name)
		}
	}
	return names, nil
}

// putSince reports whether a blob has been put since a time. That leaves the root as it is, but gives
// the pieces a new group.
func (s *Store) putSince(ctx context.Context, space string, t time.Time) (bool, error) {
	fresh, err := findOne[struct{}](ctx, s.blobs, bson.M{"space": space, "group": bson.M{"$gte": firstID(t).Hex()}, "kept": true})
	return fresh != nil, err
}

// firstID is below every id that was made in or after the second of t.
func firstID(t time.Time) (id bson.ObjectID) {
	made := timeID(t)
	copy(id[:4], made[:4])
	return id
}

// OwnsRun implements [store.Collector]: dormouse made the run, and no other program has a document of that name.
func (s *Store) OwnsRun(ctx context.Context, id string) (owned bool, _ error) {
	r := namedRecord(s.runs, id)
	brief := options.Find().SetProjection(bson.M{markKey + ".space": 1, markKey + ".revision": 1, markKey + ".adopted": 1})
	for raw, err := range find[bson.Raw](ctx, s.runs, r.key, brief) {
		r = r.with(raw)
		if err != nil || !r.isOurs() || r.mark.Adopted {
			return false, s.explain(err)
		}
		owned = true
	}
	return owned, nil
}

// Tidy deletes what killed writers left, if they wrote it before a time: the rest of a deleted
// session or of a pruned transcript, and the entries, blobs and parts that no document refers to. It alters only the collections
// that are dormouse's alone.
func (s *Store) Tidy(ctx context.Context, before time.Time) error {
	old := bson.M{"$lt": firstID(before)}
	names := map[string]string{} // by space
	for r, err := range find[root](ctx, s.sessions, bson.M{}, options.Find().SetProjection(bson.M{"space": 1, "deleted": 1, "pruned": 1, "transcript": 1})) {
		if err == nil && r.Deleted {
			err = s.purge(ctx, r.Name, r.Space)
		} else if err == nil && r.Pruned > 0 {
			err = s.deletePruned(ctx, r)
		}
		if err != nil {
			return s.explain(err)
		}
		names[r.Space] = r.Name
	}
	return s.explain(each([]*driver.Collection{s.entries, s.blobs, s.parts}, func(in *driver.Collection) error {
		cursor, err := in.Aggregate(ctx, []bson.M{{"$sort": order("space")}, {"$group": bson.M{"_id": "$space"}}})
		var spaces []struct {
			Space string `bson:"_id"`
		}
		if err == nil {
			err = cursor.All(ctx, &spaces)
		}
		for i := 0; i < len(spaces) && err == nil; i++ {
			space := spaces[i].Space
			var used []bson.ObjectID
			if name, rooted := names[space]; rooted && in != s.parts {
				continue
			} else if rooted {
				used, err = read(ctx, s, name, (*view).values)
			} else if r, ok := s.recordOf(space); ok {
				r, err = r.fetch(ctx)
				used = append(used, r.mark.Body.ID)
			}
			if errors.Is(err, store.ErrDamaged) { // Nothing tells what it needs.
				err = nil
			} else if err == nil {
				_, err = in.DeleteMany(ctx, bson.M{"space": space, "_id": old, "value": bson.M{"$nin": append(used, bson.NilObjectID)}})
			}
		}
		return err
	}))
}

// recordOf returns the record that a space stands for, unless it is a session's.
func (s *Store) recordOf(space string) (record, bool) {
	var key store.RunKey
	if _, err := fmt.Sscanf(space, "row %q %d", &key.ID, &key.Row); err == nil {
		return s.runRecord(key), true
	}
	for _, in := range []*driver.Collection{s.templates, s.chains, s.agents, s.runs, s.trajectories} {
		if _, err := fmt.Sscanf(space, in.Name()+" %q", &key.ID); err == nil {
			return namedRecord(in, key.ID), true
		}
	}
	return record{}, false
}

// values lists every value with parts that can be reached from the root.
func (v *view) values() (ids []bson.ObjectID, _ error) {
	all := []value{v.Profile, v.State, v.Settings, v.Snapshot}
	if v.Draft != nil {
		all = append(all, v.Draft.Request)
	}
	if v.Filing != nil {
		all = append(all, v.Filing.FollowUps)
	}
	for _, open := range v.Executions {
		all = append(all, open.Notes)
	}
	for _, e := range v.Tail {
		all = append(all, e.Body)
	}
	for e, err := range find[entry](v.ctx, v.s.entries, bson.M{"space": v.Space, "body.size": bson.M{"$gt": 0}}, options.Find()) {
		if err != nil {
			return nil, err
		}
		all = append(all, e.Body)
	}
	latest, err := v.loadSnapshot(v.Snapshot)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	for _, one := range append(all, latest.Values...) {
		if one.hasParts() {
			ids = append(ids, one.ID)
		}
	}
	return ids, nil
}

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
