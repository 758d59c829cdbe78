package retention

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/staging"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/store"
)

// grace is how long a half-made thing is left alone, however short the retention, as its writer may still be at work.
const grace = 24 * time.Hour

// Policy says what to prune.
type Policy struct {
	// What was last changed more than OlderThan before Now may go.
	OlderThan time.Duration
	Now       time.Time
	// DryRun only reports.
	DryRun bool
}

// Report names what was deleted.
type Report struct {
	Sessions     []string `json:"sessions"`
	Runs         []string `json:"runs"`
	Trajectories []string `json:"react_runs"`
	// Leftovers are the names that had only an inbox or blobs.
	Leftovers []string `json:"leftovers"`
	// Workspaces are the ids of sessions that were gone already, and had folders on this host.
	Workspaces []string `json:"workspaces"`
	// Note says why workspaces were not looked at, if they were not.
	Note string `json:"note,omitempty"`
}

// A pruning is one call of Prune.
type pruning struct {
	Deleter
	Report
	collector store.Collector
	dryRun    bool
	// What ended before ended may go, and so may what was left half made before abandoned.
	ended, abandoned time.Time
	scheduled        map[string]bool
}

// Prune deletes the sessions and runs that have ended and that nothing waits for, and then what nothing
// refers to. It ends no workflow. Several hosts may prune at once. With an error, the report says how
// far it came.
func (d Deleter) Prune(ctx context.Context, policy Policy) (Report, error) {
	collector, err := d.collector()
	if err != nil {
		return Report{}, err
	}
	p := &pruning{
		Deleter: d, collector: collector, dryRun: policy.DryRun, scheduled: map[string]bool{},
		ended: policy.Now.Add(-policy.OlderThan), abandoned: policy.Now.Add(-max(policy.OlderThan, grace)),
		Report: Report{Sessions: []string{}, Runs: []string{}, Trajectories: []string{}, Leftovers: []string{}, Workspaces: []string{}},
	}
	for _, step := range []func(context.Context) error{p.CheckWorkers, p.readSchedules, p.sessions, p.runs, p.trajectories, p.leftovers, p.workspaces} {
		if err := step(ctx); err != nil {
			return p.Report, err
		}
	}
	if p.dryRun {
		return p.Report, nil
	}
	if err := p.withWorkbench(func(bench *kernel.Workbench) error { return bench.CollectPackages(p.abandoned) }); err != nil {
		return p.Report, fmt.Errorf("prune packages: %w", err)
	}
	return p.Report, collector.Tidy(ctx, policy.Now.Add(-grace))
}

func (d Deleter) collector() (store.Collector, error) {
	collector, ok := d.Store.(store.Collector)
	if !ok {
		return nil, fmt.Errorf("a %T cannot be pruned", d.Store)
	}
	return collector, nil
}

func (p *pruning) readSchedules(ctx context.Context) error {
	if p.Temporal == nil {
		return nil
	}
	schedules, err := p.starter().Schedules(ctx, "")
	for _, schedule := range schedules {
		p.scheduled[schedule.Session] = true
	}
	return err
}

// wanted reports whether a schedule, a parent or an open workflow has a use for the name.
func (p *pruning) wanted(ctx context.Context, name string) (bool, error) {
	if p.scheduled[name] {
		return true, nil
	}
	if followUp, err := p.Store.FollowUp(ctx, name); ignoreNotFound(err) != nil || err == nil && followUp.Stage != store.StageDone {
		return true, err
	}
	info, err := p.describe(ctx, name, "")
	return isOpen(info), err
}

// drop has the store delete a thing, unless that was written to since a time. If it did, the thing goes
// on a list of the report, and deleteRest deletes what it has left elsewhere. A dry run only lists it.
func (p *pruning) drop(ctx context.Context, list *[]string, name string, before time.Time,
	expire func(context.Context, string, time.Time) (bool, error), deleteRest func(context.Context, string) error,
) error {
	if p.dryRun {
		*list = append(*list, name)
		return nil
	}
	gone, err := expire(ctx, name, before)
	if gone {
		*list = append(*list, name)
	}
	if gone && deleteRest != nil {
		err = errors.Join(err, deleteRest(ctx, name))
	}
	if err != nil {
		return fmt.Errorf("prune %q: %w", name, err)
	}
	return nil
}

func (p *pruning) hasEnded(status api.Status, updated time.Time) bool {
	return (status == api.StatusCompleted || status == api.StatusFailed || status == api.StatusCancelled) && updated.Before(p.ended)
}

