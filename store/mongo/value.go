package mongo

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/dormouse/dormouse/internal/text/plainjson"
)

// partBytes is the most data that one document of parts or blobs holds.
const partBytes = 4 << 20

// A value is bytes of any length. It holds them itself, or else names its parts, which never change.
type value struct {
	Data []byte `bson:"data,omitempty"`

	Group string        `bson:"group,omitempty"`
	ID    bson.ObjectID `bson:"id,omitempty"`
	Size  int           `bson:"size,omitempty"`
}

func (v value) hasParts() bool { return v.Size > 0 }

type part struct {
	// Space stands for the session or the record that the value belongs to.
	Space string `bson:"space"`
	// Group names what is deleted together.
	Group string        `bson:"group"`
	Value bson.ObjectID `bson:"value"`
	N     int           `bson:"n"`
	Data  []byte        `bson:"data"`
}

// spill writes data as parts. With no group, they are a group of their own.
func (s *Store) spill(ctx context.Context, space, group string, data []byte) (value, error) {
	id := bson.NewObjectID()
	v := value{Group: cmp.Or(group, id.Hex()), ID: id, Size: len(data)}
	var parts []part
	for piece := range slices.Chunk(data, partBytes) {
		parts = append(parts, part{Space: space, Group: v.Group, Value: id, N: len(parts), Data: piece})
	}
	_, err := s.parts.InsertMany(ctx, parts)
	return v, err
}

func (v value) filter(space string) bson.M {
	return bson.M{"space": space, "group": v.Group, "value": v.ID}
}

// load returns all of a value's bytes, or a [goneError].
func (s *Store) load(ctx context.Context, space string, v value) ([]byte, error) {
	if !v.hasParts() {
		return v.Data, nil
	}
	data := make([]byte, 0, v.Size)
	for p, err := range find[part](ctx, s.parts, v.filter(space), sorted("n")) {
		if err != nil {
			return nil, err
		}
		data = append(data, p.Data...)
	}
	if len(data) != v.Size {
		return nil, goneError{"a part of value " + v.ID.Hex()}
	}
	return data, nil
}

// loadJSON leaves target as it is if the value is empty.
func (s *Store) loadJSON(ctx context.Context, space string, v value, target any) error {
	data, err := s.load(ctx, space, v)
	if err != nil || len(data) == 0 {
		return err
	}
	return json.Unmarshal(data, target)
}

// discard deletes the parts of values that no document refers to. A failure costs only space.
func (s *Store) discard(ctx context.Context, space string, values ...value) {
	for _, v := range values {
		if v.hasParts() {
			_, _ = s.parts.DeleteMany(ctx, v.filter(space))
		}
	}
}

// encode is [json.Marshal], but leaves <, > and & as they are, so that raw JSON comes back as given.
func encode(v any) ([]byte, error) { return plainjson.Marshal(v) }

// roundTrip encodes v, and returns what a later read will give too. So nothing unreadable is stored.
func roundTrip[T any](v T) (data []byte, stored T, err error) {
	data, err = encode(v)
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	return data, stored, err
}
