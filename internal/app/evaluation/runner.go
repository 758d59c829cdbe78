package evaluation

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/runs"
	"github.com/dormouse/dormouse/internal/react/eval"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// An evaluation stops if Temporal misses this many health checks in a row, which is longer than a restart takes.
const (
	healthChecks  = 3
	healthTimeout = 5 * time.Second
)

var errEngineGone = errors.New("the engine does not answer")

// runner gets the runs of an evaluation's trials from an engine.
type runner struct {
	runs.Client
	Outcome
	log  *eval.Log
	view View
}

// run gives each case a result or a failure, unless it returns an error.
func (r runner) run(ctx context.Context) error {
	for _, c := range r.cases() {
		if err := r.recall(ctx, c); err != nil {
			return err
		}
	}
	aside, err := r.log.Begin()
	if aside != "" {
		r.App.Notef("%s held results of other settings or records, which are now in %s", r.req.Out, aside)
	}
	if err != nil {
		return err
	}
	for _, trial := range r.Trials {
		if err := r.runTrial(ctx, trial); err != nil {
			return r.stoppedEarly(ctx, err)
		}
	}
	return nil
}

// recall gives a case what the store has of its run. A fresh evaluation removes that run instead.
func (r runner) recall(ctx context.Context, c *eval.Case) error {
	if r.req.Fresh {
		c.Result = nil // The log may have given it one.
		return r.Starter().RemoveReAct(ctx, c.Run)
	}
	stored, err := r.Store.Trajectory(ctx, c.Run)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if stored.Status == api.StatusCompleted {
		stored.Result.Steps = append([]api.ReActStep{}, stored.Result.Steps...) // In JSON, none is [].
		c.Result = &stored.Result
	}
	c.FailedBefore = stored.Status == api.StatusFailed
	return err
}

func (r runner) runTrial(ctx context.Context, trial *eval.Trial) error {
	watched, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		begun := func(ctx context.Context) (bool, error) {
			_, err := r.Store.Trajectory(ctx, trial.Cases[0].Run)
			return !errors.Is(err, store.ErrNotFound), nil
		}
		if r.AwaitOutage(watched, healthChecks, healthTimeout, begun) {
			stop(errEngineGone)
		}
	}()

	r.view.Begin(trial)
	open, err := eval.Runner{
		Concurrency: r.req.Concurrency,
		Ask:         r.ask,
		Ended: func(c *eval.Case) error {
			r.view.Update(trial)
			return r.log.Add(c)
		},
	}.Run(watched, trial)
	r.view.End(len(open) > 0 && ctx.Err() != nil)
	if len(open) == 0 {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if errors.Is(err, errEngineGone) || !r.Answers(ctx, healthTimeout) {
		return fmt.Errorf("%w at %s", errEngineGone, r.Address)
	}
	r.cancel(ctx, open)
	return err
}

func (r runner) ask(ctx context.Context, c *eval.Case) (api.ReActResult, error) {
	result, err := r.Starter().ReActOnce(ctx, c.Run, c.Input)
	switch {
	case runs.Refused(err): // The query was checked, so the fault is in what all records share.
		return result, app.Invalid(err)
	case errors.As(err, new(*starter.RunError)):
		return result, eval.Failure{Err: err}
	}
	return result, err
}

// cancel reports no error, since the next evaluation joins a run that goes on, or keeps its result.
func (r runner) cancel(ctx context.Context, open []*eval.Case) {
	ctx, stop := context.WithTimeout(ctx, runs.CancelWait)
	defer stop()
	var all sync.WaitGroup
	for _, c := range open {
		all.Go(func() { _ = r.Starter().CancelReAct(ctx, c.Run) })
	}
	all.Wait()
}

// stoppedEarly adds to an error how far the evaluation got, and how to go on.
func (r runner) stoppedEarly(ctx context.Context, why error) error {
	if runs.Refused(why) {
		return why
	}
	if ctx.Err() != nil {
		why = errors.New("interrupted")
	}
	again := "the same command"
	if r.req.Fresh {
		again += " without --fresh"
	}
	all := len(r.cases())
	return fmt.Errorf("%w\n  stopped with %d of %s finished: %s goes on from there", why, all-len(r.Unfinished()), phrase.Count(all, "run"), again)
}
