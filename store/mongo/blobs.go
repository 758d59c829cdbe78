package mongo

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/dormouse/dormouse/store"
)

// A piece is part of a blob. Whoever writes a blob writes the same pieces, so the blob is there
// whenever all of them are.
//
// For pruning, its document also has "put_at", in Unix nanoseconds, and "staged", which is false only if no snapshot has
// ever had it. One that an earlier format or an import wrote may lack both.
type piece struct {
	Hash   string `bson:"hash"`
	Pieces int    `bson:"pieces"`
	Data   []byte `bson:"data"`
	// Group is new at each write, which takes the piece out of the reach of an earlier sweep.
	Group string `bson:"group"`
	// Kept means that the blob was put, and not only staged.
	Kept bool `bson:"kept"`
}

// PutBlob implements [store.Blobs].
func (s *Store) PutBlob(ctx context.Context, session string, data []byte) (string, error) {
	itself := func(v *view) (*view, error) { return v, nil }
	v, err := read(ctx, s, session, itself)
	if err == nil && v.Revision.IsZero() {
		v, err = write(ctx, s, s.sessions, session, itself)
	}
	if err != nil {
		return "", err
	}
	hash := store.BlobHash(data)
	err = v.putBlobs(map[string][]byte{hash: data}, bson.M{
		"$max":         bson.M{"kept": true, "put_at": time.Now().UnixNano()},
		"$setOnInsert": bson.M{"staged": false},
	})
	if err == nil {
		err = v.purgeIfDeleted()
	}
	if err != nil {
		return "", s.explain(err)
	}
	return hash, nil
}

// Blob implements [store.Blobs].
func (s *Store) Blob(ctx context.Context, session, hash string) ([]byte, error) {
	return read(ctx, s, session, func(v *view) (data []byte, _ error) {
		found := 0
		for p, err := range find[piece](ctx, s.blobs, bson.M{"space": v.Space, "hash": hash}, sorted("n")) {
			if err != nil {
				return nil, err
			}
			if !p.Kept && slices.Contains(v.Trash, p.Group) {
				break
			}
			data = append(data, p.Data...)
			found++
			if found == p.Pieces {
				return data, nil
			}
		}
		return nil, notFound("blob", hash)
	})
}

// forSnapshot is the update of [view.putBlobs] for a blob that is staged.
var forSnapshot = bson.M{"$max": bson.M{"kept": false, "staged": true}}

// putBlobs writes blobs, and applies more of an update to each piece.
func (v *view) putBlobs(blobs map[string][]byte, more bson.M) error {
	var writes []driver.WriteModel
	for hash, data := range blobs {
		group, pieces := bson.NewObjectID().Hex(), max(1, (len(data)+partBytes-1)/partBytes)
		for n := range pieces {
			update := maps.Clone(more)
			update["$set"] = bson.M{"pieces": pieces, "group": group, "data": data[n*partBytes : min((n+1)*partBytes, len(data))]}
			writes = append(writes, driver.NewUpdateOneModel().SetUpsert(true).SetFilter(bson.M{"space": v.Space, "hash": hash, "n": n}).SetUpdate(update))
		}
	}
	if len(writes) == 0 {
		return nil
	}
	_, err := v.s.blobs.BulkWrite(v.ctx, writes)
	return err
}
