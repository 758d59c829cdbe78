package starter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// A follower reads the store this often while things happen, and ever less often while none do.
const (
	busyPoll = 10 * time.Millisecond
	idlePoll = 200 * time.Millisecond
)

func slower(pause time.Duration) time.Duration { return min(pause+pause/4, idlePoll) }

// Update is one thing that a follower sees. Exactly one of its fields is set, but for Pruned.
type Update struct {
	// Event is the transcript's next event.
	Event *store.Event
	// Pruned, beside Event, means that events before that one were passed over, as they have been pruned.
	Pruned bool
	// Chunk is more of the response that is streaming in. The chunks may stop short: the whole
	// response always follows, as an event, unless it is discarded.
	Chunk *store.Chunk
	// Discard voids the chunks since the last event: their request failed or was interrupted.
	Discard bool
	// Draft is news of speech that is being written. Only a client from [Client.WithDrafts] gives it.
	Draft *Draft
	// Progress says what an install of the session's packages is doing now. Some may be missed.
	// Only a client with [Options.Progress] gives it.
	Progress string
	// State is where the session now stands. Only [Client.Watch] gives it.
	State *api.State
}

// Follow calls see with each update until the turn ends, and then returns as [Turn.Result] does.
// Called again after ctx has ended, it goes on from the last event that it gave.
func (t *Turn) Follow(ctx context.Context, see func(Update)) (api.TurnResult, error) {
	var waiter sync.WaitGroup
	defer waiter.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type end struct {
		result api.TurnResult
		err    error
	}
	ended := make(chan end, 1)
	waiter.Go(func() {
		result, err := t.Result(ctx)
		ended <- end{result, err}
	})

	f := follower{Turn: t, see: see}
	defer f.speech.withdrawAll()
	for pause := busyPoll; ; pause = slower(pause) {
		select {
		case end := <-ended:
			if ctx.Err() != nil {
				return end.result, end.err
			}
			f.over = true
			if _, err := f.poll(ctx); err != nil {
				return end.result, err
			}
			return end.result, end.err
		case <-time.After(pause):
		}
		moved, err := f.poll(ctx)
		if err != nil && ctx.Err() == nil {
			return api.TurnResult{Session: t.session}, err
		}
		if moved {
			pause = busyPoll
		}
	}
}

// A follower turns what the store has of a session into updates.
type follower struct {
	*Turn
	see func(Update)
	// draft is the request whose chunks are being passed on, and chunks counts those.
	draft  string
	chunks int
	// speech makes drafts of that request's reply.
	speech drafter
	// progress is the session's, as it was last seen.
	progress string
	// over means that Temporal has closed the turn, whatever the store says.
	over bool
}

// poll passes on what is new, and reports whether there was anything, or a response is streaming in.
func (f *follower) poll(ctx context.Context) (moved bool, _ error) {
	row, err := orZero(f.client.store.Session(ctx, f.session)) // It is absent until the turn opens it.
	if err != nil {
		return false, err
	}
	return f.catchUp(ctx, row)
}

// catchUp is [follower.poll] for a caller that has read the session's row.
func (f *follower) catchUp(ctx context.Context, row store.Session) (moved bool, _ error) {
	for event, err := range f.client.events(ctx, f.session, f.seen, row.Head) {
		if err != nil {
			return moved, err
		}
		if saving, err := f.savingAfter(ctx, row, event); saving || err != nil {
			return moved, err
		}
		if _, whole := event.Body.(store.ModelResponse); whole {
			f.chunks = 0
		}
		f.speech.readEvent(event)
		f.discard()
		f.see(Update{Event: &event, Pruned: event.Seq > f.seen+1})
		f.seen = event.Seq
		moved = true
	}
	if progress := row.Settings.Progress; f.client.progress && progress != f.progress && progress != "" {
		f.see(Update{Progress: progress})
		moved = true
	}
	f.progress = row.Settings.Progress
	if row.Draft == nil {
		return moved, nil
	}
	if row.Draft.ID != f.draft {
		f.discard()
		f.draft = row.Draft.ID
		if f.client.drafts {
			f.speech.begin(*row.Draft, f.see)
		}
	}
	chunks, err := f.client.store.Chunks(ctx, f.session, f.draft, f.chunks)
	for i, chunk := range chunks {
		f.speech.readChunk(f.chunks+i, chunk)
		f.see(Update{Chunk: &chunk})
	}
	f.chunks += len(chunks)
	return true, err
}

