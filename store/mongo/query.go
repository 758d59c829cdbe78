package mongo

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/store"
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

// errLost means that a compare and swap found another writer's change.
var errLost = errors.New("another writer came first")

// goneError means that something which a document refers to is not there. As a rule, a writer has
// replaced the document since it was read.
type goneError struct{ what string }

func (e goneError) Error() string { return e.what + " is missing" }

// retry repeats an attempt until no other writer has got in its way. What is gone twice in a row is
// gone for good, since a fresh read still referred to it.
func retry[T any](attempt func() (T, error)) (T, error) {
	var (
		none T
		last goneError
	)
	for {
		result, err := attempt()
		gone, isGone := errors.AsType[goneError](err)
		switch {
		case err == nil:
			return result, nil
		case isGone && gone == last:
			return none, fmt.Errorf("%w: %s: restore the database from a backup, or delete what is damaged", store.ErrDamaged, gone.Error())
		case !isGone && !errors.Is(err, errLost):
			return none, err
		}
		last = gone
	}
}

// locks queue this process's writers of one document, who would otherwise undo each other's
// attempts. They only save work: nothing is safe because of them.
type locks struct {
	seed    maphash.Seed
	stripes [1024]chan struct{}
}

func newLocks() *locks {
	l := &locks{seed: maphash.MakeSeed()}
	for i := range l.stripes {
		l.stripes[i] = make(chan struct{}, 1)
	}
	return l
}

// retryLocked is [retry] for a writer of the named document.
func retryLocked[T any](ctx context.Context, l *locks, name string, attempt func() (T, error)) (none T, _ error) {
	stripe := l.stripes[maphash.String(l.seed, name)%uint64(len(l.stripes))]
	select {
	case stripe <- struct{}{}:
		defer func() { <-stripe }()
		return retry(attempt)
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
