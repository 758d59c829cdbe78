package mongo

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"

	"github.com/dormouse/dormouse/store"
)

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

// inTurn is [retry] for a writer of the named document.
func inTurn[T any](ctx context.Context, l *locks, name string, attempt func() (T, error)) (none T, _ error) {
	stripe := l.stripes[maphash.String(l.seed, name)%uint64(len(l.stripes))]
	select {
	case stripe <- struct{}{}:
		defer func() { <-stripe }()
		return retry(attempt)
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