func (f *follower) discard() {
	if f.chunks > 0 {
		f.see(Update{Discard: true})
	}
	f.chunks = 0
}

// savingAfter reports whether an event begins a wait whose snapshot is not stored yet. Such an event is kept
// back, so that a caller who hears of a wait can rely on losing nothing to a kill.
func (f *follower) savingAfter(ctx context.Context, row store.Session, event store.Event) (bool, error) {
	if result, _ := event.Body.(store.ToolResult); result.Wait == nil || row.Status != api.StatusRunning || f.over {
		return false, nil
	}
	since, err := f.client.store.Events(ctx, f.session, event.Seq, waitEvents)
	return !slices.ContainsFunc(since, func(e store.Event) bool {
		_, skipped := e.Body.(store.ToolResult)
		return !skipped
	}), err
}

// recheckInterval is how often a watcher asks Temporal about an open turn whose row stands still.
// One that was terminated never writes its end.
const recheckInterval = 5 * time.Second

// Lookup is [Client.Session] for a caller that has just sent a message: a turn that no worker has opened
// yet is running too. If that turn is the first, the session has only its name and status.
func (c *Client) Lookup(ctx context.Context, session string) (store.Session, error) {
	// Temporal is asked first, so that a quick turn cannot fall between the two looks.
	turn, err := c.latestTurn(ctx, session)
	if err != nil && !errors.Is(err, errNoTemporal) {
		return store.Session{}, err
	}
	row, err := c.Session(ctx, session)
	if !isRunning(turn) || err != nil && !errors.Is(err, store.ErrNotFound) {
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
	for pause := busyPoll; ; pause = slower(pause) {
		moved, err := w.look(ctx)
		if err != nil {
			return err
		}
		if moved {
			pause = busyPoll
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// turnState is a state with the run that it is of, which tells the end of one turn from the same end of the next.
type turnState struct {
	api.State
	run string
}

// A watcher is a follower that also passes on each change of the session's state.
type watcher struct {
	follower
	// id is the watched session's. A later session of the same name has another.
	id string
	// stored is what the row said when Temporal was last asked, and reported is what was passed on.
	stored, reported turnState
	asked            time.Time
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
	moved, err = w.catchUp(ctx, row)
	if err != nil {
		return moved, err
	}

	// While the row stands still, Temporal is asked only now and then. But if it had the turn running when the
	// row had it ended, the workflow is about to close, so it is asked each time.
	stored := turnState{row.State, row.Owner}
	ending := w.reported.Status == api.StatusRunning && !row.Status.Open()
	if stored == w.stored && !ending && time.Since(w.asked) < recheckInterval {
		return moved, nil
	}
	return moved, w.report(ctx, stored)
}

// report passes on the state, if it has changed and the events that led to it have been passed on.
func (w *watcher) report(ctx context.Context, stored turnState) error {
	row, err := w.client.Lookup(ctx, w.session)
	w.over = !row.Status.Open()
	if err != nil || row.Head > w.seen {
		return err
	}
	if w.over { // A turn that was terminated has left its reply, or its cell, with no end.
		w.speech.withdrawAll()
	}
	w.stored = stored
	w.asked = time.Now()
	if now := (turnState{row.State, row.Owner}); now != w.reported {
		w.reported = now
		w.see(Update{State: &now.State})
	}
	return nil
}
