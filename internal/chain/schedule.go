package chain

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/store"
)

// Launcher starts workflows on a Temporal server, for a scheduler.
type Launcher interface {
	// Name tells this namespace and task queue from any other that shares the store.
	Name() string
	// Open reports whether a workflow with this id is open.
	Open(ctx context.Context, id string) (bool, error)
	// Launch starts a claimed run's workflow, unless it is open. For an id that no workflow can
	// have, the error is a [*job.InputError].
	Launch(ctx context.Context, id, claim string) error
	// Check returns an error if Temporal is down.
	Check(ctx context.Context) error
	// Warn logs why a run was skipped.
	Warn(ctx context.Context, id string, err error)
}

// Dispatched is what [Runner.Dispatch] returns.
type Dispatched struct {
	// Started has the ids of the runs that it started.
	Started []string `json:"started,omitempty"`
	Running int      `json:"running"`
	Pending int      `json:"pending"`
}

// Dispatch starts pending runs, the highest priority first, as far as the limits allow. A run that
// waits for one strategy holds back none that needs only others, and one that cannot be started holds
// back none at all.
func (r *Runner) Dispatch(ctx context.Context, launcher Launcher, in api.SchedulerInput) (result Dispatched, _ error) {
	d := r.newDispatch(ctx, launcher, in)
	running, err := r.Store.Runs(ctx, api.StatusRunning, 0)
	if err != nil {
		return result, err
	}
	for _, run := range running {
		if err := d.skip(ctx, run.ID, d.review(ctx, run)); err != nil {
			return result, err
		}
	}
	pending, err := r.Store.Runs(ctx, api.StatusPending, 0)
	if err != nil {
		return result, err
	}
	for _, run := range pending {
		if d.running >= d.limits.MaxRunning {
			break
		}
		started, err := d.start(ctx, run)
		if started && err == nil {
			result.Started = append(result.Started, run.ID)
		}
		if err := d.skip(ctx, run.ID, err); err != nil {
			return result, err
		}
	}
	result.Running, result.Pending = d.running, len(pending)-len(result.Started)
	return result, nil
}

// dispatch is the state of one call of [Runner.Dispatch].
type dispatch struct {
	*Runner
	launcher  Launcher
	limits    api.SchedulerInput
	templates func(string) (api.Template, error)

	running     int
	perStrategy map[string]int
}

func (r *Runner) newDispatch(ctx context.Context, launcher Launcher, in api.SchedulerInput) *dispatch {
	limits := api.SchedulerInput{MaxRunning: cmp.Or(in.MaxRunning, r.Limits.MaxRunning, defaults.MaxRunning), PerStrategy: map[string]int{}}
	for _, layer := range []map[string]int{r.Limits.PerStrategy, in.PerStrategy} {
		for _, strategy := range slices.Sorted(maps.Keys(layer)) {
			limits.PerStrategy[r.providerName(strategy)] = layer[strategy]
		}
	}
	return &dispatch{Runner: r, launcher: launcher, limits: limits, templates: r.templates(ctx), perStrategy: map[string]int{}}
}

// skip logs what went wrong with one run, which the next dispatch tries again. It returns the
// error only if the store or Temporal is down, as no other run would then fare better.
func (d *dispatch) skip(ctx context.Context, id string, cause error) error {
	if cause == nil {
		return nil
	}
	if _, err := d.Store.Runs(ctx, api.StatusRunning, 1); err != nil || d.launcher.Check(ctx) != nil {
		return cause
	}
	d.launcher.Warn(ctx, id, cause)
	return nil
}

