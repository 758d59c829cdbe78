package activities

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/inbox"
)

// WakeSessionInput is what [Agent.WakeSession] takes.
type WakeSessionInput struct {
	Session string        `json:"session"`
	Wake    api.Wake      `json:"wake"`
	Turn    api.TurnInput `json:"turn_input"`
}

// WakeSession stores a wake, tells the session's turn, and starts one if none is open. It is a local
// activity, and the wake's id makes it safe to retry.
func (a *Agent) WakeSession(ctx context.Context, in WakeSessionInput) (api.WakeResult, error) {
	box := inbox.Inbox{Store: a.agent.Store, Session: in.Session}
	message, _ := inbox.Of(in.Wake)
	if _, err := box.Put(ctx, message); err != nil {
		return api.WakeResult{}, err
	}
	options := client.StartWorkflowOptions{ID: in.Session, TaskQueue: activity.GetInfo(ctx).TaskQueue}
	_, err := activity.GetClient(ctx).SignalWithStartWorkflow(ctx, in.Session, api.SignalWake, in.Wake, options, api.WorkflowAgentTurn, in.Turn)
	if errors.As(err, new(*serviceerror.InvalidArgument)) || unsendable(err) {
		return api.WakeResult{}, cmp.Or(box.Withdraw(ctx, message), final("session: it cannot be a workflow's id: "+err.Error(), api.ErrorInvalidInput))
	}
	return api.WakeResult{WokeAt: time.Now().UTC()}, err
}
