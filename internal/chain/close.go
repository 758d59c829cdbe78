package chain

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

// Ending is how a run, a row or a batch has ended. A row that its batch's budget has stopped ends as pending.
type Ending struct {
	Ownership Ownership  `json:"hold"`
	Status    api.Status `json:"status"`
	Error     string     `json:"error,omitempty"`
	// Claim lets a run that a scheduler picked be failed although it never opened.
	Claim string `json:"claim,omitempty"`
	// Regardless records the ending even if a finalizer fails.
	Regardless bool `json:"regardless,omitempty"`
}

// Close tells the finalizers how a run ended, and then records it. It returns the run, cut to fit
// Temporal's history if need be.
func (r *Runner) Close(ctx context.Context, end Ending) (api.Chain, error) {
	c, err := r.close(ctx, end)
	if err == nil {
		err = r.Sponsor.ChainEnded(ctx, api.Chain{ID: end.Ownership.ID, Status: end.Status, Error: end.Error})
	}
	return fit(c), err
}

func (r *Runner) close(ctx context.Context, end Ending) (api.Chain, error) {
	run, err := r.Store.Run(ctx, end.Ownership.RunKey)
	switch {
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return api.Chain{}, err
	case !end.applies(run) && run.Owner == end.Ownership.owner():
		return run.Chain, nil // An earlier attempt got this far.
	case !end.applies(run):
		return api.Chain{ID: end.Ownership.ID, Status: end.Status, Error: end.Error, Tasks: []api.Task{}}, nil
	}
	var batch store.Run
	if end.Ownership.Row > 0 {
		batch, err = r.loadBatch(ctx, end.Ownership)
		if err != nil {
			return api.Chain{}, err
		}
	}
	end.apply(&run, batch)
	if end.Status != api.StatusPending {
		err = r.finalize(ctx, func(ctx context.Context, f Finalizer) error { return f.FinalizeChain(ctx, whole(run, batch).Chain) })
	}
	if err != nil && !end.Regardless {
		return api.Chain{}, err
	}
	stored, err := r.Store.UpdateRun(ctx, end.Ownership.RunKey, func(run *store.Run) error {
		if !end.applies(*run) {
			return errUnchanged
		}
		end.apply(run, batch)
		return nil
	})
	if errors.Is(err, errUnchanged) {
		return run.Chain, nil
	}
	return stored.Chain, err
}

// applies reports whether the run is still the one that the ending is about.
func (end Ending) applies(run store.Run) bool {
	return end.Ownership.covers(run) || claimed(run, end.Claim)
}

func (end Ending) apply(run *store.Run, batch store.Run) {
	c := &run.Chain
	c.Status, c.Error = end.Status, end.Error
	run.Claim = ""
	if run.Row == 0 {
		c.ID = run.ID
	}
	for i := range c.Tasks {
		if task := &c.Tasks[i]; task.Status == api.StatusRunning {
			task.Status, task.Error = end.Status, end.Error
		}
	}
	if end.Status == api.StatusCompleted {
		c.Output = output(whole(*run, batch).Chain.Tasks)
	}
}

// output is the result of the task that runs last.
func output(tasks []api.Task) json.RawMessage {
	g, err := newGraph(tasks)
	if err != nil || len(tasks) == 0 {
		return nil
	}
	return tasks[g.order[len(tasks)-1]].Value()
}

// finalize calls each finalizer, even after one has failed.
func (r *Runner) finalize(ctx context.Context, call func(context.Context, Finalizer) error) error {
	var failures []error
	for _, f := range r.Finalizers {
		ctx, cancel := context.WithTimeout(ctx, pluginTimeout)
		failures = append(failures, recovering("a finalizer", func() error { return call(ctx, f) }))
		cancel()
	}
	if err := errors.Join(failures...); err != nil {
		return &job.DependencyError{Cause: err}
	}
	return nil
}

// fit gives up contexts, then the middles of results, and then all but the tasks' names and
// statuses, until the chain is small enough.
func fit(c api.Chain) api.Chain {
	for _, shorten := range []func(api.Task) api.Task{
		func(t api.Task) api.Task { t.Context = nil; return t },
		func(t api.Task) api.Task { t.Result = job.Clip(t.Result, job.PreviewBytes); return t },
		func(t api.Task) api.Task { return api.Task{ID: t.ID, TemplateName: t.TemplateName, Status: t.Status} },
	} {
		if job.Fits(c) {
			break
		}
		c.Truncated = true
		c.Description = job.Clip(c.Description, job.PreviewBytes)
		c.Tasks = slices.Clone(c.Tasks)
		if len(c.Output) > job.MaxResultBytes/2 {
			c.Output = nil
		}
		for i, task := range c.Tasks {
			c.Tasks[i] = shorten(task)
		}
	}
	return c
}
