package chain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// TaskInput is what [Runner.RunTask] takes.
type TaskInput struct {
	Name      string    `json:"name"`
	Task      int       `json:"task"`
	Ownership Ownership `json:"hold"`
	// FirstContact means that no model has answered this workflow yet.
	FirstContact bool `json:"first_contact,omitempty"`
}

// TaskResult is what [Runner.RunTask] returns. Its text is a preview.
type TaskResult struct {
	Result string    `json:"result"`
	Usage  api.Usage `json:"usage"`
}

// ResultError means that the model has spent a task's attempts, and given no result.
type ResultError struct{ Problem string }

func (e *ResultError) Error() string { return e.Problem }

// RunTask asks the model, and calls its tools, until a reply is the task's result. It goes on from
// what the ledger has, and asks nothing for a task that has its result.
func (r *Runner) RunTask(ctx context.Context, in TaskInput) (TaskResult, error) {
	a := &attempt{Runner: r, in: in, clock: time.Now()}
	if err := a.load(ctx); err != nil {
		return TaskResult{}, err
	}
	var err error
	if a.task().Status != api.StatusCompleted {
		err = a.converse(ctx)
	}
	if err == nil && a.ledger().Unreported {
		err = a.report(ctx)
	}
	return TaskResult{Result: job.Clip(a.task().Result, job.SmallPreviewBytes), Usage: a.task().Usage}, a.end(ctx, err)
}

// attempt is one try at a task.
type attempt struct {
	*Runner
	in TaskInput
	// run is the record as it was last read or written. For a row, batch is the run with the snapshots.
	run, batch store.Run
	// clock is how far the task's latency has been counted.
	clock time.Time

	context  map[string]string
	digest   string
	provider llm.Provider
	request  llm.Request
	tools    *toolbox.Set
}

func (a *attempt) load(ctx context.Context) (err error) {
	a.run, err = a.Store.Run(ctx, a.in.Ownership.RunKey)
	switch {
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return err
	case !a.in.Ownership.covers(a.run):
		return ErrSuperseded
	case a.in.Ownership.Row > 0:
		a.batch, err = a.loadBatch(ctx, a.in.Ownership)
	}
	return err
}

func (a *attempt) chain() api.Chain { return whole(a.run, a.batch).Chain }

func (a *attempt) task() api.Task { return a.chain().Tasks[a.in.Task] }

func (a *attempt) ledger() store.TaskLedger { return a.run.Ledger[a.in.Task] }

// record changes the task in the store. It does so even if ctx has ended, as it tells of what has
// already happened.
func (a *attempt) record(ctx context.Context, change func(*api.Task, *store.TaskLedger) error) error {
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	now := time.Now()
	run, err := a.update(ctx, a.in.Ownership, func(run *store.Run) error {
		task := &run.Chain.Tasks[a.in.Task]
		if task.Status == api.StatusCompleted {
			return fmt.Errorf("another attempt has completed the task: %w", store.ErrConflict)
		}
		task.Status, task.Error = api.StatusRunning, ""
		task.LatencyMS += float64(now.Sub(a.clock).Milliseconds())
		if a.in.Ownership.Row == 0 { // A row's can be worked out again, and would double its size.
			task.Context = a.context
		}
		run.Ledger[a.in.Task].Digest = cmp.Or(a.digest, run.Ledger[a.in.Task].Digest)
		return change(task, &run.Ledger[a.in.Task])
	})
	if err == nil {
		a.run, a.clock = run, now
	}
	return err
}

// converse runs the task to its result.
func (a *attempt) converse(ctx context.Context) error {
	if err := a.begin(ctx); err != nil {
		return err
	}
	for a.task().Status != api.StatusCompleted {
		if err := a.checkAllowance(); err != nil {
			return err
		}
		if err := a.callTools(ctx); err != nil {
			return err
		}
		if err := a.ask(ctx); err != nil {
			return err
		}
	}
	return nil
}

// begin builds the task's first request, and connects to its tools.
func (a *attempt) begin(ctx context.Context) error {
	run, task := whole(a.run, a.batch), a.task()
	g, err := newGraph(run.Chain.Tasks)
	if err != nil {
		return err
	}
	if run.Vars, err = a.vars(ctx, run); err != nil {
		return err
	}
	if a.context, a.request.Messages, err = a.render(g, run, a.in.Task); err != nil {
		return err
	}
	a.digest = requestDigest(task, a.request.Messages)
	if a.provider, a.request.Model, err = job.Resolve(a.Providers, task.Template.Strategy+"/"+task.Template.Model); err != nil {
		return err
	}
	a.request.Options = options(task.Template)
	a.request.CacheKey = digest([]any{run.ID, task.Name()})          // A batch's rows begin alike.
	if a.in.Ownership.Row == 0 && task.Status != api.StatusRunning { // Nobody follows a row task by task.
		if err := a.record(ctx, func(*api.Task, *store.TaskLedger) error { return nil }); err != nil {
			return err
		}
	}
	return a.openTools(ctx)
}

// report tells the finalizers that the task has completed.
func (a *attempt) report(ctx context.Context) error {
	if err := a.finalize(ctx, func(ctx context.Context, f Finalizer) error { return f.FinalizeTask(ctx, a.chain(), a.task()) }); err != nil {
		return err
	}
	_, err := a.update(ctx, a.in.Ownership, func(run *store.Run) error {
		run.Ledger[a.in.Task].Unreported = false
		return nil
	})
	return err
}

// end lets go of the tools, and records an error that no other attempt will mend.
func (a *attempt) end(ctx context.Context, err error) error {
	if dependency, ok := errors.AsType[*job.DependencyError](err); ok && ctx.Err() == nil {
		_, failure := a.update(ctx, a.in.Ownership, func(run *store.Run) error {
			dependency.Count = job.CountFailure(&run.Ledger[a.in.Task].Failures, "dependency")
			return nil
		})
		err = cmp.Or(failure, err)
	}
	final := isFinal(err)
	a.closeTools(err != nil && !final && !errors.Is(err, ErrSuperseded) && !errors.Is(context.Cause(ctx), job.ErrStop))
	if !final || a.task().Status == api.StatusCompleted {
		return err
	}
	return cmp.Or(a.record(ctx, func(task *api.Task, _ *store.TaskLedger) error {
		task.Status, task.Error = api.StatusFailed, err.Error()
		return nil
	}), err)
}

func isFinal(err error) bool {
	var counted interface{ Final() bool }
	return errors.As(err, &counted) && counted.Final() || errors.As(err, new(*ResultError)) || errors.As(err, new(*job.InputError))
}
