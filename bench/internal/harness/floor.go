package harness

import (
	"context"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

const floorQueue = "floor"

// Floor is the least that a step can cost on a rig's engine: two empty activities.
type Floor struct {
	temporal client.Client
	worker   worker.Worker
}

// StartFloor starts the floor's worker, in this process. Each step begins with a call of tick, which
// gets the workflow's id. The caller stops the floor.
func (r *Rig) StartFloor(tick func(id string)) (*Floor, error) {
	w := worker.New(r.Temporal, floorQueue, worker.Options{})
	w.RegisterWorkflow(floorWorkflow)
	w.RegisterActivity(&floorActivities{tick})
	return &Floor{r.Temporal, w}, w.Start()
}

// Run takes a workflow through its steps.
func (f *Floor) Run(ctx context.Context, id string, steps int) error {
	run, err := f.temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: id, TaskQueue: floorQueue}, floorWorkflow, steps)
	if err != nil {
		return err
	}
	return run.Get(ctx, nil)
}

// Stop ends the worker.
func (f *Floor) Stop() { f.worker.Stop() }

type floorActivities struct{ tick func(id string) }

func (a *floorActivities) First(ctx context.Context) error {
	a.tick(activity.GetInfo(ctx).WorkflowExecution.ID)
	return nil
}

func (a *floorActivities) Second(context.Context) error { return nil }

func floorWorkflow(ctx workflow.Context, left int) error {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: time.Minute})
	var a *floorActivities
	for ; left > 0; left-- {
		if workflow.GetInfo(ctx).GetContinueAsNewSuggested() {
			return workflow.NewContinueAsNewError(ctx, floorWorkflow, left)
		}
		for _, empty := range []any{a.First, a.Second} {
			if err := workflow.ExecuteActivity(ctx, empty).Get(ctx, nil); err != nil {
				return err
			}
		}
	}
	return nil
}
