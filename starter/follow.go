package starter

import (
	"context"
	"errors"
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

// Update is one thing that a follower sees. Exactly one of its fields is set.
type Update struct {
	// Event is the transcript's next event.
	Event *store.Event
	// Chunk is more of the response that is streaming in. The chunks may stop short: the whole
	// response always follows, as an event, unless it is discarded.
	Chunk *store.Chunk
	// Discard voids the chunks since the last event: their request failed or was interrupted.
	Discard bool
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
	for pause := busyPoll; ; pause = min(pause+pause/4, idlePoll) {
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

type follower struct {
	*Turn
	see func(Update)
	// draft is the request whose chunks are being passed on, and chunks counts those.
	draft  string
	chunks int
	// over means that Temporal has closed the turn, whatever the store says.
	over bool
}

// poll passes on what is new, and reports whether the session is on the move.
func (f *follower) poll(ctx context.Context) (moved bool, _ error) {
	row, err := f.client.store.Session(ctx, f.session)
	if errors.Is(err, store.ErrNotFound) {
		return false, nil // The turn has yet to open it.
	} else if err != nil {
		return false, err
	}
	return f.catchUp(ctx, row)
}

// catchUp is poll with the session's row at hand.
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
		f.discard()
		f.see(Update{Event: &event})
		f.seen, moved = event.Seq, true
	}
	if row.Draft == nil {
		return moved, nil
	}
	if row.Draft.ID != f.draft {
		f.discard()
		f.draft = row.Draft.ID
	}
	chunks, err := f.client.store.Chunks(ctx, f.session, f.draft, f.chunks)
	for _, chunk := range chunks {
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

// savingAfter reports whether an event begins a wait whose snapshot is not stored yet. Whoever hears of a
// wait may take it that a kill costs nothing.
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
