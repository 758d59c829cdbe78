package workflows

import (
	"fmt"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/temporal/wire"
)

// maxModelFailures is how many rows in a row a lane lets fail for want of a model. Then the batch
// stops, and does not fail thousands more for one wrong key.
const maxModelFailures = 3

// runBatch runs a chain once for each row. Rows are in the store, and lanes take them from there,
// so this workflow's history is the same for ten rows and for a million.
func runBatch(ctx workflow.Context, input converter.RawValue) (api.BatchResult, error) {
	var in api.BatchInput
	if err := decode(input, &in); err != nil {
		return api.BatchResult{}, invalidInput(err)
	}
	plan := chain.BatchPlan{Ownership: ownership(ctx)}
	err := runLocal(ctx, &plan, chainActivities.OpenBatch, in)
	if err == nil {
		err = runLanes(ctx, plan)
	}

	var result api.BatchResult
	end, err := recordEnding(disconnect(ctx), chainActivities.CloseBatch, ending(plan.Ownership, err), err, &result)
	if err == nil && result.Status == api.StatusFailed {
		kind := api.ErrorRows
		if result.BudgetSpent {
			kind = api.ErrorBudget
		}
		err = temporal.NewApplicationError(result.Error, kind)
		end = ending(plan.Ownership, err)
	}
	return result, closingError(end.Status, end.Error, err, result)
}

// runLanes waits for every lane, and returns the first error.
func runLanes(ctx workflow.Context, plan chain.BatchPlan) (failure error) {
	var lanes []workflow.Future
	for n := range plan.Lanes {
		in := lane{Ownership: plan.Ownership}
		in.Ownership.Lane = n + 1
		options := workflow.ChildWorkflowOptions{
			WorkflowID:          fmt.Sprintf("%s%d/%s", plan.Ownership.ID+wire.LaneInfix, in.Ownership.Lane, workflow.GetInfo(ctx).OriginalRunID),
			WaitForCancellation: true,
		}
		lanes = append(lanes, workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, options), wire.WorkflowLane, in))
	}
	for _, done := range lanes {
		if err := done.Get(ctx, nil); failure == nil {
			failure = err
		}
	}
	return failure
}

// lane is a share of a batch's concurrency.
type lane struct {
	Ownership chain.Ownership `json:"hold"`
	// Answered means that a model has answered the lane.
	Answered bool `json:"answered,omitempty"`
	// Failures counts the rows in a row that no model has served.
	Failures int `json:"strikes,omitempty"`

	steps []chain.Step
}

// runLane runs one row after another until none is left. It continues as new between two rows, and
// so keeps no other lane waiting.
func runLane(ctx workflow.Context, l lane) error {
	disconnected := disconnect(ctx)
	if err := runLocal(disconnected, &l.steps, chainActivities.PlanLane, l.Ownership); err != nil {
		return err
	}
	for ctx.Err() == nil {
		var row chain.Row
		if err := runLocal(disconnected, &row, chainActivities.TakeRow, l.Ownership); err != nil || row.Number == 0 {
			return err
		}
		if err := l.runRow(ctx, disconnected, row); err != nil {
			return err
		}
		if ctx.Err() == nil && historyLong(ctx) {
			return workflow.NewContinueAsNewError(ctx, wire.WorkflowLane, l)
		}
	}
	return ctx.Err()
}

// runRow returns an error only if the lane is to stop. A row's own goes to the store.
func (l *lane) runRow(ctx, disconnected workflow.Context, row chain.Row) (err error) {
	own := l.Ownership
	own.Row = row.Number
	run := newTasks(own, l.steps, row.Done)
	run.answered = l.Answered
	if row.Problem != "" {
		err = temporal.NewApplicationError(row.Problem, api.ErrorInvalidInput)
	} else {
		err = run.run(ctx)
	}
	end := ending(own, err)
	if errorType(err) == api.ErrorBudget { // The row waits for a higher budget, and the lane is given no other.
		end = chain.Ending{Ownership: own, Status: api.StatusPending}
	}
	end, _ = recordEnding(disconnected, chainActivities.CloseRow, end, err, nil)

	l.Answered = run.answered
	if run.unavailable {
		l.Failures++
	} else {
		l.Failures = 0
	}
	if l.Failures == maxModelFailures {
		return temporal.NewNonRetryableApplicationError("the batch stopped, as the model serves no row: "+end.Error, api.ErrorModel, nil)
	}
	return nil
}
