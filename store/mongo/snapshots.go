package mongo

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/store"
)

const (
	// maxTrash is how many pieces one snapshot puts in the trash. The next one sees to the rest.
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
	hashed := hashAll(blobs)
	_, err := write(ctx, s, s.drafts, fence.Session, func(v *view) (any, error) {
		if err := v.check(fence); err != nil {
			return nil, err
		}
		return nil, v.putBlobs(hashed, false)
	})
	return err
}

// SaveSnapshot implements [store.Snapshots]. A crash may leave the blobs staged.
func (s *Store) SaveSnapshot(ctx context.Context, fence store.Fence, snapshot store.Snapshot, blobs [][]byte) error {
	needed, fresh := snapshot.Blobs(), hashAll(blobs)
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
		earlier, err := v.shelve(snapshot, needed)
		if err != nil {
			return nil, err
		}
		encoded, err := encode(storedSnapshot{snapshot, earlier})
		if err != nil {
			return nil, fmt.Errorf("the snapshot of %q: %w", fence.Session, err)
		}
		if err := v.collectBlobs(needed, earlier.Shelf.Floor()); err != nil {
			return nil, err
		}
		if err := v.putBlobs(fresh, false); err != nil {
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

func hashAll(blobs [][]byte) map[string][]byte {
	hashed := make(map[string][]byte, len(blobs))
	for _, data := range blobs {
		hashed[store.BlobHash(data)] = data
	}
	return hashed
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
			if counted[p.Hash]++; counted[p.Hash] == p.Pieces {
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