// review counts a run that was scheduled through this launcher. It starts one whose scheduler died just
// after claiming it, and ends one whose workflow was terminated.
func (d *dispatch) review(ctx context.Context, run store.RunSummary) error {
	if !strings.HasPrefix(run.Claim, d.launcher.Name()+"/") {
		return nil
	}
	open, err := d.launcher.Open(ctx, run.ID)
	switch {
	case open, err != nil && run.Owner != "": // One that has opened is likely to be running still.
		d.count(run)
		return err
	case err != nil:
		return err
	case run.Owner == "":
		return d.launch(ctx, run)
	}
	own := Ownership{RunKey: store.RunKey{ID: run.ID}, Owner: run.Owner}
	_, err = d.close(ctx, Ending{Ownership: own, Status: api.StatusCancelled, Error: "its workflow was terminated", Regardless: true})
	return err
}

// start claims a run and launches it, if there is room for it and nobody else has been quicker.
func (d *dispatch) start(ctx context.Context, run store.RunSummary) (bool, error) {
	for _, strategy := range d.strategiesOf(run) {
		if limit, limited := d.limits.PerStrategy[strategy]; limited && d.perStrategy[strategy] >= limit {
			return false, nil
		}
	}
	if open, err := d.launcher.Open(ctx, run.ID); open || err != nil {
		return false, err
	}
	run.Claim = d.launcher.Name() + "/" + rand.Text()
	_, err := d.Store.UpdateRun(ctx, store.RunKey{ID: run.ID}, func(stored *store.Run) error {
		if stored.Chain.Status != api.StatusPending {
			return errUnchanged
		}
		stored.Chain.Status = api.StatusRunning
		stored.Owner, stored.Claim = "", run.Claim
		return nil
	})
	switch {
	case errors.Is(err, errUnchanged):
		return false, nil
	case err != nil:
		return false, err
	}
	return true, d.launch(ctx, run)
}

func (d *dispatch) launch(ctx context.Context, run store.RunSummary) error {
	err := d.launcher.Launch(ctx, run.ID, run.Claim)
	if err == nil {
		d.count(run)
	}
	if !errors.As(err, new(*job.InputError)) {
		return err
	}
	own := Ownership{RunKey: store.RunKey{ID: run.ID}, Owner: run.Claim}
	_, err = d.close(ctx, Ending{Ownership: own, Claim: run.Claim, Status: api.StatusFailed, Error: err.Error(), Regardless: true})
	return err
}

func (d *dispatch) count(run store.RunSummary) {
	d.running++
	for _, strategy := range d.strategiesOf(run) {
		d.perStrategy[strategy]++
	}
}

// strategiesOf returns the providers that a run has yet to use.
func (d *dispatch) strategiesOf(run store.RunSummary) []string {
	if len(d.limits.PerStrategy) == 0 {
		return nil
	}
	strategies := slices.Clone(run.Strategies)
	for _, name := range run.Templates {
		if template, err := d.templates(name); err == nil { // If not, the run will fail, and say why.
			strategies = append(strategies, template.Provider())
		}
	}
	own, _, _ := strings.Cut(d.Model, "/")
	for i, strategy := range strategies {
		strategies[i] = d.providerName(cmp.Or(strategy, own))
	}
	slices.Sort(strategies)
	return slices.Compact(strategies)
}

// Backlog says whether a scheduler has work.
type Backlog struct {
	// Pending means that a run waits to be started, and Claimed that one is under way.
	Pending, Claimed bool
	// State changes when a dispatch is likely to find something new to start.
	State string
}

// Backlog reads the scheduler's work from the store, and changes nothing.
func (r *Runner) Backlog(ctx context.Context) (Backlog, error) {
	pending, err := r.Store.Runs(ctx, api.StatusPending, 100)
	if err != nil {
		return Backlog{}, err
	}
	running, err := r.Store.Runs(ctx, api.StatusRunning, 0)
	b := Backlog{Pending: len(pending) > 0, Claimed: slices.ContainsFunc(running, func(run store.RunSummary) bool { return run.Claim != "" })}
	if b.Pending {
		var state []any
		for _, run := range slices.Concat(pending, running) {
			state = append(state, run.ID, run.Status, run.Strategies)
		}
		b.State = digest(state)
	}
	return b, err
}
