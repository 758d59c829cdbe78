package workflows

import (
	"cmp"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/react"
)

// runReAct has a model think and act in turn, until it answers or its steps are spent.
func runReAct(ctx workflow.Context, input converter.RawValue) (api.ReActResult, error) {
	var in api.ReActInput
	if err := decode(input, &in); err != nil {
		return api.ReActResult{}, invalidInput(err)
	}
	run := ownership(ctx)
	disconnected, own := disconnect(ctx), react.Ownership{ID: run.ID, Owner: run.Owner}
	cause := runLocal(ctx, &own, reactActivities.OpenReAct, in)
	if cause == nil {
		cause = thinkAndAct(ctx, own, cmp.Or(in.MaxSteps, defaults.ReActSteps))
	}

	var result api.ReActResult
	end := ending(run, cause)
	closing := react.Ending{Ownership: own, Status: end.Status, Error: end.Error}
	if err := runLocal(disconnected, &result, reactActivities.CloseReAct, closing); err != nil {
		return result, err
	}
	return result, closingError(end.Status, end.Error, cause, result)
}

func thinkAndAct(ctx workflow.Context, own react.Ownership, steps int) error {
	for n := 1; n <= steps; n++ {
		step := react.StepInput{Ownership: own, Step: n}
		doing := func(what string) workflow.Context { return withActivity(ctx, stepSummary(n, what), 0) }
		var thought react.Thought
		if err := workflow.ExecuteActivity(doing("ask the model"), reactActivities.Think, step).Get(ctx, &thought); err != nil || thought.Action == "" {
			return err
		}
		step.Action = thought.Action
		if err := workflow.ExecuteActivity(doing(step.Action), reactActivities.Act, step).Get(ctx, nil); err != nil {
			return err
		}
	}
	return nil
}
