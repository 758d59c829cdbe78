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
// gets the workflow's id and says whether to go on. The caller stops the floor.
func (r *Rig) StartFloor(tick func(id string) bool) (*Floor, error) {
	w := worker.New(r.Temporal, floorQueue, worker.Options{})
	w.RegisterWorkflow(floorWorkflow)
	w.RegisterActivity(&floorActivities{tick})
	return &Floor{r.Temporal, w}, w.Start()
}

// Run takes a workflow through its steps.
func (f *Floor) Run(ctx context.Context, id string) error {
	run, err := f.temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: id, TaskQueue: floorQueue}, floorWorkflow)
	if err != nil {
		return err
	}
	return run.Get(ctx, nil)
}

// Stop ends the worker.
func (f *Floor) Stop() { f.worker.Stop() }

type floorActivities struct{ tick func(id string) bool }

func (a *floorActivities) First(ctx context.Context) (bool, error) {
	return a.tick(activity.GetInfo(ctx).WorkflowExecution.ID), nil
}

func (a *floorActivities) Second(context.Context) error { return nil }

func floorWorkflow(ctx workflow.Context) error {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: 10 * time.Minute})
	var a *floorActivities
	for !workflow.GetInfo(ctx).GetContinueAsNewSuggested() {
		var more bool
		if err := workflow.ExecuteActivity(ctx, a.First).Get(ctx, &more); err != nil || !more {
			return err
		}
		if err := workflow.ExecuteActivity(ctx, a.Second).Get(ctx, nil); err != nil {
			return err
		}
	}
	return workflow.NewContinueAsNewError(ctx, floorWorkflow)
}
