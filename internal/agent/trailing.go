package agent

import (
	"context"
	"sync"
)

// trailing is work that goes on after the call which began it, at most one piece for each session.
type trailing struct {
	bySession sync.Map // of *trail
}

type trail struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// start does the work in the background, or here and now if the session has some under way.
func (t *trailing) start(ctx context.Context, session string, work func(context.Context)) {
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	next := &trail{cancel, make(chan struct{})}
	if _, busy := t.bySession.LoadOrStore(session, next); busy {
		cancel()
		work(ctx)
		return
	}
	go func() {
		defer close(next.done)
		defer t.bySession.Delete(session)
		defer cancel()
		work(detached)
	}()
}

// await returns once the session has no work under way. If ctx ends first, so does the work.
func (t *trailing) await(ctx context.Context, session string) {
	if found, ok := t.bySession.Load(session); ok {
		under := found.(*trail)
		defer context.AfterFunc(ctx, under.cancel)()
		<-under.done
	}
}
