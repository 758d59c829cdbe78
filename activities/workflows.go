package activities

import (
	"context"
	"errors"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/temporal/wire"
	"github.com/dormouse/dormouse/store"
)

// Workflows is the [followup.Workflows] of a Temporal namespace.
type Workflows struct{ Client client.Client }

// Start implements [followup.Workflows].
func (w Workflows) Start(ctx context.Context, f store.FollowUp) error {
	if f.IsHold() {
		_, err := w.Client.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: f.ID, TaskQueue: f.Queue}, api.WorkflowHold)
		return err
	}
	outbox := followup.Outbox{Session: f.Session, Webhook: f.Delivery.Webhook}
	id := wire.OutboxID(outbox.Session, outbox.Webhook)
	_, err := w.Client.SignalWithStartWorkflow(ctx, id, wire.SignalDispatch, nil, client.StartWorkflowOptions{TaskQueue: f.Queue}, wire.WorkflowOutbox, outbox)
	return err
}

// Signal implements [followup.Workflows].
func (w Workflows) Signal(ctx context.Context, hold store.FollowUp, approve bool, verdict api.Verdict) error {
	name := api.SignalReject
	if approve {
		name = api.SignalApprove
	}
	_, err := w.Client.SignalWithStartWorkflow(ctx, hold.ID, name, verdict, client.StartWorkflowOptions{TaskQueue: hold.Queue}, api.WorkflowHold)
	return err
}

// Wake implements [followup.Workflows].
func (w Workflows) Wake(ctx context.Context, f store.FollowUp) (open bool, _ error) {
	return found(w.Client.SignalWorkflow(ctx, f.Session, "", api.SignalWake, api.Wake{FollowUp: f.ID}))
}

// WakeOrStart implements [followup.Workflows].
func (w Workflows) WakeOrStart(ctx context.Context, f store.FollowUp, in api.TurnInput) error {
	options := client.StartWorkflowOptions{TaskQueue: f.Queue}
	_, err := w.Client.SignalWithStartWorkflow(ctx, f.Session, api.SignalWake, api.Wake{FollowUp: f.ID}, options, api.WorkflowAgentTurn, in)
	return err
}

// Cancel implements [followup.Workflows].
func (w Workflows) Cancel(ctx context.Context, id string) (open bool, _ error) {
	return found(w.Client.CancelWorkflow(ctx, id, ""))
}

// Cancelling implements [followup.Workflows].
func (w Workflows) Cancelling(ctx context.Context, id string) (bool, error) {
	description, err := w.Client.DescribeWorkflowExecution(ctx, id, "")
	if known, err := found(err); !known {
		return false, err
	}
	open := description.GetWorkflowExecutionInfo().GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING
	return open && description.GetWorkflowExtendedInfo().GetCancelRequested(), nil
}

// Ended implements [followup.Workflows].
func (w Workflows) Ended(ctx context.Context, id string) (*store.Outcome, error) {
	description, err := w.Client.DescribeWorkflowExecution(ctx, id, "")
	if known, err := found(err); !known {
		return nil, err
	}
	switch info := description.GetWorkflowExecutionInfo(); info.GetStatus() {
	case enums.WORKFLOW_EXECUTION_STATUS_TERMINATED:
		return &store.Outcome{Status: string(api.StatusCancelled), Error: "it was terminated"}, nil
	case enums.WORKFLOW_EXECUTION_STATUS_CANCELED:
		return &store.Outcome{Status: string(api.StatusCancelled)}, nil
	case enums.WORKFLOW_EXECUTION_STATUS_COMPLETED:
		return &store.Outcome{Status: string(api.StatusFailed), Error: "it ended, and could not report how"}, nil
	case enums.WORKFLOW_EXECUTION_STATUS_FAILED, enums.WORKFLOW_EXECUTION_STATUS_TIMED_OUT:
		outcome := &store.Outcome{Status: string(api.StatusFailed), Error: "its workflow failed"}
		err := w.Client.GetWorkflow(ctx, id, info.GetExecution().GetRunId()).Get(ctx, nil)
		if cause, ok := errors.AsType[*temporal.ApplicationError](err); ok {
			outcome.Error = cause.Message()
		}
		return outcome, nil
	}
	return nil, nil
}

// found takes Temporal's "not found", which it also says of a workflow that has closed, for an answer.
func found(err error) (bool, error) {
	if errors.As(err, new(*serviceerror.NotFound)) {
		return false, nil
	}
	return err == nil, err
}
