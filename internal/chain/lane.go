package chain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/budget"
	"github.com/dormouse/dormouse/store"
)

// PlanLane returns the tasks that each of a batch's rows has.
func (r *Runner) PlanLane(ctx context.Context, own Ownership) ([]Step, error) {
	batch, err := r.loadBatch(ctx, own)
	if err != nil {
		return nil, err
	}
	p, err := plan(own, batch)
	return p.Steps, err
}

// Row is a row as a workflow sees it.
type Row struct {
	// Number is 0 if no row is left.
	Number int `json:"row"`
	// Done has the positions of the tasks that were kept from before.
	Done []int `json:"done,omitempty"`
	// Problem is why the row cannot run.
	Problem string `json:"problem,omitempty"`
}

// TakeRow gives a lane the next pending row, or the row that the lane had taken before a crash. It gives none
// past a trial's limit, or once the budget is spent.
func (r *Runner) TakeRow(ctx context.Context, own Ownership) (Row, error) {
	batch, err := r.loadBatch(ctx, own)
	if err != nil {
		return Row{}, err
	}
	row, err := r.Store.TakeRow(ctx, own.ID, own.owner())
	if errors.Is(err, store.ErrNotFound) {
		return Row{}, nil
	} else if err != nil {
		return Row{}, err
	}
	own.Row = row.Row
	err = r.permitBatch(ctx, batch)
	if errors.As(err, new(*budget.SpentError)) || batch.Limit > 0 && row.Row > batch.Limit {
		return Row{}, r.putBack(ctx, own)
	} else if err != nil {
		return Row{}, err
	}
	row, err = r.update(ctx, own, func(row *store.Run) error {
		fresh := unstarted(*row, batch)
		r.inherit(&fresh, *row, func(_ api.Task, j int) bool { return !row.Ledger[j].Stale })
		row.Chain, row.Ledger = api.Chain{Status: api.StatusRunning}, fresh.Ledger
		for i, task := range fresh.Chain.Tasks {
			row.Chain.Tasks = append(row.Chain.Tasks, withOutcome(api.Task{ID: task.ID, TemplateName: task.TemplateName}, task))
			if task.Status != api.StatusCompleted {
				row.Ledger[i].Settings = settingsDigest(task)
			}
		}
		return nil
	})
	if err != nil {
		return Row{}, err
	}
	return Row{Number: row.Row, Done: finished(row), Problem: cmp.Or(row.Unreadable, r.problem(whole(row, batch), batch.Columns))}, nil
}

// putBack leaves a row that a lane has taken as it was before.
func (r *Runner) putBack(ctx context.Context, own Ownership) error {
	_, err := r.update(ctx, own, func(row *store.Run) error { requeue(row); return nil })
	return err
}

// unstarted returns a row as a whole run of which nothing is done.
func unstarted(row, batch store.Run) store.Run {
	fresh := store.Run{RunKey: row.RunKey, Vars: row.Vars, Ledger: make([]store.TaskLedger, len(batch.Ledger))}
	fresh.Chain.Tasks = slices.Repeat([]api.Task{{Status: api.StatusPending}}, len(batch.Ledger))
	return whole(fresh, batch)
}

// problem says why a row cannot run, or is "".
func (r *Runner) problem(row store.Run, columns []string) string {
	g, err := newGraph(row.Chain.Tasks)
	if err != nil {
		return err.Error()
	}
	missing, err := findMissing(r.Contexts, g, row.Chain.Tasks, row.Vars)
	if err != nil {
		return err.Error()
	}
	_, lacking := scope{vars: row.Vars}.values(columns)
	lacking = append(slices.Sorted(maps.Keys(missing)), lacking...)
	if len(lacking) > 0 {
		return fmt.Sprintf("missing variable: the row has no value for {%s}: add it, and run the batch again", lacking[0])
	}
	return ""
}

// CloseRow is [Runner.Close] for a row.
func (r *Runner) CloseRow(ctx context.Context, end Ending) error {
	_, err := r.close(ctx, end)
	return err
}

// loadBatch returns the run that a row takes its snapshots from. It is cached, so the caller must not change it.
func (r *Runner) loadBatch(ctx context.Context, own Ownership) (store.Run, error) {
	own = own.batch()
	if batch, ok := r.batches.Get(own); ok {
		return batch, nil
	}
	batch, err := r.Store.Run(ctx, own.RunKey)
	switch {
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return store.Run{}, err
	case !own.covers(batch):
		return store.Run{}, ErrSuperseded
	}
	batch.Vars, err = r.vars(ctx, batch)
	if err != nil {
		return store.Run{}, err
	}
	r.batches.Add(own, batch)
	return batch, nil
}

// whole returns a row as a run of its own, with its batch's snapshots and variables. It returns
// any other run as it is.
func whole(row, batch store.Run) store.Run {
	if row.Row == 0 {
		return row
	}
	c := &row.Chain
	c.ID = fmt.Sprintf("%s/%d", row.ID, row.Row)
	c.Name, c.Description, c.Priority = batch.Chain.Name, batch.Chain.Description, batch.Chain.Priority
	c.Tasks = slices.Clone(c.Tasks)
	for i, outcome := range c.Tasks {
		c.Tasks[i] = withOutcome(batch.Chain.Tasks[i], outcome)
	}
	row.Context = batch.Context
	row.Vars = mergeVars(batch.Vars, row.Vars)
	return row
}
