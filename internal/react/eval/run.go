package eval

import (
	"context"
	"errors"
	"fmt"

	"github.com/dormouse/dormouse/api"
)

// maxStreak is how many records may fail in a row before the model is taken to be out of service.
const maxStreak = 5

// Failure marks an error as one run's alone, so that the others go on.
type Failure struct{ Err error } //nolint:errname // It reads better as eval.Failure.

func (f Failure) Error() string { return f.Err.Error() }
func (f Failure) Unwrap() error { return f.Err }

// Runner runs the cases of a trial.
type Runner struct {
	// Ask returns the result of a case's run. An error that is no [Failure] stops the trial.
	Ask func(context.Context, *Case) (api.ReActResult, error)
	// Ended is told of each case that gets a result or a failure, one at a time. An error stops the trial.
	Ended func(*Case) error
	// Concurrency is how many runs are under way at once, 1 or more.
	Concurrency int
}

type outcome struct {
	*Case
	result api.ReActResult
	err    error
}

// Run asks for each case that has no result. If it stops early, it returns why, and the cases whose
// runs may still be under way.
func (r Runner) Run(ctx context.Context, t *Trial) (open []*Case, _ error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var (
		queue    = t.unanswered()
		outcomes = make(chan outcome)
		asking   int
		streak   int
	)
	for {
		for ; asking < r.Concurrency && len(queue) > 0 && ctx.Err() == nil; asking, queue = asking+1, queue[1:] {
			go func(c *Case) {
				result, err := r.Ask(ctx, c)
				outcomes <- outcome{c, result, err}
			}(queue[0])
		}
		if asking == 0 {
			return open, context.Cause(ctx)
		}
		o := <-outcomes
		asking--
		switch {
		case o.err == nil:
			o.Result, streak = &o.result, 0
		case errors.As(o.err, new(Failure)):
			// Some records fail every time, such as those that are too long. They must not block the rest.
			if o.Failure = o.err; !o.FailedBefore {
				streak++
			}
		default:
			open = append(open, o.Case)
			stop(o.err)
			continue
		}
		if err := r.Ended(o.Case); err != nil {
			stop(err)
		}
		if streak >= maxStreak && len(queue) > 0 {
			stop(fmt.Errorf("%d records in a row failed: %w", streak, o.err))
		}
	}
}

// unanswered returns the cases that have no result, and last those that failed before.
func (t *Trial) unanswered() []*Case {
	var untried, failed []*Case
	for _, c := range t.Cases {
		switch {
		case c.Result != nil:
		case c.FailedBefore:
			failed = append(failed, c)
		default:
			untried = append(untried, c)
		}
	}
	return append(untried, failed...)
}
