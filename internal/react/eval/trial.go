// Package eval measures a model on recorded ReAct trajectories: it runs each record once, scores the runs,
// keeps a log of them, and compares two models. It prints nothing, and is given a function that makes a run.
package eval

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/react/dataset"
)

// Trial is one model's runs on some records.
type Trial struct {
	// Model is how lines and reports name it. It defaults to the name in the settings.
	Model string
	Cases []*Case
}

// Case is a record, and the run that answers it.
type Case struct {
	Record dataset.Record
	Input  api.ReActInput
	// Run is the run's id: a digest of all that decides its result. So a later command finds the same run
	// and goes on with it, and a change to any setting asks for another.
	Run string
	// Result is nil until the run has come to its end.
	Result *api.ReActResult
	// Failure is why the provider or the worker gave no result. No metric counts it against the model.
	Failure error
	// FailedBefore means that an earlier command met such a failure.
	FailedBefore bool

	trial *Trial
}

// NewTrial plans a run for each record. Settings has all but the query. Fingerprint stands for what the
// names in settings refer to today, such as an adapter's files.
func NewTrial(records []dataset.Record, settings api.ReActInput, fingerprint string) (*Trial, error) {
	t := &Trial{Model: settings.Model}
	seen := map[string]int{}
	for _, record := range records {
		in := settings
		in.Query, in.SystemPrompt = record.Query, cmp.Or(in.SystemPrompt, record.SystemPrompt)
		in.Purpose = defaults.EvalPurpose
		if err := in.Validate(); err != nil {
			return nil, fmt.Errorf("record %s: %w", record.Name(), err)
		}
		asked, err := json.Marshal(in)
		if err != nil {
			return nil, err
		}
		// A repeated record gets a run of its own. A record's position is left out, so that adding one changes no other's id.
		seen[string(asked)]++
		sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s", asked, seen[string(asked)], fingerprint))
		t.Cases = append(t.Cases, &Case{Record: record, Input: in, Run: defaults.EvalPurpose + "-" + hex.EncodeToString(sum[:12]), trial: t})
	}
	return t, nil
}

// Score says which metrics the case meets. The case must have a result.
func (c *Case) Score() Score { return score(c.Record, *c.Result) }

// Summary sums up the cases that have a result.
func (t *Trial) Summary() Summary {
	var scores []Score
	for _, c := range t.Cases {
		if c.Result != nil {
			scores = append(scores, c.Score())
		}
	}
	return Summarise(scores)
}

// Tally counts the cases as rows. One with a result is completed, whether or not the model answered.
func (t *Trial) Tally() api.Tally {
	tally := api.Tally{Rows: len(t.Cases)}
	for _, c := range t.Cases {
		switch {
		case c.Result != nil:
			tally.Completed++
		case c.Failure != nil:
			tally.Failed++
		}
	}
	return tally
}

// Digest stands for all the trial's runs, and for the tools and answers that they are scored against.
func (t *Trial) Digest() string {
	hash := sha256.New()
	for _, c := range t.Cases {
		fmt.Fprintf(hash, "%s %q %q\n", c.Run, c.Record.Tool(), c.Record.Answer)
	}
	return hex.EncodeToString(hash.Sum(nil))
}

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
		for asking < r.Concurrency && len(queue) > 0 && ctx.Err() == nil {
			next := queue[0]
			queue = queue[1:]
			asking++
			go func() {
				result, err := r.Ask(ctx, next)
				outcomes <- outcome{next, result, err}
			}()
		}
		if asking == 0 {
			return open, context.Cause(ctx)
		}
		o := <-outcomes
		asking--
		switch {
		case o.err == nil:
			o.Result = &o.result
			streak = 0
		case errors.As(o.err, new(Failure)):
			o.Failure = o.err
			// Some records fail every time, such as those that are too long. They must not block the rest.
			if !o.FailedBefore {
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
