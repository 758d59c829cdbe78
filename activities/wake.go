package activities

import (
	"context"
	"errors"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
)

// WakeSessionInput is what [WakeSession] takes.
type WakeSessionInput struct {
	Session string        `json:"session"`
	Wake    api.Wake      `json:"wake"`
	Turn    api.TurnInput `json:"turn_input"`
}

// WakeSession sends a session a wake, and starts a turn if none is open. The wake's id makes it safe
// to retry.
func WakeSession(ctx context.Context, in WakeSessionInput) (api.WakeResult, error) {
	options := client.StartWorkflowOptions{ID: in.Session, TaskQueue: activity.GetInfo(ctx).TaskQueue}
	_, err := activity.GetClient(ctx).SignalWithStartWorkflow(ctx, in.Session, api.SignalWake, in.Wake, options, api.WorkflowAgentTurn, in.Turn)
	if errors.As(err, new(*serviceerror.InvalidArgument)) || unsendable(err) {
		return api.WakeResult{}, final("session: it cannot be a workflow's id: "+err.Error(), api.ErrorInvalidInput)
	}
	return api.WakeResult{WokeAt: time.Now().UTC()}, err
}
