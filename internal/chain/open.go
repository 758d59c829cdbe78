package chain

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/store"
)

// Plan is what a workflow needs to know of a run.
type Plan struct {
	Ownership Ownership `json:"hold"`
	Steps     []Step    `json:"steps"`
	// Done has the positions of the tasks that were kept from before.
	Done []int `json:"done,omitempty"`
}

// Open checks a whole chain, takes its snapshots, and stores it as the caller's. If the chain is
// refused, the store stays as it was.
func (r *Runner) Open(ctx context.Context, own Ownership, in api.ChainInput) (Plan, error) {
	run, err := r.open(ctx, own, api.BatchInput{ChainInput: in}, func(w missingVars, run *store.Run) error { return w.err(run.Vars) })
	if err != nil {
		return Plan{}, err
	}
	return plan(own, run)
}

func plan(own Ownership, run store.Run) (Plan, error) {
	g, err := newGraph(run.Chain.Tasks)
	return Plan{Ownership: own, Steps: g.steps(run.Chain.Tasks), Done: finished(run)}, err
}

// open opens a single run or, if in has a concurrency, a batch. Just before it writes, it calls ready with the
// variables that are missing, and ready may still refuse the run.
func (r *Runner) open(ctx context.Context, own Ownership, in api.BatchInput, ready func(missingVars, *store.Run) error) (store.Run, error) {
	earlier, err := r.Store.Run(ctx, own.RunKey)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return store.Run{}, err
	}
	if earlier.Owner == own.Owner {
		return earlier, nil
	}
	in.ChainInput, err = r.unpack(ctx, own.ID, in.ChainInput)
	if err != nil {
		return store.Run{}, err
	}
	if err := admit(earlier, in); err != nil {
		return store.Run{}, err
	}
	next, err := r.prepare(ctx, earlier, in, ready)
	if err != nil {
		return store.Run{}, err
	}
	next.RunKey, next.Chain.ID = own.RunKey, own.ID
	next.Owner, next.Claim = own.Owner, in.Claim
	vars := next.Vars
	if err := r.storeVars(ctx, &next); err != nil {
		return store.Run{}, err
	}

	// What is kept is decided only now, as a task of a terminated run may have ended meanwhile.
	return r.Store.UpdateRun(ctx, own.RunKey, func(run *store.Run) error {
		if run.Owner == own.Owner {
			return nil
		}
		if err := admit(*run, in); err != nil {
			return err
		}
		before := *run
		*run = next
		run.CreatedAt = before.CreatedAt
		run.Chain.Tasks, run.Ledger = slices.Clone(next.Chain.Tasks), slices.Clone(next.Ledger)
		switch {
		case in.Fresh || in.Concurrency > 0:
		case in.Resume:
			resume(run, before)
		default:
			run.Vars = vars // Tasks are compared by their messages, which need the variables that went into a blob.
			r.inherit(run, before, func(task api.Task, j int) bool {
				old := before.Chain.Tasks[j]
				return old.Template == nil || settingsDigest(old) == settingsDigest(task)
			})
			run.Vars = next.Vars
		}
		return nil
	})
}

// unpack fetches an input that was too large for Temporal's history.
func (r *Runner) unpack(ctx context.Context, id string, in api.ChainInput) (whole api.ChainInput, _ error) {
	if in.InputBlob == "" {
		return in, nil
	}
	data, err := r.Store.Blob(ctx, store.RunBlobs(id), in.InputBlob)
	if errors.Is(err, store.ErrNotFound) {
		return in, invalid("input_blob", "the worker's store has no such blob: give the client and the worker the same --store")
	} else if err != nil {
		return in, err
	}
	if err := json.Unmarshal(data, &whole); err != nil {
		return in, invalid("input_blob", "%v", err)
	}
	return whole, nil
}

// admit says whether the input may take the place of what the store has under its id.
func admit(run store.Run, in api.BatchInput) error {
	switch absent := run.CreatedAt.IsZero(); {
	case in.Claim != "" && !claimed(run, in.Claim):
		return ErrSuperseded
	case absent && in.Resume:
		return invalid("resume", "the worker's store has no run with this workflow's id: `dormouse chain ls` lists them")
	case absent:
	case run.Concurrency > 0 && in.Concurrency == 0:
		return invalid("id", "%.60q is a batch: go on with it by `dormouse chain resume`, or pick another id", run.ID)
	case run.Concurrency == 0 && in.Concurrency > 0:
		return invalid("id", "%.60q is a single run, not a batch: pick another id", run.ID)
	case in.Resume && run.Unreadable != "":
		return invalid("chain", "%s", run.Unreadable)
	case in.Resume && !in.Fresh && in.Context != "" && !in.Context.Equal(run.Context):
		return invalid("context", "the run has another, and to resume it would keep results that were for that: leave it out, or run the chain again")
	}
	return nil
}

