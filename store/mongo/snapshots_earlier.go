package mongo

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/internal/retain"
)

// marksIndex lists a session's staged pieces by their "mark", which only some have.
const marksIndex = "dormouse_marks"

func indexMarks(ctx context.Context, s *Store) error {
	keys := order("space", "kept", "mark", "hash", "group")
	_, err := s.blobs.Indexes().CreateOne(ctx, driver.IndexModel{Keys: keys, Options: options.Index().SetName(marksIndex)})
	return err
}

// history is the snapshots before the latest. It is stored with that one, so that the root stays small.
type history struct {
	Shelf retain.Shelf `json:"shelf,omitempty"`
	// Values holds the snapshot of each entry of Shelf.
	Values []value `json:"shelf_values,omitempty"`
}

// KeptSnapshots implements [store.Snapshots].
func (s *Store) KeptSnapshots(ctx context.Context, session string) ([]store.Age, error) {
	return read(ctx, s, session, func(v *view) ([]store.Age, error) {
		if !v.Snapshot.hasParts() {
			return nil, nil
		}
		latest, err := v.loadSnapshot(v.Snapshot)
		return append(latest.Shelf.Ages(), latest.Age()), err
	})
}

// SnapshotAt implements [store.Snapshots].
func (s *Store) SnapshotAt(ctx context.Context, session string, seq int64) (store.Snapshot, error) {
	return read(ctx, s, session, func(v *view) (store.Snapshot, error) {
		latest, err := v.loadSnapshot(v.Snapshot)
		if err != nil || latest.Age().Seq() == seq {
			return latest.Snapshot, err
		}
		i := slices.IndexFunc(latest.Shelf, func(entry retain.Entry) bool { return entry.Seq() == seq })
		if i < 0 {
			return store.Snapshot{}, notFound("the snapshot of", session)
		}
		earlier, err := v.loadSnapshot(latest.Values[i])
		return earlier.Snapshot, err
	})
}

// shelve makes way for next, which needs these blobs. It returns the earlier snapshots that stay, and
// puts the others in the trash.
func (v *view) shelve(next store.Snapshot, needed map[string]bool) (history, error) {
	latest, err := v.loadSnapshot(v.Snapshot)
	if err != nil && !isLost(err) {
		return history{}, err
	}
	h, newest := latest.history, latest
	if retain.Takes(latest.Snapshot, next) {
		h = history{append(h.Shelf, retain.Entry{Age: latest.Age()}), append(h.Values, v.Snapshot)}
	} else {
		v.drop(v.Snapshot)
		if !h.Shelf.Precedes(next) {
			return v.trim(h, nil), nil
		}
		if newest, err = v.loadSnapshot(h.Values[len(h.Values)-1]); isLost(err) {
			return v.trim(h, nil), nil // Nothing tells which blobs they need.
		} else if err != nil {
			return history{}, err
		}
	}
	last := len(h.Shelf) - 1
	bytes, err := v.markBlobs(retain.Leaving(newest.Snapshot, needed), h.Shelf[last].Seq())
	h.Shelf[last].Bytes = bytes + int64(h.Values[last].Size)
	return v.trim(h, h.Shelf.Trim()), err
}

// isLost may take a rival writer's change for a loss. The attempt then fails to commit.
func isLost(err error) bool {
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrDamaged) || errors.As(err, new(goneError))
}

// trim drops all of h but its newest entries, which are kept.
func (v *view) trim(h history, kept retain.Shelf) history {
	dropped := len(h.Shelf) - len(kept)
	for _, old := range h.Values[:dropped] {
		v.drop(old)
	}
	return history{kept, h.Values[dropped:]}
}

// markBlobs returns the size of those of the blobs that are staged. Marks only rise, so an attempt that
// is lost or late can only make a blob stay longer.
func (v *view) markBlobs(hashes []string, mark int64) (bytes int64, _ error) {
	type sized struct {
		Size int64 `bson:"size"`
	}
	sizes := options.Find().SetProjection(bson.M{"size": bson.M{"$binarySize": "$data"}}).SetHint("dormouse_unique")
	for some := range slices.Chunk(hashes, maxHashes) {
		filter := bson.M{"space": v.Space, "hash": bson.M{"$in": some}, "kept": false}
		_, err := v.s.blobs.UpdateMany(v.ctx, filter, bson.M{"$max": bson.M{"mark": mark}}, options.UpdateMany().SetHint("dormouse_unique"))
		if err != nil {
			return 0, err
		}
		for p, err := range find[sized](v.ctx, v.s.blobs, filter, sizes) {
			if err != nil {
				return 0, err
			}
			bytes += p.Size
		}
	}
	return bytes, nil
}
