package mongo

import (
	"context"
	"encoding/json"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/store"
)

// maxTrash is how many pieces one snapshot puts in the trash. The next one sees to the rest.
const maxTrash = 100_000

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
	encoded, err := encode(snapshot)
	if err != nil {
		return fmt.Errorf("the snapshot of %q: %w", fence.Session, err)
	}
	needed, fresh := snapshot.Blobs(), hashAll(blobs)
	for hash := range fresh {
		if !needed[hash] {
			delete(fresh, hash)
		}
	}
	_, err = write(ctx, s, s.sessions, fence.Session, func(v *view) (_ any, err error) {
		if err := v.check(fence); err != nil {
			return nil, err
		}
		if err := v.keepOnly(needed, fresh); err != nil {
			return nil, err
		}
		if err := v.putBlobs(fresh, false); err != nil {
			return nil, err
		}
		v.drop(v.Snapshot)
		v.Snapshot, err = v.spill("", encoded) // However short: few who read the root want it.
		return nil, err
	})
	return err
}

// Snapshot implements [store.Snapshots].
func (s *Store) Snapshot(ctx context.Context, session string) (store.Snapshot, error) {
	return read(ctx, s, session, func(v *view) (snapshot store.Snapshot, _ error) {
		if !v.Snapshot.hasParts() {
			return snapshot, notFound("the snapshot of", session)
		}
		data, err := s.load(ctx, v.Space, v.Snapshot)
		if err != nil {
			return snapshot, err
		}
		if err := json.Unmarshal(data, &snapshot); err != nil {
			return snapshot, fmt.Errorf("the snapshot of %q: %w: %w", session, store.ErrDamaged, err)
		}
		return snapshot, nil
	})
}

func hashAll(blobs [][]byte) map[string][]byte {
	hashed := make(map[string][]byte, len(blobs))
	for _, data := range blobs {
		hashed[store.BlobHash(data)] = data
	}
	return hashed
}

// keepOnly puts the staged blobs that are not needed in the trash. It fails if one that is needed is
// neither stored nor fresh.
func (v *view) keepOnly(needed map[string]bool, fresh map[string][]byte) error {
	counted, whole := map[string]int{}, map[string]bool{}
	indexed := options.Find().SetProjection(bson.M{"_id": 0, "hash": 1, "pieces": 1, "group": 1, "kept": 1})
	for p, err := range find[piece](v.ctx, v.s.blobs, bson.M{"space": v.Space}, indexed.SetHint("dormouse_list")) {
		if err != nil {
			return err
		}
		counted[p.Hash]++
		whole[p.Hash] = counted[p.Hash] >= p.Pieces
		if !p.Kept && !needed[p.Hash] && len(v.Trash) < maxTrash {
			v.Trash = append(v.Trash, p.Group)
		}
	}
	missing := 0
	for hash := range needed {
		if _, given := fresh[hash]; !given && !whole[hash] {
			missing++
		}
	}
	if missing > 0 {
		return fmt.Errorf("the snapshot lacks %d of its blobs: %w", missing, store.ErrDamaged)
	}
	return nil
}
