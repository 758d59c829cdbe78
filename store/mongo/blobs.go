package mongo

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/dormouse/dormouse/store"
)

// A piece is part of a blob. Whoever writes a blob writes the same pieces, so the blob is there
// whenever all of them are.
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
	err = v.putBlobs(map[string][]byte{hash: data}, true)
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

func (v *view) putBlobs(blobs map[string][]byte, kept bool) error {
	var writes []driver.WriteModel
	for hash, data := range blobs {
		group, pieces := bson.NewObjectID().Hex(), max(1, (len(data)+partBytes-1)/partBytes)
		for n := range pieces {
			writes = append(writes, driver.NewUpdateOneModel().SetUpsert(true).
				SetFilter(bson.M{"space": v.Space, "hash": hash, "n": n}).
				SetUpdate(bson.M{
					"$set": bson.M{"pieces": pieces, "group": group, "data": data[n*partBytes : min((n+1)*partBytes, len(data))]},
					"$max": bson.M{"kept": kept},
				}))
		}
	}
	if len(writes) == 0 {
		return nil
	}
	_, err := v.s.blobs.BulkWrite(v.ctx, writes)
	return err
}
