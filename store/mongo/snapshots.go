package mongo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/internal/retain"
)

const (
	// maxTrash is how many pieces one snapshot puts in the trash. The next one takes the rest.
	maxTrash = 100_000
	// maxHashes is how many blobs one query names.
	maxHashes = 10_000
)

// storedSnapshot is a snapshot, with the history that it had as the latest.
type storedSnapshot struct {
	store.Snapshot
	history
}

// StageBlobs implements [store.Snapshots].
func (s *Store) StageBlobs(ctx context.Context, fence store.Fence, blobs [][]byte) error {
	hashed := retain.ByHash(blobs)
	_, err := write(ctx, s, s.drafts, fence.Session, func(v *view) (any, error) {
		if err := v.check(fence); err != nil {
			return nil, err
		}
		return nil, v.putBlobs(hashed, forSnapshot)
	})
	return err
}

// SaveSnapshot implements [store.Snapshots]. A crash may leave the blobs staged.
func (s *Store) SaveSnapshot(ctx context.Context, fence store.Fence, snapshot store.Snapshot, blobs [][]byte) error {
	needed, fresh := snapshot.Blobs(), retain.ByHash(blobs)
	for hash := range fresh {
		if !needed[hash] {
			delete(fresh, hash)
		}
	}
	_, err := write(ctx, s, s.sessions, fence.Session, func(v *view) (any, error) {
		if err := v.check(fence); err != nil {
			return nil, err
		}
		if err := v.requireBlobs(needed, fresh); err != nil {
			return nil, err
		}
		earlier, err := v.keepEarlier(snapshot, needed)
		if err != nil {
			return nil, err
		}
		encoded, err := encode(storedSnapshot{snapshot, earlier})
		if err != nil {
			return nil, fmt.Errorf("the snapshot of %q: %w", fence.Session, err)
		}
		if err := v.collectBlobs(needed, earlier.Earlier.Floor()); err != nil {
			return nil, err
		}
		if err := v.putBlobs(fresh, forSnapshot); err != nil {
			return nil, err
		}
		v.Snapshot, err = v.spill("", encoded) // However short: few who read the root want it.
		return nil, err
	})
	return err
}

// Snapshot implements [store.Snapshots].
func (s *Store) Snapshot(ctx context.Context, session string) (store.Snapshot, error) {
	return read(ctx, s, session, func(v *view) (store.Snapshot, error) {
		latest, err := v.loadSnapshot(v.Snapshot)
		return latest.Snapshot, err
	})
}

func (v *view) loadSnapshot(from value) (stored storedSnapshot, _ error) {
	if !from.hasParts() {
		return stored, notFound("the snapshot of", v.Name)
	}
	data, err := v.s.load(v.ctx, v.Space, from)
	if err != nil {
		return stored, err
	}
	if err := json.Unmarshal(data, &stored); err != nil {
		return storedSnapshot{}, fmt.Errorf("the snapshot of %q: %w: %w", v.Name, store.ErrDamaged, err)
	}
	return stored, nil
}

// requireBlobs fails if a blob that is needed is neither stored nor fresh.
func (v *view) requireBlobs(needed map[string]bool, fresh map[string][]byte) error {
	var wanted []string
	for hash := range needed {
		if _, given := fresh[hash]; !given {
			wanted = append(wanted, hash)
		}
	}
	counted, missing := map[string]int{}, len(wanted)
	indexed := options.Find().SetProjection(bson.M{"_id": 0, "hash": 1, "pieces": 1}).SetHint("dormouse_list")
	for some := range slices.Chunk(wanted, maxHashes) {
		for p, err := range find[piece](v.ctx, v.s.blobs, bson.M{"space": v.Space, "hash": bson.M{"$in": some}}, indexed) {
			if err != nil {
				return err
			}
			counted[p.Hash]++
			if counted[p.Hash] == p.Pieces {
				missing--
			}
		}
	}
	if missing > 0 {
		return fmt.Errorf("the snapshot lacks %d of its blobs: %w", missing, store.ErrDamaged)
	}
	return nil
}

