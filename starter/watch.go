package starter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/api/enums/v1"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// recheckInterval is how often a watcher asks Temporal about an open turn whose row stands still.
// One that was terminated never writes its end.
const recheckInterval = 5 * time.Second

// Lookup is [Client.Session] for one who has just sent a message: a turn that no worker has opened
// yet is running too. If that turn is the first, the session has only its name and status.
func (c *Client) Lookup(ctx context.Context, session string) (store.Session, error) {
	// Temporal is asked first, so that a quick turn cannot fall between the two looks.
	_, status, err := c.describe(ctx, session)
	if err != nil && !errors.Is(err, errNoTemporal) {
		return store.Session{}, err
	}
	row, err := c.Session(ctx, session)
	if status != enums.WORKFLOW_EXECUTION_STATUS_RUNNING || err != nil && !errors.Is(err, store.ErrNotFound) {
		return row, err
	}
	if !row.Status.Open() {
		row.Name, row.State = session, api.State{Status: api.StatusRunning, Step: row.Step}
	}
	return row, nil
}

// Watch follows a session through all its turns, from the event after the one whose Seq is after.
// Beside what [Turn.Follow] gives, it gives the session's state: first once it has caught up, and
// then at each change that it sees. It returns when ctx ends, or with [store.ErrNotFound] when there
// is no such session any more.
func (c *Client) Watch(ctx context.Context, session string, after int64, see func(Update)) error {
	w := watcher{follower: follower{Turn: &Turn{client: c, session: session, seen: after}, see: see}}
	for pause := busyPoll; ; pause = min(pause+pause/4, idlePoll) {
		moved, err := w.look(ctx)
		if err != nil {
			return err
		}
		if moved {
			pause = busyPoll
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// standing tells the end of one turn from the same end of the next.
type standing struct {
	api.State
	run string
}

type watcher struct {
	follower
	// id is that of the session being watched, which another of its name must not pass for.
	id string
	// stored is what the row said when Temporal was last asked, and told is what was passed on.
	stored, told standing
	asked        time.Time
}

func (w *watcher) look(ctx context.Context) (moved bool, _ error) {
	row, err := w.client.store.Session(ctx, w.session)
	switch missing := errors.Is(err, store.ErrNotFound); {
	case err != nil && !missing:
		return false, err
	case w.id != "" && w.id != row.ID:
		return false, fmt.Errorf("session %q: %w", w.session, store.ErrNotFound)
	case missing:
		_, err = w.client.Lookup(ctx, w.session)
		return false, err
	}
	w.id = row.ID
	if moved, err = w.catchUp(ctx, row); err != nil {
		return moved, err
	}

	// Temporal may say otherwise than the row, but only "running" is soon to be overtaken.
	stored := standing{row.State, row.Owner}
	ending := w.told.Status == api.StatusRunning && !row.Status.Open()
	if stored == w.stored && !ending && time.Since(w.asked) < recheckInterval {
		return moved, nil
	}
	return moved, w.tell(ctx, stored)
}

// tell passes on the state, if it has changed and the events that led to it have been passed on.
func (w *watcher) tell(ctx context.Context, stored standing) error {
	row, err := w.client.Lookup(ctx, w.session)
	if w.over = !row.Status.Open(); err != nil || row.Head > w.seen {
		return err
	}
	w.stored, w.asked = stored, time.Now()
	if now := (standing{row.State, row.Owner}); now != w.told {
		w.told = now
		w.see(Update{State: &now.State})
	}
	return nil
}
