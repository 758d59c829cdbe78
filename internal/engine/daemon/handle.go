package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"
)

// Lease is a command's use of a ready engine, which will not exit for idleness until it is closed.
type Lease struct {
	State
	// Started says that this command started the engine.
	Started bool

	users *flock.Flock
	works bool // whether the command may have given the engine work
}

// Find returns the folder's engine, or [ErrNoEngine]. It waits for one that is starting or stopping.
// It starts nothing, and leaves a folder with no engine untouched.
func (f Folder) Find(ctx context.Context) (*Lease, error) {
	if _, err := f.readState(); err != nil {
		return nil, err
	}
	return f.lease(ctx, f.settled)
}

// lease takes the users' lock before it looks for the engine, so that what it finds stays.
func (f Folder) lease(ctx context.Context, find func(context.Context) (State, error)) (*Lease, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience,
		fmt.Errorf("the engine is not ready after %v: see %s, and end it with `dormouse stop`", patience, f.Log()))
	defer cancel()

	users := flock.New(f.path(usersLock))
	if err := poll(ctx, users.TryRLock); err != nil {
		return nil, err
	}
	state, err := find(ctx)
	if err != nil {
		users.Close()
		return nil, err
	}
	return &Lease{State: state, users: users}, nil
}

// settled waits until the engine is ready, or there is none.
func (f Folder) settled(ctx context.Context) (state State, err error) {
	err = poll(ctx, func() (bool, error) {
		state, err = f.readState()
		return state.Phase == Ready, err
	})
	return state, err
}

// Close lets the engine go.
func (l *Lease) Close() error {
	var err error
	if l.works {
		err = os.Chtimes(l.users.Path(), time.Time{}, time.Now())
	}
	return errors.Join(err, l.users.Close())
}
