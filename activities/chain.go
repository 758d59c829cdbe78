package activities

import (
	"context"

	"go.temporal.io/sdk/activity"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/store"
)

// Chain holds the activities of chains, batches and schedulers. Each may be retried any number of
// times, and all but RunTask are local.
type Chain struct{ runner func() *chain.Runner }

// NewChain returns the activities that do a runner's work. Each asks for the latest runner as it begins.
func NewChain(latest func() *chain.Runner) *Chain { return &Chain{latest} }

// OpenChain checks a chain, and takes its snapshots.
func (c *Chain) OpenChain(ctx context.Context, in api.ChainInput) (chain.Plan, error) {
	if err := checkOpen(ctx, chain.ErrSuperseded); err != nil {
		return chain.Plan{}, err
	}
	plan, err := c.runner().Open(ctx, ownershipOf(ctx), in)
	return plan, failure(ctx, err)
}

// RunTask gets one task's result.
func (c *Chain) RunTask(ctx context.Context, in chain.TaskInput) (chain.TaskResult, error) {
	return long(ctx, c.runner().RunTask, in)
}

// CloseChain records how a run ended.
func (c *Chain) CloseChain(ctx context.Context, in chain.Ending) (api.Chain, error) {
	return local(ctx, c.runner().Close, in)
}

// OpenBatch checks a batch's chain, and queues its rows.
func (c *Chain) OpenBatch(ctx context.Context, in api.BatchInput) (chain.BatchPlan, error) {
	if err := checkOpen(ctx, chain.ErrSuperseded); err != nil {
		return chain.BatchPlan{}, err
	}
	plan, err := c.runner().OpenBatch(ctx, ownershipOf(ctx), in)
	return plan, failure(ctx, err)
}

// PlanLane gives a lane the tasks of each row.
func (c *Chain) PlanLane(ctx context.Context, in chain.Ownership) ([]chain.Step, error) {
	return local(ctx, c.runner().PlanLane, in)
}

// TakeRow gives a lane its next row.
func (c *Chain) TakeRow(ctx context.Context, in chain.Ownership) (chain.Row, error) {
	return local(ctx, c.runner().TakeRow, in)
}

// CloseRow records how a row ended.
func (c *Chain) CloseRow(ctx context.Context, in chain.Ending) error {
	return failure(ctx, c.runner().CloseRow(ctx, in))
}

// CloseBatch records how a batch ended.
func (c *Chain) CloseBatch(ctx context.Context, in chain.Ending) (api.BatchResult, error) {
	return local(ctx, c.runner().CloseBatch, in)
}

// Dispatch starts as many pending runs as the limits allow.
func (c *Chain) Dispatch(ctx context.Context, in api.SchedulerInput) (chain.Dispatched, error) {
	launcher, err := newLauncher(ctx)
	if err != nil {
		return chain.Dispatched{}, err
	}
	result, err := c.runner().Dispatch(ctx, launcher, in)
	return result, failure(ctx, err)
}

func ownershipOf(ctx context.Context) chain.Ownership {
	execution := activity.GetInfo(ctx).WorkflowExecution
	return chain.Ownership{RunKey: store.RunKey{ID: execution.ID}, Owner: execution.RunID}
}
