// Package intercept ties a [telemetry.Recorder] to Temporal's workflows and activities. It issues no
// command and sets no header, so a history is the same with it as without.
package intercept

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/internal/temporal/wire"
)

// untraced are the workflows that ask no model and call no tool.
var untraced = []string{wire.WorkflowOutbox, api.WorkflowScheduler, api.WorkflowWake}

// New returns an interceptor that has each activity record its work, and ends each run's trace.
func New(r *telemetry.Recorder) interceptor.WorkerInterceptor { return &worker{recorder: r} }

type worker struct {
	interceptor.WorkerInterceptorBase
	recorder *telemetry.Recorder
}

func (w *worker) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	return &inActivity{interceptor.ActivityInboundInterceptorBase{Next: next}, w.recorder}
}

func (w *worker) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	return &inWorkflow{interceptor.WorkflowInboundInterceptorBase{Next: next}, w.recorder}
}

type inActivity struct {
	interceptor.ActivityInboundInterceptorBase
	recorder *telemetry.Recorder
}

func (a *inActivity) ExecuteActivity(ctx context.Context, in *interceptor.ExecuteActivityInput) (any, error) {
	if info := activity.GetInfo(ctx); info.WorkflowType != nil {
		ctx = a.recorder.Enter(ctx, runOf(info.WorkflowType.Name, info.WorkflowExecution))
	}
	return a.Next.ExecuteActivity(ctx, in)
}

type inWorkflow struct {
	interceptor.WorkflowInboundInterceptorBase
	recorder *telemetry.Recorder
}

func (w *inWorkflow) ExecuteWorkflow(ctx workflow.Context, in *interceptor.ExecuteWorkflowInput) (any, error) {
	result, err := w.Next.ExecuteWorkflow(ctx, in)
	if !workflow.IsReplaying(ctx) && !slices.Contains(untraced, workflow.GetInfo(ctx).WorkflowType.Name) {
		w.end(ctx, result, err)
	}
	return result, err
}

func (w *inWorkflow) end(ctx workflow.Context, result any, err error) {
	info := workflow.GetInfo(ctx)
	run, end := runOf(info.WorkflowType.Name, info.WorkflowExecution), endingOf(result, err)
	end.Start = info.WorkflowStartTime
	if info.ContinuedExecutionRunID != "" {
		end.Related = append(end.Related, info.ContinuedExecutionRunID)
	}
	if parent := info.ParentWorkflowExecution; parent != nil {
		end.Related = append(end.Related, parent.RunID)
	}
	if info.WorkflowType.Name == api.WorkflowAgentTurn {
		run.Name, _ = workflow.GetTypedSearchAttributes(ctx).GetKeyword(temporal.NewSearchAttributeKeyKeyword(wire.AttributeAgent))
		if end.Status != continued {
			w.recorder.CountTurn(context.Background(), end.Status)
		}
	}
	w.recorder.End(context.Background(), run, end)
}

func runOf(workflowType string, execution workflow.Execution) telemetry.Run {
	run := telemetry.Run{Conversation: execution.ID, ID: execution.RunID, Name: workflowType}
	switch workflowType {
	case api.WorkflowAgentTurn:
		run.Agent, run.Name = true, ""
	case api.WorkflowReAct:
		run.Agent = true
	}
	return run
}

// continued is the status of a run whose work goes on in another.
const continued = "continued"

func endingOf(result any, err error) telemetry.Ending {
	switch {
	case workflow.IsContinueAsNewError(err):
		return telemetry.Ending{Status: continued}
	case temporal.IsCanceledError(err):
		return telemetry.Ending{Status: string(api.StatusCancelled)}
	case err != nil:
		var kind string
		if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok {
			kind = failure.Type()
		}
		return telemetry.Ending{Status: string(api.StatusFailed), ErrorType: cmp.Or(kind, "_OTHER"), Err: err}
	}
	status := api.StatusCompleted
	switch result := result.(type) {
	case api.TurnResult:
		status = result.Status
	case api.Chain:
		status = cmp.Or(result.Status, status)
	}
	end := telemetry.Ending{Status: string(status)}
	if slices.Contains([]api.Status{api.StatusFailed, api.StatusTimeout, api.StatusCut, api.StatusRefused}, status) {
		end.ErrorType = end.Status
	}
	return end
}
