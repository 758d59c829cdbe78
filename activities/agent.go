// Package activities adapts dormouse's work to Temporal: it heartbeats, tells a cancellation from a
// shutdown, and sorts errors by what a retry can mend. It holds no logic of its own. Package worker
// registers it; programs have no need to import it.
package activities

import (
	"context"

	"go.temporal.io/sdk/activity"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/lease"
)

// Agent holds the activities of an agent's turn. Each may be retried any number of times.
type Agent struct {
	agent *agent.Agent
	// Indexed says that turns may upsert dormouse's search attributes. Set it before the worker starts.
	Indexed bool
}

// NewAgent returns the activities that do a's work.
func NewAgent(a *agent.Agent) *Agent { return &Agent{agent: a} }

// Open takes the session over. It is a local activity.
func (a *Agent) Open(ctx context.Context, in agent.OpenInput) (agent.OpenResult, error) {
	if err := checkOpen(ctx, agent.ErrSuperseded); err != nil {
		return agent.OpenResult{}, err
	}
	result, err := call(ctx, a.agent.Open, in)
	result.Indexed = a.Indexed
	return result, err
}

// Deliver stores prompts and wakes. It is a local activity.
func (a *Agent) Deliver(ctx context.Context, in agent.DeliverInput) (agent.DeliverResult, error) {
	return call(ctx, a.agent.Deliver, in)
}

// Generate asks the model for one response.
func (a *Agent) Generate(ctx context.Context, in agent.GenerateInput) (agent.GenerateResult, error) {
	ctx, stop := heartbeat(ctx)
	defer stop()
	return call(ctx, a.agent.Generate, in)
}

// RunCell runs one cell, at most once however often it is retried.
func (a *Agent) RunCell(ctx context.Context, in agent.RunCellInput) (agent.RunCellResult, error) {
	ctx, stop := heartbeat(ctx)
	defer stop()
	return call(ctx, a.agent.RunCell, in)
}

// Check calls the condition of a wait.
func (a *Agent) Check(ctx context.Context, in agent.CheckInput) (agent.CheckResult, error) {
	ctx, stop := heartbeat(ctx)
	defer stop()
	return call(ctx, a.agent.Check, in)
}

// Tend stops and saves the session's kernel, on the host that has it.
func (a *Agent) Tend(ctx context.Context, in agent.StopAndSaveInput) (struct{}, error) {
	ctx, stop := heartbeat(ctx)
	defer stop()
	return call(ctx, a.agent.StopAndSave, in)
}

// Children says where the session's children stand. It is a local activity.
func (a *Agent) Children(ctx context.Context, in agent.ChildrenInput) (agent.ChildrenResult, error) {
	return call(ctx, a.agent.Children, in)
}

// Settle records how the turn ended. It is a local activity.
func (a *Agent) Settle(ctx context.Context, in agent.SettleInput) (api.TurnResult, error) {
	if in.Status == api.StatusFailed { // A worker may run on with a turn that was terminated, and fail for that alone.
		if err := checkOpen(ctx, agent.ErrSuperseded); err != nil {
			return api.TurnResult{}, err
		}
	}
	return call(ctx, a.agent.Settle, in)
}

func call[In, Result any](ctx context.Context, method func(context.Context, agent.Run, In) (Result, error), in In) (Result, error) {
	result, err := method(ctx, runOf(ctx), in)
	return result, failure(ctx, err)
}

// runOf asks Temporal rather than the input, which after a reset would name the run before it.
func runOf(ctx context.Context) agent.Run {
	info := activity.GetInfo(ctx)
	return agent.Run{Session: info.WorkflowExecution.ID, ID: info.WorkflowExecution.RunID, OnHostQueue: lease.IsHostQueue(info.TaskQueue)}
}
