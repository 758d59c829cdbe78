package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// handle is what a run of a chain and a batch have in common.
type handle interface {
	ID() string
	RunID() string
	Begun(context.Context) (bool, error)
	Cancel(context.Context) error
}

// followRun calls follow. After Ctrl-C it cancels the run, and calls follow again to see it end.
func followRun[T any](ctx context.Context, a *cli, run handle, follow func(context.Context) (T, error)) (T, error) {
	result, err := follow(ctx)
	if ctx.Err() == nil {
		return result, err
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), cancelPatience)
	defer stop()
	render.Note(a.stderr, "cancelling; Ctrl-C again leaves at once")
	if err := run.Cancel(ctx); err != nil {
		return result, err
	}
	if result, err = follow(ctx); errors.Is(err, context.DeadlineExceeded) {
		err = errCancelUnseen
	}
	return result, err
}

var errCancelUnseen = errors.New("the cancellation is recorded, but no worker has acted on it yet: see that one is running")

func unseenEnd(id string, err error) error {
	return fmt.Errorf("%w\n  nothing is lost; to go on: dormouse chain resume %s", err, render.Quote(id))
}

func withResume(id string, ending error) error {
	if ending == nil {
		return nil
	}
	return fmt.Errorf("%w\n  to go on: dormouse chain resume %s", ending, render.Quote(id))
}

// forgetRefused returns why a run ended before it began. The rows and the blob that were stored for
// it would show in no list, so it deletes them, unless they belong to an earlier run.
func (c *connection) forgetRefused(ctx context.Context, id string, why error) error {
	ctx = context.WithoutCancel(ctx)
	if _, err := c.Store.Run(ctx, store.RunKey{ID: id}); errors.Is(err, store.ErrNotFound) {
		_ = c.Store.DeleteRun(ctx, id) // Most often there is nothing.
	}
	return why
}

// announceRun says a run's id and, until stop is called, why it stands still if it does.
func (a *cli) announceRun(ctx context.Context, c *connection, kind string, run handle) (stop func()) {
	line := kind + " " + render.Quote(run.ID())
	if c.Engine.UIURL != "" {
		line += fmt.Sprintf(" · %s/namespaces/%s/workflows/%s/%s/timeline?sort=ascending", c.Engine.UIURL, url.PathEscape(c.Namespace), url.PathEscape(run.ID()), run.RunID())
	}
	render.Note(a.stderr, "%s", line)
	ctx, stop = context.WithCancel(ctx)
	go a.explainStall(ctx, c, run)
	return stop
}

// explainStall says so, once, if no worker takes a run up or Temporal goes away. Following outlasts both.
func (a *cli) explainStall(ctx context.Context, c *connection, run handle) {
	for first := true; ; first = false {
		select {
		case <-ctx.Done():
			return
		case <-time.After(workerPatience):
		}
		if first && c.Engine.UIURL == "" {
			if begun, err := run.Begun(ctx); !begun && err == nil {
				a.noteUntaken(c)
			}
		}
		asked, stop := context.WithTimeout(ctx, 2*workerPatience)
		_, err := c.Temporal.CheckHealth(asked, nil)
		stop()
		if err != nil && ctx.Err() == nil {
			fmt.Fprintln(a.stderr) // A progress bar may have the line.
			a.notef("Temporal at %s does not answer, so the run stands still: it goes on when that is back, as by `dormouse serve`", c.Address)
			return
		}
	}
}

func (a *cli) noteUntaken(c *connection) {
	a.notef("no worker with this store has taken the run from task queue %s yet: it waits for `dormouse worker --address %s`", c.TaskQueue, c.Address)
}

// leaveRun lets a run go on by itself, once a worker has accepted its input. Wait waits for its end.
func (a *cli) leaveRun(ctx context.Context, c *connection, run handle, wait func(context.Context) error) error {
	const glance = 100 * time.Millisecond
	for began := time.Now(); ; {
		briefly, stop := context.WithTimeout(ctx, glance)
		err := wait(briefly)
		over := briefly.Err() == nil
		stop()
		if over && errors.As(err, new(*starter.RunError)) {
			return c.forgetRefused(ctx, run.ID(), err)
		}
		begun, err := run.Begun(ctx)
		if err != nil {
			return err
		}
		if begun || over {
			break
		}
		if time.Since(began) > workerPatience {
			if c.Engine.UIURL == "" {
				a.noteUntaken(c)
			}
			break
		}
	}
	render.Note(a.stderr, "to see how it stands: dormouse chain show %s", render.Quote(run.ID()))
	return a.report(run.ID(), map[string]any{"id": run.ID(), "run_id": run.RunID(), "status": api.StatusRunning})
}
