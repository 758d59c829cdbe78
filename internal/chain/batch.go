package chain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// BatchPlan is what a workflow needs to know of a batch.
type BatchPlan struct {
	Ownership Ownership `json:"hold"`
	// Lanes is how many rows are to run at once.
	Lanes int `json:"lanes"`
}

// OpenBatch is [Runner.Open] for a batch. Only once it has accepted the input does it store the
// rows, and make each pending that has not completed, or that the input would not give again.
func (r *Runner) OpenBatch(ctx context.Context, own Ownership, in api.BatchInput) (BatchPlan, error) {
	earlier, err := r.Store.Run(ctx, own.RunKey)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return BatchPlan{}, err
	}
	in.Concurrency = cmp.Or(in.Concurrency, earlier.Concurrency, api.DefaultConcurrency)
	rows, err := r.receive(ctx, own.ID, &in)
	if err != nil {
		return BatchPlan{}, err
	}
	run, err := r.open(ctx, own, in, func(missing wanted, batch *store.Run) error {
		if err := checkColumns(batch, r.rowInputs(ctx, own.ID, rows), missing, in.Resume); err != nil {
			return err
		}
		if err := r.storeRows(ctx, own.ID, rows, in.Fresh, !earlier.CreatedAt.IsZero()); err != nil {
			return err
		}
		if !in.Resume && !earlier.CreatedAt.IsZero() {
			if err := r.reviewRows(ctx, own.ID, *batch, earlier); err != nil {
				return err
			}
		}
		if err := r.Store.RequeueRows(ctx, own.ID); err != nil {
			return err
		}
		tally, err := r.Store.Tally(ctx, own.ID)
		batch.Kept = tally.Completed
		return err
	})
	if err != nil {
		return BatchPlan{}, err
	}
	tally, err := r.Store.Tally(ctx, own.ID)
	return BatchPlan{Ownership: own, Lanes: min(run.Concurrency, tally.Rows-tally.Completed)}, err
}

// rowInputs gives the rows of the input or, if it has none, those in the store.
func (r *Runner) rowInputs(ctx context.Context, id string, rows given) iter.Seq2[store.RowInput, error] {
	return func(yield func(store.RowInput, error) bool) {
		for row, err := range rows.all {
			if !yield(row, err) {
				return
			}
		}
		for row, err := range r.rows(ctx, id) {
			if rows.count > 0 || !yield(store.RowInput{Vars: row.Vars, Unreadable: row.Unreadable}, err) {
				return
			}
		}
	}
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

// CloseBatch records how a batch ended, and deletes its upload. One whose lanes all came to their end
// has failed all the same, if a row did not complete.
func (r *Runner) CloseBatch(ctx context.Context, end Ending) (api.BatchResult, error) {
	if err := r.Store.DeleteRun(ctx, store.UploadID(end.Ownership.ID)); err != nil && !errors.Is(err, store.ErrNotFound) {
		return api.BatchResult{}, err
	}
	tally, err := r.Store.Tally(ctx, end.Ownership.ID)
	if err != nil {
		return api.BatchResult{}, err
	}
	if end.Status == api.StatusCompleted && tally.Completed < tally.Rows {
		end.Status, end.Error = api.StatusFailed, fmt.Sprintf("%d of %d rows did not complete", tally.Rows-tally.Completed, tally.Rows)
	}
	_, err = r.Store.UpdateRun(ctx, end.Ownership.RunKey, func(run *store.Run) error {
		if !end.applies(*run) {
			return errUnchanged
		}
		run.Chain.Status, run.Chain.Error, run.Chain.Usage = end.Status, end.Error, tally.Usage
		return nil
	})
	if errors.Is(err, errUnchanged) {
		err = nil
	}
	return api.BatchResult{ID: end.Ownership.ID, Status: end.Status, Error: end.Error, Tally: tally}, err
}
