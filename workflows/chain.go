package workflows

import (
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/activities"
	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/store"
)

// runChain is one run of a chain: it takes the snapshots, runs the tasks, and records the end.
func runChain(ctx workflow.Context, input converter.RawValue) (api.Chain, error) {
	var in api.ChainInput
	if err := decode(input, &in); err != nil {
		return api.Chain{}, invalidInput(err)
	}
	run, status := new(tasks), api.StatusRunning
	if err := workflow.SetQueryHandler(ctx, api.QueryStatus, func() (api.ChainState, error) { return run.state(status), nil }); err != nil {
		return api.Chain{}, err
	}

	plan := chain.Plan{Ownership: ownership(ctx)}
	err := runLocal(ctx, &plan, chainActivities.OpenChain, in)
	if err == nil {
		run = newTasks(plan.Ownership, plan.Steps, plan.Done)
		err = run.run(ctx)
	}

	var result api.Chain
	end := ending(plan.Ownership, err)
	end.Claim = in.Claim
	end, err = recordEnding(disconnect(ctx), chainActivities.CloseChain, end, err, &result)
	status = end.Status
	return result, closingError(end.Status, end.Error, err, result)
}

// ownership is the right that a workflow has to its run, if it opens it.
func ownership(ctx workflow.Context) chain.Ownership {
	execution := workflow.GetInfo(ctx).WorkflowExecution
	return chain.Ownership{RunKey: store.RunKey{ID: execution.ID}, Owner: execution.RunID}
}

// ending says how work that returned err has ended.
func ending(own chain.Ownership, err error) chain.Ending {
	switch {
	case err == nil:
		return chain.Ending{Ownership: own, Status: api.StatusCompleted}
	case temporal.IsCanceledError(err):
		return chain.Ending{Ownership: own, Status: api.StatusCancelled}
	default:
		return chain.Ending{Ownership: own, Status: api.StatusFailed, Error: errorMessage(err)}
	}
}

// recordEnding has a local activity record an ending. If the finalizers keep failing it records it
// regardless, as a failure if it was none. It returns the ending that stands, and its cause.
func recordEnding(disconnected workflow.Context, record any, end chain.Ending, cause error, result any) (chain.Ending, error) {
	err := runLocal(disconnected, result, record, end)
	if err == nil {
		return end, cause
	}
	if cause == nil {
		end.Status, end.Error, cause = api.StatusFailed, errorMessage(err), err
	}
	end.Regardless = true
	if err := runLocal(disconnected, result, record, end); err != nil {
		workflow.GetLogger(disconnected).Warn("could not record the end", "error", err)
	}
	return end, cause
}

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
	return workflow.ExecuteActivity(withActivity(ctx, summary, 0), chainActivities.RunTask, in)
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
