package mongo

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/store"
)

// TrimRows implements [store.RowTrimmer].
func (s *Store) TrimRows(ctx context.Context, id string, keep int) error {
	surplus := bson.M{"$gt": keep}
	withParts := bson.M{"run": id, "row": surplus, markKey + ".body.size": bson.M{"$gt": 0}}
	for large, err := range find[row](ctx, s.rows, withParts, options.Find().SetProjection(bson.M{"row": 1})) {
		if err == nil {
			_, err = s.remove(ctx, s.runRecord(store.RunKey{ID: id, Row: large.Row}))
		}
		if err != nil {
			return s.explain(err)
		}
	}
	_, err := s.rows.DeleteMany(ctx, bson.M{"run": id, "row": surplus})
	return s.explain(err)
}
