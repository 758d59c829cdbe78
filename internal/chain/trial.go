package chain

import (
	"context"
	"math"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// A trial is a run of a batch with a limit. It stores all the rows, runs the first, and touches no result of the others.

// checkTrial refuses a trial that may keep no result, if rows that it does not run have some.
func (r *Runner) checkTrial(ctx context.Context, batch, earlier store.Run, fresh bool) error {
	var problem string
	switch {
	case batch.Limit == 0:
		return nil
	case fresh:
		problem = "a fresh trial would discard the result of row %d, which it does not run: drop --fresh, or pick another id"
	case !batch.Context.Equal(earlier.Context):
		problem = "row %d has a result that was for another context, and this trial does not run it: drop --limit, or pick another id"
	default:
		return nil
	}
	for row, err := range r.rowsBetween(ctx, batch.ID, batch.Limit+1, 0) {
		if err != nil {
			return err
		}
		if row.Chain.Status == api.StatusCompleted {
			return invalid("limit", problem, row.Row)
		}
	}
	return nil
}

// requeueTrial is [store.Rows.RequeueRows] for a trial's rows alone.
func (r *Runner) requeueTrial(ctx context.Context, batch store.Run) error {
	for row, err := range r.rowsBetween(ctx, batch.ID, 1, batch.Limit) {
		if err != nil {
			return err
		}
		if row.Chain.Status == api.StatusCompleted || row.Chain.Status == api.StatusPending {
			continue
		}
		_, err = r.Store.UpdateRun(ctx, row.RunKey, func(row *store.Run) error {
			if row.Chain.Status != api.StatusCompleted {
				requeue(row)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func requeue(row *store.Run) { row.Chain.Status, row.Owner = api.StatusPending, "" }

// tallyDue counts the rows that a batch is to run: a trial's, or else all. A trial's usage is that of its completed rows.
func (r *Runner) tallyDue(ctx context.Context, batch store.Run) (due api.Tally, _ error) {
	if batch.Limit == 0 {
		return r.Store.Tally(ctx, batch.ID)
	}
	for row, err := range r.rowsBetween(ctx, batch.ID, 1, batch.Limit) {
		if err != nil {
			return due, err
		}
		due.Rows++
		switch row.Chain.Status {
		case api.StatusCompleted:
			due.Completed++
			due.Usage.Merge(row.Chain.Usage)
		case api.StatusFailed:
			due.Failed++
		default:
		}
	}
	return due, nil
}

// estimate returns what so many rows would use if each were like the completed rows of a trial.
func estimate(trial api.Tally, rows int) api.Usage {
	if trial.Completed == 0 {
		return api.Usage{}
	}
	used, factor := trial.Usage, float64(rows)/float64(trial.Completed)
	scale := func(n int64) int64 { return int64(math.Round(float64(n) * factor)) }
	return api.Usage{
		Tokens:          api.Tokens{InputTokens: scale(used.InputTokens), OutputTokens: scale(used.OutputTokens)},
		Requests:        int(scale(int64(used.Requests))),
		Unreported:      int(scale(int64(used.Unreported))),
		EstimatedTokens: scale(used.EstimatedTokens),
		USD:             used.USD * factor,
	}
}
