package mongo

import (
	"context"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// namesAtOnce bounds the list in one query.
const namesAtOnce = 1000

// A home names the session of a follow-up or a charge. Those are not reached through the root, so a
// reader may find one that has outlived its session, and must ask [Store.gone] afterwards.
type home struct {
	Session string `bson:"session"`
	Space   string `bson:"space"`
}

func (r root) home() home { return home{Session: r.Name, Space: r.Space} }

func (h home) filter() bson.M { return bson.M{"session": h.Session, "space": h.Space} }

// gone returns those of the homes whose session has been deleted. None of them ever comes back.
func (s *Store) gone(ctx context.Context, homes []home) (map[home]bool, error) {
	gone := map[home]bool{}
	for _, h := range homes {
		gone[h] = true
	}
	for some := range slices.Chunk(slices.Collect(maps.Keys(gone)), namesAtOnce) {
		var names []string
		for _, h := range some {
			names = append(names, h.Session)
		}
		filter := bson.M{"_id": bson.M{"$in": names}, "claimed": true}
		for found, err := range find[root](ctx, s.sessions, filter, options.Find().SetProjection(bson.M{"space": 1})) {
			if err != nil {
				return nil, err
			}
			delete(gone, found.home())
		}
	}
	return gone, nil
}
