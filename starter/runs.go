package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/api/enums/v1"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/staging"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

// terminated is the error of a run whose workflow was terminated.
const terminated = "the run was terminated"

// errUnchanged tells UpdateRun to write nothing.
var errUnchanged = errors.New("unchanged")

// Chain returns the saved chain of this name or, failing that, the definition of the run with this
// id. With neither, the error wraps [store.ErrNotFound].
func (c *Client) Chain(ctx context.Context, name string) (api.Chain, error) {
	chain, err := c.store.Chain(ctx, name)
	if !errors.Is(err, store.ErrNotFound) {
		return chain, err
	}
	run, err := c.store.Run(ctx, store.RunKey{ID: name})
	switch {
	case err != nil:
		return chain, fmt.Errorf("chain %q: %w", name, err)
	case run.Unreadable != "":
		return chain, limits.Invalidf("chain %q: %s", name, run.Unreadable)
	}
	return asPending(run.Chain, false), nil
}

// asPending returns a chain without what a run put in it, but for the completed tasks if keep is set.
func asPending(chain api.Chain, keep bool) api.Chain {
	tasks := slices.Clone(chain.Tasks)
	for i := range tasks {
		if t := &tasks[i]; !keep || t.Status != api.StatusCompleted {
			t.Status, t.Context, t.Result, t.Error, t.Usage, t.LatencyMS = api.StatusPending, nil, "", "", api.Usage{}, 0
		}
	}
	return api.Chain{Name: chain.Name, Description: chain.Description, Priority: chain.Priority, Status: api.StatusPending, Tasks: tasks}
}

// Submit leaves a run pending, for a worker's scheduler to start when its turn comes. It replaces a
// run of that id which has ended, and returns [ErrBusy] for one that has not. It keeps nothing of
// that run, so without in.Fresh one with results or tool calls gives [ErrWouldDiscard].
func (c *Client) Submit(ctx context.Context, id string, in api.ChainInput) error {
	before, err := c.checkStart(ctx, id, in)
	if err != nil {
		return err
	}
	if in.Chain == nil {
		if in.Name == "" {
			return limits.Invalidf("a run is submitted with a name or a chain: to resume one, start it")
		}
		chain, err := c.Chain(ctx, in.Name)
		if err != nil {
			return err
		}
		in.Chain = &chain
	}
	open, err := c.findOpen(ctx, id)
	if err != nil {
		return err
	}
	_, err = c.store.UpdateRun(ctx, store.RunKey{ID: id}, func(run *store.Run) error {
		// A run that is running with no workflow was terminated, unless it has changed hands since.
		switch {
		case open != nil, unstarted(*run), run.Owner != before.Owner:
			return fmt.Errorf("run %q: %w", id, ErrBusy)
		case run.Concurrency > 0:
			return limits.Invalidf("%q is the id of a batch: pick another, or remove that batch", id)
		case !in.Fresh && (losesResults(*run, in.Chain) || calledTools(*run)):
			return fmt.Errorf("run %q has been run before, and %w", id, ErrWouldDiscard)
		}
		*run = store.Run{RunKey: run.RunKey, Chain: asPending(*in.Chain, !in.Fresh), Vars: in.Vars, Model: in.Model, CreatedAt: run.CreatedAt}
		run.Context = in.Context
		run.Chain.ID = id
		return nil
	})
	return err
}

// losesResults reports whether a run has a result that chain, which may be nil, does not bring itself.
func losesResults(run store.Run, chain *api.Chain) bool {
	brought := cmp.Or(chain, new(api.Chain)).Tasks
	return slices.ContainsFunc(run.Chain.Tasks, func(old api.Task) bool {
		return old.Status == api.StatusCompleted && !slices.ContainsFunc(brought, func(task api.Task) bool {
			return task.Status == api.StatusCompleted && task.Name() == old.Name() && task.Result == old.Result
		})
	})
}

// calledTools reports whether a task that has yet to complete has made calls, which it must not make again.
func calledTools(run store.Run) bool {
	for i, ledger := range run.Ledger[:min(len(run.Ledger), len(run.Chain.Tasks))] {
		called := slices.ContainsFunc(ledger.Replies, func(reply store.Reply) bool { return len(reply.Calls) > 0 })
		if called && run.Chain.Tasks[i].Status != api.StatusCompleted {
			return true
		}
	}
	return false
}

// unstarted reports whether a run has yet to end, and no workflow has taken it.
func unstarted(run store.Run) bool {
	return run.Chain.Status == api.StatusPending || run.Chain.Status == api.StatusRunning && run.Owner == ""
}

// Run returns a run of a chain, or a batch without its rows, or an error that wraps [store.ErrNotFound].
func (c *Client) Run(ctx context.Context, id string) (store.Run, error) {
	run, err := c.store.Run(ctx, store.RunKey{ID: id})
	if err == nil && c.temporal != nil && run.Chain.Status == api.StatusRunning && !unstarted(run) {
		run, err = c.reconcileRun(ctx, run)
	}
	if err != nil {
		return store.Run{}, fmt.Errorf("run %q: %w", id, err)
	}
	run.Chain.ID = id
	return run, nil
}

