package chain

import (
	"context"
	"errors"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/budget"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// A batch with a budget keeps a running total in its own record. The rows' tally would not do: it takes longer the more
// rows there are, and it forgets the cost of a result that has been replaced.

// openBudget gives a batch its budget, and what has been spent under its id.
func (r *Runner) openBudget(ctx context.Context, batch *store.Run, earlier store.Run, in api.BatchInput) error {
	for _, task := range batch.Chain.Tasks {
		if err := r.Meter.CheckPrice(in.Budget, modelOf(task)); err != nil {
			return err
		}
	}
	batch.Budget = in.Budget
	if in.Fresh {
		return nil
	}
	tally, err := r.Store.Tally(ctx, batch.ID)
	batch.Spent = earlier.Spent
	if tally.Usage.Requests > batch.Spent.Requests { // Rows have run with no budget.
		batch.Spent = tally.Usage
	}
	return err
}

// permitBatch returns a [*budget.SpentError] if a batch, which may be a cached copy, has spent its budget by now.
func (r *Runner) permitBatch(ctx context.Context, batch store.Run) error {
	if batch.Budget == (api.Budget{}) {
		return nil
	}
	batch, err := r.Store.Run(ctx, batch.RunKey)
	if errors.Is(err, store.ErrNotFound) {
		return ErrSuperseded
	} else if err != nil {
		return err
	}
	return budget.PermitBatch(batch)
}

// permit refuses a request that a budget has no room for. Estimate means that the request must be counted even if the
// provider reports no usage.
//
// Under a batch's budget the request is first noted in the ledger. So if the worker dies before its end, the next attempt
// counts its prompt, and no series of crashes spends without bound.
func (a *attempt) permit(ctx context.Context, request llm.Request) (estimate bool, _ error) {
	if a.batch.Budget == (api.Budget{}) {
		bounded, err := a.Sponsor.PermitChain(ctx, a.in.Ownership.ID, a.model())
		return bounded || a.batch.Limit > 0, err
	}
	if lost := a.ledger().Asking; lost.Requests > 0 {
		if err := a.charge(ctx, lost); err != nil {
			return false, err
		}
		if err := a.recordCost(ctx, lost, ""); err != nil {
			return false, err
		}
	}
	if err := a.permitBatch(ctx, a.batch); err != nil {
		return false, err
	}
	var prompt store.RequestUsage
	a.Meter.Count(&prompt, a.model(), request, llm.Response{}, true)
	return true, a.record(ctx, func(_ *api.Task, ledger *store.TaskLedger) error {
		ledger.Asking = prompt.Sum()
		return nil
	})
}

// charge adds a request to its batch's total, if that has a budget. It comes before the row's own record, so that a crash
// between the two counts too much and never too little.
func (a *attempt) charge(ctx context.Context, cost api.Usage) error {
	if a.batch.Budget == (api.Budget{}) {
		return nil
	}
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	_, err := a.Store.UpdateRun(ctx, a.batch.RunKey, func(batch *store.Run) error {
		if batch.CreatedAt.IsZero() {
			return ErrSuperseded
		}
		batch.Spent.Merge(cost)
		return nil
	})
	return err
}
