package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/react/eval"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// runTrials gives each case a result or a failure, unless it returns an error.
func (a *cli) runTrials(ctx context.Context, trials []*eval.Trial, log *evalLog, f *evalFlags) error {
	c, err := a.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	recall := c.recall
	if f.fresh {
		recall = func(ctx context.Context, one *eval.Case) error { return c.starter().RemoveReAct(ctx, one.Run) }
	}
	for _, one := range allCases(trials) {
		if err := recall(ctx, one); err != nil {
			return err
		}
	}
	if err := log.begin(); err != nil {
		return err
	}
	for _, trial := range trials {
		if err := a.runTrial(ctx, c, trial, log, f.concurrency); err != nil {
			return stoppedEarly(ctx, err, trials, f.fresh)
		}
	}
	return nil
}

// recall gives a case what the store has of its run.
func (c *connection) recall(ctx context.Context, one *eval.Case) error {
	stored, err := c.Store.Trajectory(ctx, one.Run)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if stored.Status == api.StatusCompleted {
		stored.Result.Steps = append([]api.ReActStep{}, stored.Result.Steps...) // never null
		one.Result = &stored.Result
	}
	one.FailedBefore = stored.Status == api.StatusFailed
	return err
}

func (a *cli) runTrial(ctx context.Context, c *connection, trial *eval.Trial, log *evalLog, concurrency int) error {
	render.Note(a.stderr, "%s · %s", trial.Model, render.Count(len(trial.Cases), "record"))
	if kept := trial.Tally().Completed; kept > 0 {
		render.Note(a.stderr, "%s kept from before: --fresh asks again", render.Count(kept, "finished record"))
	}
	progress := render.NewProgress(a.stderr)
	progress.Update(trial.Tally(), time.Now())
	watched, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go a.watchEngine(watched, c, trial, stop)

	open, err := eval.Runner{
		Concurrency: concurrency,
		Ask:         c.ask,
		Ended: func(one *eval.Case) error {
			progress.Update(trial.Tally(), time.Now())
			return log.add(one)
		},
	}.Run(watched, trial)
	progress.Clear()
	if len(open) == 0 {
		return err
	}
	if ctx.Err() != nil {
		render.Note(a.stderr, "cancelling; Ctrl-C again leaves at once")
	}
	ctx = context.WithoutCancel(ctx)
	if errors.Is(err, errEngineGone) || !c.answers(ctx) {
		return fmt.Errorf("%w at %s", errEngineGone, c.Address)
	}
	c.cancelCases(ctx, open)
	return err
}

func (c *connection) ask(ctx context.Context, one *eval.Case) (api.ReActResult, error) {
	result, err := c.starter().ReActOnce(ctx, one.Run, one.Input)
	failure, ended := errors.AsType[*starter.RunError](err)
	switch {
	case !ended:
		return result, err
	case failure.Type == api.ErrorInvalidInput: // The query was checked, so this is about what all records share.
		return result, usageError{err}
	}
	return result, eval.Failure{Err: err}
}

// cancelCases reports nothing: a run that goes on is joined by the next command, or kept.
func (c *connection) cancelCases(ctx context.Context, open []*eval.Case) {
	ctx, stop := context.WithTimeout(ctx, cancelPatience)
	defer stop()
	var all sync.WaitGroup
	for _, one := range open {
		all.Go(func() { _ = c.starter().CancelReAct(ctx, one.Run) })
	}
	all.Wait()
}

var errEngineGone = errors.New("the engine does not answer")

// watchEngine stops a trial whose Temporal stays away for longer than a restart takes. It also says
// so if no outside worker takes the first run.
func (a *cli) watchEngine(ctx context.Context, c *connection, trial *eval.Trial, stop context.CancelCauseFunc) {
	const maxMisses = 3
	for first, misses := true, 0; misses < maxMisses; first = false {
		select {
		case <-ctx.Done():
			return
		case <-time.After(workerPatience):
		}
		if first && c.Engine.UIURL == "" {
			if _, err := c.Store.Trajectory(ctx, trial.Cases[0].Run); errors.Is(err, store.ErrNotFound) {
				a.noteUntaken(c)
			}
		}
		if misses++; c.answers(ctx) {
			misses = 0
		}
	}
	stop(errEngineGone)
}

func (c *connection) answers(ctx context.Context) bool {
	ctx, stop := context.WithTimeout(ctx, workerPatience)
	defer stop()
	_, err := c.Temporal.CheckHealth(ctx, nil)
	return err == nil
}

// stoppedEarly says why, and how to go on.
func stoppedEarly(ctx context.Context, why error, trials []*eval.Trial, fresh bool) error {
	if errors.Is(why, starter.ErrInvalid) {
		return why
	}
	if ctx.Err() != nil {
		why = errors.New("interrupted")
	}
	var all, finished int
	for _, t := range trials {
		all, finished = all+len(t.Cases), finished+t.Tally().Completed
	}
	again := "the same command"
	if fresh {
		again += " without --fresh"
	}
	return fmt.Errorf("%w\n  stopped with %d of %s finished: %s goes on from there", why, finished, render.Count(all, "run"), again)
}
