package workflows

import (
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/activities"
	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain"
)

// maxBranches is how many of a run's tasks may be under way. They all write to one record, and each
// takes one of a worker's activity slots.
const maxBranches = 32

// tasks are those of one run, or of one row.
type tasks struct {
	own   chain.Ownership
	steps []chain.Step
	// statuses is by a task's position in the chain.
	statuses []api.Status
	// answered means that a model has answered this workflow.
	answered bool
	// unavailable means that the failure was none of this run's making.
	unavailable bool
}

func newTasks(own chain.Ownership, steps []chain.Step, done []int) *tasks {
	t := &tasks{own: own, steps: steps, statuses: slices.Repeat([]api.Status{api.StatusPending}, len(steps))}
	for _, i := range done {
		t.statuses[i] = api.StatusCompleted
	}
	return t
}

// run starts each task as soon as all that it waits for have completed. After a failure it starts
// no more, but lets those under way end, since they are paid for.
func (t *tasks) run(ctx workflow.Context) (failure error) {
	selector, branches := workflow.NewSelector(ctx), 0
	for {
		for _, step := range t.steps {
			if failure != nil || ctx.Err() != nil || branches == maxBranches || !t.ready(step) {
				continue
			}
			branches++
			selector.AddFuture(t.start(ctx, step), func(call workflow.Future) {
				if err := t.collect(step, call.Get(ctx, nil)); failure == nil {
					failure = err
				}
			})
		}
		if branches == 0 {
			break
		}
		selector.Select(ctx)
		branches--
	}
	if ctx.Err() != nil && slices.ContainsFunc(t.statuses, func(s api.Status) bool { return s != api.StatusCompleted }) {
		return ctx.Err()
	}
	return failure
}

func (t *tasks) ready(step chain.Step) bool {
	return t.statuses[step.Task] == api.StatusPending &&
		!slices.ContainsFunc(step.After, func(i int) bool { return t.statuses[i] != api.StatusCompleted })
}

func (t *tasks) start(ctx workflow.Context, step chain.Step) workflow.Future {
	t.statuses[step.Task] = api.StatusRunning
	summary := step.Name
	if t.own.Row > 0 {
		summary = fmt.Sprintf("row %d: %s", t.own.Row, step.Name)
	}
	in := chain.TaskInput{Name: step.Name, Task: step.Task, Ownership: t.own, FirstContact: !t.answered}
	return workflow.ExecuteActivity(withActivity(ctx, oneLine(summary), attemptTimeout), chainActivities.RunTask, in)
}

// collect notes how a task ended, and returns its error under its name.
func (t *tasks) collect(step chain.Step, err error) error {
	t.statuses[step.Task] = ending(t.own, err).Status
	if err == nil {
		t.answered = true
		return nil
	}
	cause, ok := errors.AsType[*temporal.ApplicationError](err)
	if !ok {
		return err
	}
	var model activities.ModelFailure
	t.unavailable = cause.Type() == api.ErrorModel && cause.Details(&model) == nil && model.Unavailable
	return temporal.NewApplicationError(fmt.Sprintf("task %s: %s", step.Name, cause.Message()), cause.Type())
}

func (t *tasks) state(status api.Status) api.ChainState {
	state := api.ChainState{Status: status, Tasks: len(t.steps)}
	for _, step := range t.steps {
		switch t.statuses[step.Task] {
		case api.StatusCompleted:
			state.Done++
		case api.StatusRunning:
			state.Running = append(state.Running, step.Name)
		default:
		}
	}
	return state
}
