package main

import (
	"context"
	"sync"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// A turn that has made no progress for stallPatience is looked into, and then ever less often.
const (
	stallPatience = 3 * time.Second
	stallInterval = time.Minute
)

// watch is [starter.Turn.Follow], but also says once for each stall what holds the turn up. So it does for a
// child's hold, which the turn's own steps do not show.
func (v *view) watch(ctx context.Context, c *connection, turn *starter.Turn, see func(starter.Update)) (api.TurnResult, error) {
	var (
		watcher sync.WaitGroup
		screen  sync.Mutex
		moved   = make(chan struct{}, 1)
	)
	defer watcher.Wait()
	watching, stop := context.WithCancel(ctx)
	defer stop()
	watcher.Go(func() {
		c.watchStalls(watching, turn.Session(), moved, func(sentence string) {
			screen.Lock()
			defer screen.Unlock()
			v.steps.Warn(sentence)
		})
	})
	return turn.Follow(ctx, func(update starter.Update) {
		screen.Lock()
		defer screen.Unlock()
		if see(update); isProgress(update) {
			select {
			case moved <- struct{}{}:
			default:
			}
		}
	})
}

// isProgress is false for what a request that keeps failing leaves behind.
func isProgress(update starter.Update) bool {
	if update.Event == nil {
		return false
	}
	_, isRequest := update.Event.Body.(store.RequestUsage)
	return !isRequest
}

func (c *connection) watchStalls(ctx context.Context, session string, moved <-chan struct{}, say func(string)) {
	var said starter.Awaited
	var saidHold string
	for pause := stallPatience; ; {
		select {
		case <-ctx.Done():
			return
		case <-moved:
			said, pause = "", stallPatience
			continue
		case <-time.After(pause):
			pause = min(pause+pause/2, stallInterval)
		}
		why, err := c.starter().Why(ctx, session)
		switch {
		case err != nil || len(moved) > 0:
		case why.WaitingFor.Stall() && why.WaitingFor != said:
			said = why.WaitingFor
			say(c.explain(why))
		case why.Status != api.StatusRunning && len(why.ChildHolds) > 0 && why.ChildHolds[0] != saidHold:
			saidHold, pause = why.ChildHolds[0], stallPatience
			say(render.ChildHolds(why.ChildHolds))
		}
	}
}
