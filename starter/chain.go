package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

// ChainRun is a handle on one run of a chain. The run goes on without its handle.
type ChainRun struct {
	*execution
	done  map[outcome]bool // what had completed when the handle was made
	shown map[int]bool     // the tasks that Follow has told of
}

// outcome tells a result that was kept from the same text that a task has given again.
type outcome struct {
	task, result string
	latencyMS    float64
}

func outcomeOf(task api.Task) outcome { return outcome{task.Name(), task.Result, task.LatencyMS} }

// TaskEnd is a task that has completed, failed or been cancelled.
type TaskEnd struct {
	Task api.Task
	// Kept means that it had completed before the handle was made.
	Kept bool
}

// StartChain begins a run, or with in.Resume goes on with a stored one. If the id's run is under
// way with the same input, or in only asks to resume, it returns a handle on that. Other work under
// way gives [ErrBusy]. Without in.Fresh, an id that has the results of another chain, or of another
// program, gives [ErrWouldDiscard].
func (c *Client) StartChain(ctx context.Context, id string, in api.ChainInput) (*ChainRun, error) {
	before, err := c.checkStart(ctx, id, in)
	if err != nil {
		return nil, err
	}
	work := anyWork
	if !onlyResumes(in) {
		work, err = digest(in)
		if err != nil {
			return nil, err
		}
	}
	e, err := c.launch(ctx, id, api.WorkflowChain, work, func() (any, error) {
		switch {
		case before.Concurrency > 0:
			return nil, limits.Invalidf("%q is the id of a batch: pick another, or remove that batch", id)
		case in.Resume && before.CreatedAt.IsZero():
			return nil, fmt.Errorf("run %q: %w", id, store.ErrNotFound)
		case unstarted(before) && !in.Resume && in.Name != id:
			return nil, fmt.Errorf("run %q: %w", id, ErrBusy)
		}
		if err := c.checkSameChain(ctx, before, in); err != nil {
			return nil, err
		}
		return c.storeInputIfLong(ctx, id, in)
	})
	if err != nil {
		return nil, err
	}
	e.earlier = before.Owner
	r := &ChainRun{execution: e, done: map[outcome]bool{}, shown: map[int]bool{}}
	for _, task := range slices.Concat(before.Chain.Tasks, cmp.Or(in.Chain, new(api.Chain)).Tasks) {
		if task.Status == api.StatusCompleted && !in.Fresh {
			r.done[outcomeOf(task)] = true
		}
	}
	return r, nil
}

// checkSameChain refuses to run over results that are not those of an earlier run of the same chain.
func (c *Client) checkSameChain(ctx context.Context, before store.Run, in api.ChainInput) error {
	if in.Fresh || in.Resume || !losesResults(before, in.Chain) {
		return nil
	}
	name := in.Name
	if in.Chain != nil {
		name = in.Chain.Name
	} else if chain, err := c.Chain(ctx, name); err == nil { // It may be a run's id, or known only to the worker.
		name = chain.Name
	}
	switch {
	case len(before.Ledger) == 0:
		return fmt.Errorf("run %q was not run here, and %w", before.ID, ErrWouldDiscard)
	case name != before.Chain.Name:
		return fmt.Errorf("run %q is of chain %q, and %w", before.ID, before.Chain.Name, ErrWouldDiscard)
	}
	return nil
}

func onlyResumes(in api.ChainInput) bool {
	return in.Resume && len(in.Vars) == 0 && in.Model == "" && in.Context == "" && !in.Fresh
}

// checkStart checks a run's id and input. It returns what the store has under the id, which may be nothing.
func (c *Client) checkStart(ctx context.Context, id string, in api.ChainInput) (store.Run, error) {
	if err := limits.CheckID(id); err != nil {
		return store.Run{}, err
	}
	if err := in.Validate(); err != nil {
		return store.Run{}, invalid(err)
	}
	if _, err := c.store.Session(ctx, id); err == nil {
		return store.Run{}, limits.Invalidf("%q is the name of an agent's session: pick another id", id)
	} else if !errors.Is(err, store.ErrNotFound) {
		return store.Run{}, err
	}
	before, err := orZero(c.store.Run(ctx, store.RunKey{ID: id}))
	if before.Chain.Status.Ended() {
		c.awaitClose(ctx, before)
	}
	return before, err
}

// State asks the workflow where the run stands. It needs a worker to answer.
func (r *ChainRun) State(ctx context.Context) (state api.ChainState, _ error) {
	answer, err := r.client.temporal.QueryWorkflow(ctx, r.id, r.run, api.QueryStatus)
	if err != nil {
		return state, fmt.Errorf("query run %q: %w", r.id, err)
	}
	err = answer.Get(&state)
	return state, err
}

// Result waits for the run to end, and returns the whole chain, however large. For a run that failed
// or was cancelled it also returns a [*RunError], and the chain has no tasks if its input was
// refused. Any other error means that the end was not seen.
func (r *ChainRun) Result(ctx context.Context) (api.Chain, error) {
	var result api.Chain
	status, ending := r.wait(ctx, &result)
	if status == "" {
		return api.Chain{ID: r.id}, ending
	}
	if result.Truncated || len(result.Tasks) == 0 {
		run, err := r.client.Run(ctx, r.id)
		if err != nil && (result.Truncated || !errors.Is(err, store.ErrNotFound)) {
			return api.Chain{ID: r.id}, err
		}
		if result.Truncated || r.owns(run) {
			result = run.Chain
		}
	}
	result.ID, result.Status = r.id, status
	if ending != nil {
		result.Error = cmp.Or(result.Error, ending.Error())
	}
	if result.Tasks == nil {
		result.Tasks = []api.Task{}
	}
	return result, ending
}

// Follow is [ChainRun.Result] that also shows each task as it ends. A later call goes on where this
// one stopped.
func (r *ChainRun) Follow(ctx context.Context, show func(TaskEnd)) (api.Chain, error) {
	result, err := pollUntil(ctx, r.Result, func() error {
		run, err := orZero(r.client.store.Run(ctx, store.RunKey{ID: r.id})) // It is absent until a worker opens it.
		if err == nil && r.owns(run) {
			r.showEnded(run.Chain, show)
		}
		return err
	})
	r.showEnded(result, show)
	return result, err
}

// showEnded shows the tasks that have ended since the last look. They come in order of priority, which is the order
// in which most chains run them.
func (r *ChainRun) showEnded(chain api.Chain, show func(TaskEnd)) {
	var ended []api.Task
	for i, task := range chain.Tasks {
		if task.Status.Ended() && !r.shown[i] {
			r.shown[i] = true
			ended = append(ended, task)
		}
	}
	slices.SortStableFunc(ended, func(a, b api.Task) int { return cmp.Compare(priority(b), priority(a)) })
	for _, task := range ended {
		show(TaskEnd{Task: task, Kept: task.Status == api.StatusCompleted && r.done[outcomeOf(task)]})
	}
}

func priority(task api.Task) int {
	if task.Priority != nil {
		return *task.Priority
	}
	return cmp.Or(task.Template, new(api.Template)).Priority
}