// collectBlobs puts in the trash the staged blobs that are not needed, and have no mark or one below floor.
func (v *view) collectBlobs(needed map[string]bool, floor int64) error {
	filter := bson.M{"space": v.Space, "kept": false, "mark": bson.M{"$not": bson.M{"$gte": floor}}}
	indexed := options.Find().SetProjection(bson.M{"_id": 0, "hash": 1, "group": 1}).SetHint(marksIndex)
	for p, err := range find[piece](v.ctx, v.s.blobs, filter, indexed) {
		if err != nil {
			return err
		}
		if !needed[p.Hash] && len(v.Trash) < maxTrash {
			v.Trash = append(v.Trash, p.Group)
		}
	}
	return nil
}

// marksIndex lists a session's staged pieces by their "mark", which only some have.
const marksIndex = "dormouse_marks"

func indexMarks(ctx context.Context, s *Store) error {
	keys := order("space", "kept", "mark", "hash", "group")
	_, err := s.blobs.Indexes().CreateOne(ctx, driver.IndexModel{Keys: keys, Options: options.Index().SetName(marksIndex)})
	return err
}

// history is the snapshots before the latest. It is stored with that one, so that the root stays small.
type history struct {
	Earlier retain.Earlier `json:"shelf,omitempty"`
	// Values holds the snapshot of each entry of Earlier.
	Values []value `json:"shelf_values,omitempty"`
}

// KeptSnapshots implements [store.Snapshots].
func (s *Store) KeptSnapshots(ctx context.Context, session string) ([]store.Age, error) {
	return read(ctx, s, session, func(v *view) ([]store.Age, error) {
		if !v.Snapshot.hasParts() {
			return nil, nil
		}
		latest, err := v.loadSnapshot(v.Snapshot)
		return append(latest.Earlier.Ages(), latest.Age()), err
	})
}

// SnapshotAt implements [store.Snapshots].
func (s *Store) SnapshotAt(ctx context.Context, session string, seq int64) (store.Snapshot, error) {
	return read(ctx, s, session, func(v *view) (store.Snapshot, error) {
		latest, err := v.loadSnapshot(v.Snapshot)
		if err != nil || latest.Age().Seq() == seq {
			return latest.Snapshot, err
		}
		i := slices.IndexFunc(latest.Earlier, func(entry retain.Entry) bool { return entry.Seq() == seq })
		if i < 0 {
			return store.Snapshot{}, notFound("the snapshot of", session)
		}
		earlier, err := v.loadSnapshot(latest.Values[i])
		return earlier.Snapshot, err
	})
}

// keepEarlier makes way for next, which needs these blobs. It returns the earlier snapshots that stay, and
// puts the others in the trash.
func (v *view) keepEarlier(next store.Snapshot, needed map[string]bool) (history, error) {
	latest, err := v.loadSnapshot(v.Snapshot)
	if err != nil && !isLost(err) {
		return history{}, err
	}
	h, newest := latest.history, latest
	if retain.Takes(latest.Snapshot, next) {
		h = history{append(h.Earlier, retain.Entry{Age: latest.Age()}), append(h.Values, v.Snapshot)}
	} else {
		v.drop(v.Snapshot)
		if !h.Earlier.Precedes(next) {
			return v.trim(h, nil), nil
		}
		newest, err = v.loadSnapshot(h.Values[len(h.Values)-1])
		if isLost(err) {
			return v.trim(h, nil), nil // Nothing tells which blobs they need.
		} else if err != nil {
			return history{}, err
		}
	}
	last := len(h.Earlier) - 1
	bytes, err := v.markBlobs(retain.Leaving(newest.Snapshot, needed), h.Earlier[last].Seq())
	h.Earlier[last].Bytes = bytes + int64(h.Values[last].Size)
	return v.trim(h, h.Earlier.Trim()), err
}

// isLost may take a rival writer's change for a loss. The attempt then fails to commit.
func isLost(err error) bool {
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrDamaged) || errors.As(err, new(goneError))
}

// trim drops all of h but its newest entries, which are kept.
func (v *view) trim(h history, kept retain.Earlier) history {
	dropped := len(h.Earlier) - len(kept)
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
