package chain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// BatchPlan is what a workflow needs to know of a batch.
type BatchPlan struct {
	Plan
	// Lanes is how many rows are to run at once.
	Lanes int `json:"lanes"`
}

// OpenBatch is [Runner.Open] for a batch. It makes each row that has not completed pending.
func (r *Runner) OpenBatch(ctx context.Context, hold Hold, in api.BatchInput) (BatchPlan, error) {
	earlier, err := r.Store.Run(ctx, hold.RunKey)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return BatchPlan{}, err
	}
	in.Concurrency = cmp.Or(in.Concurrency, earlier.Concurrency, api.DefaultConcurrency)
	run, err := r.open(ctx, hold, in, func(missing wanted, vars api.Vars) error {
		if err := r.addRows(ctx, hold.ID, in); err != nil {
			return err
		}
		if err := r.checkColumns(ctx, hold.ID, missing, vars); err != nil {
			return err
		}
		return r.Store.RequeueRows(ctx, hold.ID)
	})
	if err != nil {
		return BatchPlan{}, err
	}
	tally, err := r.Store.Tally(ctx, hold.ID)
	if err != nil {
		return BatchPlan{}, err
	}
	p, err := plan(hold, run)
	return BatchPlan{Plan: p, Lanes: min(run.Concurrency, tally.Rows-tally.Completed)}, err
}

// addRows stores the rows that came in the input. Those that are there already must be the same.
func (r *Runner) addRows(ctx context.Context, id string, in api.BatchInput) error {
	for row, err := range r.rows(ctx, id) {
		switch {
		case err != nil:
			return err
		case in.Fresh && row.Chain.Tasks != nil:
			return invalid("fresh", "rows of this batch have run: pick another id, or remove it with `dormouse chain rm`")
		case in.Rows == nil && !in.Fresh:
			return nil
		case in.Rows != nil && (row.Row > len(in.Rows) || !maps.Equal(row.Vars, in.Rows[row.Row-1])):
			return invalid("rows", "row %d is not what this id had before: pick another id, or leave rows out to go on with those", row.Row)
		}
	}
	if len(in.Rows) == 0 {
		return nil
	}
	rows := make([]store.Run, len(in.Rows))
	for i, vars := range in.Rows {
		rows[i] = store.Run{RunKey: store.RunKey{ID: id, Row: i + 1}, Vars: vars, Chain: api.Chain{Status: api.StatusPending}}
	}
	return r.Store.AddRows(ctx, rows)
}

// checkColumns refuses a batch in which no row has a variable. A row that lacks one fails alone.
func (r *Runner) checkColumns(ctx context.Context, id string, missing wanted, shared api.Vars) error {
	var given api.Vars
	for row, err := range r.rows(ctx, id) {
		if err != nil {
			return err
		}
		if len(given) <= len(shared) {
			given = over(shared, row.Vars)
		}
		maps.DeleteFunc(missing, func(name, _ string) bool { _, ok := variable(row.Vars, name); return ok })
		if len(missing) == 0 {
			return nil
		}
	}
	if given == nil {
		return invalid("rows", "the worker's store has none for this id: give rows, or give the client and the worker the same --store")
	}
	return missing.err(given)
}

