package mongo

import (
	"context"
	"errors"
	"iter"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// order sorts by keys. One with a minus before it descends.
func order(keys ...string) (sort bson.D) {
	for _, key := range keys {
		if bare, descends := strings.CutPrefix(key, "-"); descends {
			sort = append(sort, bson.E{Key: bare, Value: -1})
		} else {
			sort = append(sort, bson.E{Key: key, Value: 1})
		}
	}
	return sort
}

func sorted(keys ...string) *options.FindOptionsBuilder {
	return options.Find().SetSort(order(keys...))
}

// find yields each document that matches. An error is the last thing that it yields.
func find[T any](ctx context.Context, in *driver.Collection, filter bson.M, settings *options.FindOptionsBuilder) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		cursor, err := in.Find(ctx, filter, settings)
		if err != nil {
			yield(none, err)
			return
		}
		defer cursor.Close(ctx)
		for cursor.Next(ctx) {
			var found T
			if err := cursor.Decode(&found); !yield(found, err) || err != nil {
				return
			}
		}
		if err := cursor.Err(); err != nil {
			yield(none, err)
		}
	}
}

// findOne returns nil if nothing matches.
func findOne[T any](ctx context.Context, in *driver.Collection, filter bson.M) (*T, error) {
	found := new(T)
	if err := in.FindOne(ctx, filter).Decode(found); errors.Is(err, driver.ErrNoDocuments) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return found, nil
}

// swap replaces the document that matches filter, or inserts one if filter is nil. It returns errLost
// if another writer came first. After any other error the write may have happened, or may yet.
func swap(ctx context.Context, in *driver.Collection, filter bson.M, document any) error {
	if filter == nil {
		_, err := in.InsertOne(ctx, document)
		if driver.IsDuplicateKeyError(err) {
			return errLost
		}
		return err
	}
	result, err := in.ReplaceOne(ctx, filter, document)
	if err == nil && result.MatchedCount == 0 {
		return errLost
	}
	return err
}
