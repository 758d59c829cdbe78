package mongo

import (
	"context"
	"crypto/rand"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/store"
)

// RenewLease implements [store.Hosts].
func (s *Store) RenewLease(ctx context.Context, lease store.Lease) error {
	fields := bson.M{"queue": bson.M{"$literal": lease.Queue}, "room": lease.Room, "until": bson.M{"$add": bson.A{"$$NOW", lease.Left.Milliseconds()}}}
	_, err := s.leases.UpdateByID(ctx, lease.Host, driver.Pipeline{{{Key: "$set", Value: fields}}}, options.UpdateOne().SetUpsert(true))
	return s.explain(err)
}

// indexLeases has the server drop a lease a day after it ran out.
func indexLeases(ctx context.Context, s *Store) error {
	_, err := s.leases.Indexes().CreateOne(ctx, index("expiry", options.Index().SetExpireAfterSeconds(24*60*60), "until"))
	return err
}

// Leases implements [store.Hosts].
func (s *Store) Leases(ctx context.Context) (leases []store.Lease, _ error) {
	var found []struct {
		Host  string `bson:"_id"`
		Queue string `bson:"queue"`
		Room  int    `bson:"room"`
		Left  int64  `bson:"left"` // milliseconds
	}
	cursor, err := s.leases.Aggregate(ctx, driver.Pipeline{
		{{Key: "$set", Value: bson.M{"left": bson.M{"$subtract": bson.A{"$until", "$$NOW"}}}}},
		{{Key: "$sort", Value: order("_id")}},
	})
	if err == nil {
		err = cursor.All(ctx, &found)
	}
	for _, l := range found {
		leases = append(leases, store.Lease{Host: l.Host, Queue: l.Queue, Room: l.Room, Left: time.Duration(l.Left) * time.Millisecond})
	}
	return leases, s.explain(err)
}

// Identity implements [store.Hosts].
func (s *Store) Identity(ctx context.Context) (string, error) {
	var found struct {
		ID string `bson:"id"`
	}
	once := options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)
	err := s.format.FindOneAndUpdate(ctx, bson.M{"_id": "identity"}, bson.M{"$setOnInsert": bson.M{"id": rand.Text()}}, once).Decode(&found)
	return found.ID, s.explain(err)
}