func (r *Runner) rows(ctx context.Context, id string) iter.Seq2[store.Run, error] {
	return func(yield func(store.Run, error) bool) {
		for after := 0; ; {
			page, err := r.Store.Rows(ctx, id, after, 100)
			if err != nil {
				yield(store.Run{}, err)
			}
			if err != nil || len(page) == 0 {
				return
			}
			for _, row := range page {
				if !yield(row, nil) {
					return
				}
				after = row.Row
			}
		}
	}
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

// TakeRow gives a lane the next pending row, or the one that it has.
func (r *Runner) TakeRow(ctx context.Context, hold Hold) (Row, error) {
	batch, err := r.loadBatch(ctx, hold)
	if err != nil {
		return Row{}, err
	}
	row, err := r.Store.TakeRow(ctx, hold.ID, hold.owner())
	if errors.Is(err, store.ErrNotFound) {
		return Row{}, nil
	} else if err != nil {
		return Row{}, err
	}
	hold.Row = row.Row
	row, err = r.update(ctx, hold, func(row *store.Run) error {
		before := *row
		row.Chain, row.Ledger = api.Chain{Status: api.StatusRunning}, slices.Clone(batch.Ledger)
		for _, task := range batch.Chain.Tasks {
			row.Chain.Tasks = append(row.Chain.Tasks, api.Task{ID: task.ID, TemplateName: task.TemplateName, Status: api.StatusPending})
		}
		inherit(row, before, false)
		return nil
	})
	if err != nil {
		return Row{}, err
	}
	return Row{Number: row.Row, Done: completed(row.Chain.Tasks), Problem: cmp.Or(row.Unreadable, r.problem(whole(row, batch)))}, nil
}

// problem says why a row cannot run, or is "".
func (r *Runner) problem(row store.Run) string {
	g, err := newGraph(row.Chain.Tasks)
	if err != nil {
		return err.Error()
	}
	missing, err := wants(r.Contexts, g, row.Chain.Tasks, row.Vars)
	if err == nil && len(missing) > 0 {
		err = fmt.Errorf("missing variable: the row has no value for {%s}: add it, and run the batch again", slices.Sorted(maps.Keys(missing))[0])
	}
	if err != nil {
		return err.Error()
	}
	return ""
}

// CloseRow is [Runner.Close] for a row.
func (r *Runner) CloseRow(ctx context.Context, end Ending) error {
	_, err := r.close(ctx, end)
	return err
}

// CloseBatch records how a batch ended. One whose lanes all came to their end has failed all the
// same, if a row did not complete.
func (r *Runner) CloseBatch(ctx context.Context, end Ending) (api.BatchResult, error) {
	tally, err := r.Store.Tally(ctx, end.Hold.ID)
	if err != nil {
		return api.BatchResult{}, err
	}
	if end.Status == api.StatusCompleted && tally.Completed < tally.Rows {
		end.Status, end.Error = api.StatusFailed, fmt.Sprintf("%d of %d rows did not complete", tally.Rows-tally.Completed, tally.Rows)
	}
	_, err = r.Store.UpdateRun(ctx, end.Hold.RunKey, func(run *store.Run) error {
		if !end.applies(*run) {
			return errUnchanged
		}
		run.Chain.Status, run.Chain.Error, run.Chain.Usage = end.Status, end.Error, tally.Usage
		return nil
	})
	if errors.Is(err, errUnchanged) {
		err = nil
	}
	return api.BatchResult{ID: end.Hold.ID, Status: end.Status, Error: end.Error, Tally: tally}, err
}

// loadBatch returns the run that a row takes its snapshots from. It must not be changed.
func (r *Runner) loadBatch(ctx context.Context, hold Hold) (store.Run, error) {
	hold = hold.batch()
	if batch, ok := r.batches.Get(hold); ok {
		return batch, nil
	}
	batch, err := r.Store.Run(ctx, hold.RunKey)
	switch {
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return store.Run{}, err
	case !hold.covers(batch):
		return store.Run{}, ErrSuperseded
	}
	r.batches.Add(hold, batch)
	return batch, nil
}

// whole returns a row as a run of its own, with its batch's snapshots and variables. It returns
// any other run as it is.
func whole(row, batch store.Run) store.Run {
	if row.Row == 0 {
		return row
	}
	c := &row.Chain
	c.ID, c.Name, c.Description, c.Priority = fmt.Sprintf("%s/%d", row.ID, row.Row), batch.Chain.Name, batch.Chain.Description, batch.Chain.Priority
	c.Tasks = slices.Clone(c.Tasks)
	for i, outcome := range c.Tasks {
		c.Tasks[i] = withOutcome(batch.Chain.Tasks[i], outcome)
	}
	row.Vars = over(batch.Vars, row.Vars)
	return row
}

// over returns the variables of both, with top's where both have one.
func over(base, top api.Vars) api.Vars {
	both := make(api.Vars, len(base)+len(top))
	maps.Copy(both, base)
	maps.Copy(both, top)
	return both
}