// reconcileRun corrects the status of a run that Temporal ended before it could record its end.
func (c *Client) reconcileRun(ctx context.Context, run store.Run) (store.Run, error) {
	if open, err := c.findOpen(ctx, run.ID); err != nil || open.isRun() {
		return run, err
	}
	// The run may have ended, or begun again, since it was read.
	fresh, err := c.store.Run(ctx, run.RunKey)
	if fresh.Chain.Status == api.StatusRunning && fresh.Owner == run.Owner {
		markCancelled(&fresh.Chain, terminated)
	}
	return fresh, err
}

func markCancelled(chain *api.Chain, why string) {
	chain.Status, chain.Error = api.StatusCancelled, why
	for i := range chain.Tasks {
		if chain.Tasks[i].Status == api.StatusRunning {
			chain.Tasks[i].Status = api.StatusCancelled
		}
	}
}

// Runs lists every run and batch, the newest first.
func (c *Client) Runs(ctx context.Context) ([]store.RunSummary, error) {
	runs, _, err := c.ListRuns(ctx, store.RunsAll, store.Page{})
	return runs, err
}

// LookupRun is [Client.Run] for a caller that has just started one. A run that no worker has opened yet is pending, and one
// that a worker has refused has failed. Either has only its id, status and error, and a Concurrency of 1 if it is a batch.
func (c *Client) LookupRun(ctx context.Context, id string) (store.Run, error) {
	if c.temporal == nil {
		return c.Run(ctx, id)
	}
	// Temporal is asked first, so that a quick run cannot fall between the two looks.
	latest, err := c.temporal.DescribeWorkflowExecution(ctx, id, "")
	if err != nil && !notFound(err) {
		return store.Run{}, fmt.Errorf("look up run %q: %w", id, explainID(err))
	}
	run, err := c.Run(ctx, id)
	info := latest.GetWorkflowExecutionInfo()
	e := &execution{client: c, id: id, kind: info.GetType().GetName(), run: info.GetExecution().GetRunId()}
	unopened := store.Run{RunKey: store.RunKey{ID: id}, Chain: api.Chain{ID: id, Status: api.StatusPending}, CreatedAt: info.GetStartTime().AsTime()}
	if e.kind == api.WorkflowBatch {
		unopened.Concurrency = 1
	}
	switch absent := errors.Is(err, store.ErrNotFound); {
	case !e.isRun() || err != nil && !absent:
	case isRunning(latest) && (absent || run.Chain.Status.Ended() && run.UpdatedAt.Before(unopened.CreatedAt)):
		return unopened, nil
	case absent && info.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_FAILED:
		var refusal *RunError
		if _, ending := e.wait(ctx, new(any)); errors.As(ending, &refusal) && refusal.Type == api.ErrorInvalidInput {
			unopened.Chain.Status, unopened.Chain.Error = api.StatusFailed, refusal.Message
			return unopened, nil
		}
	}
	return run, err
}

// CancelRun cancels a run or a batch, pending or running, and waits until it has ended. It returns
// the status that it is left with. A run that is only pending needs no connection to Temporal.
func (c *Client) CancelRun(ctx context.Context, id string) (api.Status, error) {
	// The store comes first: once the claim is gone, no scheduler can start the run.
	run, err := c.cancelIf(ctx, id, "the run was cancelled before it started", unstarted)
	if err != nil {
		return "", err
	}
	if c.temporal != nil || run.Chain.Status == api.StatusRunning {
		open, err := c.findOpen(ctx, id)
		if err != nil {
			return "", err
		}
		if open.isRun() {
			if status, err := open.cancelAndWait(ctx); err != nil || run.CreatedAt.IsZero() {
				return status, err
			}
		}
	}
	run, err = c.cancelIf(ctx, id, terminated, func(now store.Run) bool {
		return now.Chain.Status == api.StatusRunning && now.Owner == run.Owner
	})
	if err == nil && run.CreatedAt.IsZero() {
		err = fmt.Errorf("run %q: %w", id, store.ErrNotFound)
	}
	return run.Chain.Status, err
}

// cancelIf cancels a run in the store alone, if it meets the condition, and returns it as it stands.
func (c *Client) cancelIf(ctx context.Context, id, why string, condition func(store.Run) bool) (now store.Run, _ error) {
	_, err := c.store.UpdateRun(ctx, store.RunKey{ID: id}, func(run *store.Run) error {
		now = *run
		if !condition(*run) {
			return errUnchanged
		}
		markCancelled(&run.Chain, why)
		run.Owner, run.Claim = "", ""
		now = *run
		return nil
	})
	if errors.Is(err, errUnchanged) {
		return now, nil
	}
	return now, err
}

// RemoveRun terminates a run or a batch if it is under way, and deletes it from the store with its rows.
func (c *Client) RemoveRun(ctx context.Context, id string) error {
	var open *execution
	if c.temporal != nil {
		var err error
		open, err = c.findOpen(ctx, id)
		if open.isRun() {
			err = c.temporal.TerminateWorkflow(ctx, id, open.run, "the run was removed")
		}
		if err != nil && !notFound(err) {
			return fmt.Errorf("end run %q: %w", id, err)
		}
	}
	if err := c.store.DeleteRun(ctx, staging.UploadID(id)); err != nil && !errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("run %q: %w", id, err)
	}
	err := c.store.DeleteRun(ctx, id)
	if err == nil || open.isRun() && errors.Is(err, store.ErrNotFound) { // No worker had opened it yet.
		return nil
	}
	return fmt.Errorf("run %q: %w", id, err)
}