func (p *pruning) runs(ctx context.Context) error {
	runs, err := p.Store.Runs(ctx, "", 0)
	if err != nil {
		return err
	}
	for _, run := range runs {
		if p.hasEnded(run.Status, run.UpdatedAt) {
			if err := p.run(ctx, run.ID); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *pruning) run(ctx context.Context, id string) error {
	if owned, err := p.collector.OwnsRun(ctx, id); err != nil || !owned {
		return err
	}
	if wanted, err := p.wanted(ctx, id); err != nil || wanted {
		return err
	}
	return p.drop(ctx, &p.Runs, id, p.ended, p.collector.ExpireRun, p.DeleteRunHistories)
}

func (p *pruning) trajectories(ctx context.Context) error {
	for after := ""; ; {
		page, err := p.Store.Trajectories(ctx, after, 100)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, run := range page {
			after = run.ID
			if run.Status.Open() || !run.UpdatedAt.Before(p.ended) {
				continue
			}
			wanted, err := p.wanted(ctx, run.ID)
			if err == nil && !wanted {
				err = p.drop(ctx, &p.Trajectories, run.ID, p.ended, p.collector.ExpireTrajectory, p.DeleteRunHistories)
			}
			if err != nil {
				return err
			}
		}
	}
}

func (p *pruning) leftovers(ctx context.Context) error {
	names, err := p.collector.Unclaimed(ctx, p.abandoned)
	if err != nil {
		return err
	}
	for _, name := range names {
		used, err := p.inUse(ctx, name)
		if err == nil && !used {
			err = p.drop(ctx, &p.Leftovers, name, p.abandoned, p.collector.ExpireSession, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// inUse reports whether an inbox or blobs belong to anything. An upload is of use only until its batch has rows.
func (p *pruning) inUse(ctx context.Context, name string) (bool, error) {
	id, ofRun := strings.CutPrefix(name, store.RunBlobs(""))
	id, upload := strings.CutSuffix(id, staging.UploadID(""))
	if wanted, err := p.wanted(ctx, id); err != nil || wanted {
		return true, err
	}
	var err error
	if ofRun {
		var run store.Run
		run, err = p.Store.Run(ctx, store.RunKey{ID: id})
		if err == nil && upload {
			return !p.hasEnded(run.Chain.Status, run.UpdatedAt), nil
		}
	} else {
		_, err = p.Store.Session(ctx, name)
	}
	return !errors.Is(err, store.ErrNotFound), ignoreNotFound(err)
}

func (p *pruning) sessions(ctx context.Context) error {
	rows, err := p.Store.Sessions(ctx)
	if err != nil {
		return err
	}
	children := map[string][]store.Session{}
	for _, row := range rows {
		if row.Parent != "" {
			children[row.Parent] = append(children[row.Parent], row)
		}
	}
	// A descendant is charged to each session above it, and so keeps them all.
	var free func(store.Session, int) (bool, error)
	free = func(row store.Session, depth int) (bool, error) {
		if depth > len(rows) || !row.UpdatedAt.Before(p.cutoff(row)) { // Names that were used again can form a cycle.
			return false, nil
		}
		for _, child := range children[row.Name] {
			if ok, err := free(child, depth+1); !ok {
				return false, err
			}
		}
		return p.isIdle(ctx, row)
	}
	for _, row := range slices.Backward(rows) {
		ok, err := free(row, 0)
		if ok {
			err = p.session(ctx, row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pruning) cutoff(row store.Session) time.Time {
	if row.HalfForked() {
		return p.abandoned
	}
	return p.ended
}

// turnHasEnded takes a turn that is open in the store for terminated only if Temporal has its run, closed.
// One that it has never heard of may be asleep in another namespace or cluster that shares the store.
func (p *pruning) turnHasEnded(ctx context.Context, row store.Session) (bool, error) {
	if !row.Status.Open() || row.HalfForked() {
		return true, nil
	}
	info, err := p.describe(ctx, row.Name, row.Owner)
	return info != nil && !isOpen(info), err
}

// isIdle reports whether nothing is pending for a session.
func (p *pruning) isIdle(ctx context.Context, row store.Session) (bool, error) {
	if ended, err := p.turnHasEnded(ctx, row); !ended {
		return false, err
	}
	pending := store.FollowUpFilter{Session: row.Name, Stages: []store.Stage{store.StageFiled, store.StageStarted}, Limit: 1}
	if open, err := p.Store.FollowUps(ctx, pending); err != nil || len(open) > 0 {
		return false, err
	}
	if unread, err := p.Store.Deliver(ctx, row.Name, nil); err != nil || unread > 0 {
		return false, err
	}
	wanted, err := p.wanted(ctx, row.Name)
	return !wanted && err == nil, err
}

func (p *pruning) session(ctx context.Context, row store.Session) error {
	followUps, err := p.Store.FollowUps(ctx, store.FollowUpFilter{Session: row.Name})
	if err != nil {
		return err
	}
	return p.drop(ctx, &p.Sessions, row.Name, p.cutoff(row), p.collector.ExpireSession,
		func(ctx context.Context, name string) error { return p.deleteRemains(ctx, name, row.ID, followUps) })
}
