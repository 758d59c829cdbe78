package workflows

import (
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/activities"
	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/store"
)

// chainActivities is nil, and serves only to name its methods.
var chainActivities *activities.Chain

// runChain is one run of a chain: it takes the snapshots, runs the tasks, and records the end.
func runChain(ctx workflow.Context, input converter.RawValue) (api.Chain, error) {
	var in api.ChainInput
	if err := decode(input, &in); err != nil {
		return api.Chain{}, invalidInput(err)
	}
	books, run, status := bookkeeping(ctx), new(tasks), api.StatusRunning
	if err := workflow.SetQueryHandler(ctx, api.QueryStatus, func() (api.ChainState, error) { return run.state(status), nil }); err != nil {
		return api.Chain{}, err
	}

	plan := chain.Plan{Ownership: ownership(ctx)}
	err := workflow.ExecuteLocalActivity(withLocal(ctx), chainActivities.OpenChain, in).Get(books, &plan)
	if err == nil {
		run = newTasks(plan.Ownership, plan.Steps, plan.Done)
		err = run.run(ctx)
	}

	var result api.Chain
	end := ending(plan.Ownership, err)
	end.Claim = in.Claim
	end, err = finish(books, chainActivities.CloseChain, end, err, &result)
	status = end.Status
	return result, outcome(end, err, result)
}

// ownership is the right that a workflow has to its run, if it opens it.
func ownership(ctx workflow.Context) chain.Ownership {
	execution := workflow.GetInfo(ctx).WorkflowExecution
	return chain.Ownership{RunKey: store.RunKey{ID: execution.ID}, Owner: execution.RunID}
}
