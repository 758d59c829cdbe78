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
	"github.com/dormouse/dormouse/store"
)

// Workflows is the [followup.Workflows] of a Temporal namespace.
type Workflows struct{ Client client.Client }

// Start implements [followup.Workflows].
func (t Workflows) Start(ctx context.Context, e store.FollowUp) error {
	if e.IsHold() {
		_, err := t.Client.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: e.ID, TaskQueue: e.Queue}, api.WorkflowHold)
		return err
	}
	outbox := followup.Outbox{Session: e.Session, Webhook: e.Delivery.Webhook}
	id := api.OutboxID(outbox.Session, outbox.Webhook)
	_, err := t.Client.SignalWithStartWorkflow(ctx, id, api.SignalDispatch, nil, client.StartWorkflowOptions{TaskQueue: e.Queue}, api.WorkflowOutbox, outbox)
	return err
}

// Signal implements [followup.Workflows].
func (t Workflows) Signal(ctx context.Context, hold store.FollowUp, approve bool, verdict api.Verdict) error {
	name := api.SignalReject
	if approve {
		name = api.SignalApprove
	}
	_, err := t.Client.SignalWithStartWorkflow(ctx, hold.ID, name, verdict, client.StartWorkflowOptions{TaskQueue: hold.Queue}, api.WorkflowHold)
	return err
}

// Wake implements [followup.Workflows].
func (t Workflows) Wake(ctx context.Context, e store.FollowUp) (open bool, _ error) {
	return found(t.Client.SignalWorkflow(ctx, e.Session, "", api.SignalWake, api.Wake{FollowUp: e.ID}))
}

// WakeOrStart implements [followup.Workflows].
func (t Workflows) WakeOrStart(ctx context.Context, e store.FollowUp, in api.TurnInput) error {
	options := client.StartWorkflowOptions{TaskQueue: e.Queue}
	_, err := t.Client.SignalWithStartWorkflow(ctx, e.Session, api.SignalWake, api.Wake{FollowUp: e.ID}, options, api.WorkflowAgentTurn, in)
	return err
}

// Cancel implements [followup.Workflows].
func (t Workflows) Cancel(ctx context.Context, id string) (open bool, _ error) {
	return found(t.Client.CancelWorkflow(ctx, id, ""))
}

// Cancelling implements [followup.Workflows].
func (t Workflows) Cancelling(ctx context.Context, id string) (bool, error) {
	description, err := t.Client.DescribeWorkflowExecution(ctx, id, "")
	if known, err := found(err); !known {
		return false, err
	}
	open := description.GetWorkflowExecutionInfo().GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING
	return open && description.GetWorkflowExtendedInfo().GetCancelRequested(), nil
}

// Ended implements [followup.Workflows].
func (t Workflows) Ended(ctx context.Context, id string) (*store.Outcome, error) {
	description, err := t.Client.DescribeWorkflowExecution(ctx, id, "")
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
		err := t.Client.GetWorkflow(ctx, id, info.GetExecution().GetRunId()).Get(ctx, nil)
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
