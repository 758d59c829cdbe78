package mongo

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/store"
)

// PruneEvents implements [store.Collector]. One write of the root hides the events from every reader, and only then are
// they deleted.
func (s *Store) PruneEvents(ctx context.Context, cut store.Cut) error {
	v, err := read(ctx, s, cut.Session, func(v *view) (*view, error) { return v, v.checkCut(cut) })
	if err != nil {
		return err
	}
	if err := v.releaseBlobs(cut); err != nil {
		return s.explain(err)
	}
	pruned, err := write(ctx, s, s.sessions, cut.Session, func(v *view) (root, error) {
		if err := v.checkCut(cut); err != nil {
			return root{}, err
		}
		v.Pruned = max(v.Pruned, cut.Through)
		v.Transcript.Last = max(v.Transcript.Last, cut.Through)
		v.Tail = slices.DeleteFunc(v.Tail, func(e entry) bool {
			gone := e.Group == v.Transcript.Group && e.After < v.Pruned && e.Last <= v.Pruned
			if gone {
				v.drop(e.Body)
			}
			return gone
		})
		return v.root, nil
	})
	if err != nil {
		return err
	}
	return s.explain(s.deletePruned(ctx, pruned))
}

// checkCut refuses a cut that is for another session, or goes past the head.
func (v *view) checkCut(cut store.Cut) error {
	switch head := v.Transcript.Last; {
	case !v.Claimed || v.Space != cut.ID:
		return notFound("session", v.Name)
	case head > 0 && head < cut.Through:
		return fmt.Errorf("session %q is at event %d, before %d: %w", v.Name, head, cut.Through, store.ErrConflict)
	}
	return nil
}

// releaseBlobs deletes the blobs that no snapshot is known to have had. It leaves the others to the snapshots, with a mark
// that outlasts all of those that there are.
func (v *view) releaseBlobs(cut store.Cut) error {
	before := cut.PutBefore.UnixNano()
	for some := range slices.Chunk(cut.Blobs, maxHashes) {
		neverStaged := bson.M{"space": v.Space, "hash": bson.M{"$in": some}, "put_at": bson.M{"$lt": before}, "staged": false}
		if _, err := v.s.blobs.DeleteMany(v.ctx, neverStaged); err != nil {
			return err
		}
		others := bson.M{"space": v.Space, "hash": bson.M{"$in": some}, "put_at": bson.M{"$not": bson.M{"$gte": before}}, "kept": true}
		release := bson.M{"$set": bson.M{"kept": false, "staged": true}, "$max": bson.M{"mark": v.Transcript.Last}}
		if _, err := v.s.blobs.UpdateMany(v.ctx, others, release); err != nil {
			return err
		}
	}
	return nil
}

// deletePruned deletes the filed entries that hold only pruned events. Their parts go first, as nothing else leads to those.
func (s *Store) deletePruned(ctx context.Context, r root) error {
	pruned := bson.M{"space": r.Space, "group": r.Transcript.Group, "last": bson.M{"$lte": r.Pruned}, "after": bson.M{"$lt": r.Pruned}}
	withParts := bson.M{"$and": bson.A{pruned, bson.M{"body.size": bson.M{"$gt": 0}}}}
	for e, err := range find[entry](ctx, s.entries, withParts, options.Find()) {
		if err == nil {
			_, err = s.parts.DeleteMany(ctx, e.Body.filter(r.Space))
		}
		if err != nil {
			return err
		}
	}
	_, err := s.entries.DeleteMany(ctx, pruned)
	return err
}
