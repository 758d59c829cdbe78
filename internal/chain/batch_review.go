package chain

import (
	"context"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// reviewRows holds what each row has done against the batch that is about to take the place of earlier. A
// completed row that would not give the same again becomes pending. No result is deleted until its row runs,
// so to undo a change to the chain costs only the rows that it reached.
func (r *Runner) reviewRows(ctx context.Context, id string, batch, earlier store.Run) error {
	for row, err := range r.rows(ctx, id) {
		if err != nil {
			return err
		}
		if !r.review(&row, batch, earlier) {
			continue
		}
		_, err = r.Store.UpdateRun(ctx, row.RunKey, func(row *store.Run) error {
			r.review(row, batch, earlier)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// review marks a row's results as stale or not, and reports whether that changed the row.
func (r *Runner) review(row *store.Run, batch, earlier store.Run) (changed bool) {
	if !row.Started() || len(row.Ledger) != len(row.Chain.Tasks) {
		return false
	}
	for j, old := range row.Chain.Tasks {
		// A row that does not say which settings it ran with had those of its batch.
		i := slices.IndexFunc(earlier.Chain.Tasks, func(task api.Task) bool { return task.Name() == old.Name() })
		if row.Ledger[j].Settings == "" && i >= 0 {
			row.Ledger[j].Settings = settingsDigest(earlier.Chain.Tasks[i])
		}
	}
	next := unstarted(*row, batch)
	kept := r.inherit(&next, *row, func(task api.Task, j int) bool { return row.Ledger[j].Settings == settingsDigest(task) })
	for j, old := range row.Chain.Tasks {
		stale := old.Status == api.StatusCompleted && !kept[j]
		changed = changed || stale != row.Ledger[j].Stale
		row.Ledger[j].Stale = stale
	}
	if row.Chain.Status == api.StatusCompleted && !sameOutcome(row.Chain, next.Chain) {
		reopen(row)
		return true
	}
	return changed
}

// sameOutcome reports whether next, with the results that it has kept, is all that a completed row was.
func sameOutcome(row, next api.Chain) bool {
	same := func(old, task api.Task) bool { return old.Name() == task.Name() && task.Status == api.StatusCompleted }
	return slices.EqualFunc(row.Tasks, next.Tasks, same) && digest(row.Output) == digest(output(next.Tasks))
}

// reopen makes a row pending. It leaves the row its ledger, so that tasks which a change does not reach are
// not run again.
func reopen(row *store.Run) { row.Chain.Status, row.Chain.Output = api.StatusPending, nil }

// settingsDigest stands for all that decides a task's result, beside its messages.
func settingsDigest(task api.Task) string {
	if task.Template == nil {
		return ""
	}
	return digest([]any{task.Template.Strategy, task.Template.Model, options(task.Template), task.ResultValidators})
}