// claimed reports whether a scheduler's claim stands, and no workflow has used it.
func claimed(run store.Run, claim string) bool {
	return claim != "" && run.Claim == claim && run.Owner == "" && run.Chain.Status == api.StatusRunning
}

// prepare makes the run that an input asks for, as if none of it had run under this id.
func (r *Runner) prepare(ctx context.Context, earlier store.Run, in api.BatchInput, ready func(missingVars, *store.Run) error) (store.Run, error) {
	run := store.Run{Vars: in.Vars, Context: in.Context, Concurrency: in.Concurrency}
	snapshotted := in.Resume && !in.Fresh && len(earlier.Ledger) == len(earlier.Chain.Tasks)
	model := in.Model
	if in.Resume {
		had, err := r.vars(ctx, earlier)
		if err != nil {
			return run, err
		}
		run.Vars = mergeVars(had, in.Vars)
		run.Context = cmp.Or(in.Context, earlier.Context)
		model = cmp.Or(model, earlier.Model)
	}

	c, err := r.source(ctx, earlier, in.ChainInput)
	if err != nil {
		return run, err
	}
	if err := cmp.Or(c.Validate(), run.Vars.Validate()); err != nil {
		return run, invalid("chain", "%v", err)
	}
	run.Chain = restart(c, in.Fresh || in.Concurrency > 0) // A result in a batch's chain would stand for every row.
	if err := r.loadClasses(ctx, run.Chain.Tasks); err != nil {
		return run, err
	}
	if !snapshotted {
		if err := r.snapshot(textfile.WithEncoding(ctx, textfile.Encoding(in.Encoding)), &run.Chain); err != nil {
			return run, err
		}
	}
	g, err := check(run.Chain)
	if err != nil {
		return run, err
	}
	missing, err := findMissing(r.Contexts, g, run.Chain.Tasks, run.Vars)
	if err := cmp.Or(err, r.assignModels(run.Chain.Tasks, model)); err != nil {
		return run, err
	}
	if err := r.checkTools(ctx, run); err != nil {
		return run, err
	}
	run.Ledger = make([]store.TaskLedger, len(run.Chain.Tasks))
	err = ready(missing, &run)
	return run, err
}

// source finds the chain that an input means.
func (r *Runner) source(ctx context.Context, earlier store.Run, in api.ChainInput) (api.Chain, error) {
	switch {
	case in.Resume:
		return earlier.Chain, nil
	case in.Chain != nil:
		return *in.Chain, nil
	}
	c, err := lookUp(ctx, "the repository", r.Repository.Chain, in.Name)
	if !errors.Is(err, store.ErrNotFound) {
		return c, err
	}
	// A program that shares the store may save no chains but its runs, so a run's id names its chain too.
	run, err := r.Store.Run(ctx, store.RunKey{ID: in.Name})
	switch {
	case errors.Is(err, store.ErrNotFound):
		return c, invalid("name", "there is no chain %.60q: add it with `dormouse chain add`, or give it whole under chain", in.Name)
	case err == nil && run.Unreadable != "":
		return c, invalid("name", "%s", run.Unreadable)
	}
	return restart(run.Chain, true), err
}

// restart returns c as running. Tasks that have completed stay so, unless all is set.
func restart(c api.Chain, all bool) api.Chain {
	c = api.Chain{Name: c.Name, Description: c.Description, Priority: c.Priority, Status: api.StatusRunning, Tasks: slices.Clone(c.Tasks)}
	for i, task := range c.Tasks {
		if all || task.Status != api.StatusCompleted {
			c.Tasks[i] = withOutcome(task, api.Task{Status: api.StatusPending})
		}
	}
	sum(&c)
	return c
}

// withOutcome returns task's definition with the status, result and cost of another task.
func withOutcome(task, other api.Task) api.Task {
	task.Status, task.Context, task.Result, task.Error = other.Status, other.Context, other.Result, other.Error
	task.Usage, task.LatencyMS, task.Unseen = other.Usage, other.LatencyMS, other.Unseen
	return task
}
