package activities

import (
	"context"

	"go.temporal.io/sdk/activity"

	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/store"
)

// FollowUps holds the activities of holds and outboxes. Each may be retried any number of times.
type FollowUps struct{ manager func() *followup.Manager }

// NewFollowUps returns the activities that do a manager's work. Each asks for the latest manager as it begins.
func NewFollowUps(latest func() *followup.Manager) *FollowUps { return &FollowUps{latest} }

// OpenHold reads the hold that the workflow is for. It is a local activity.
func (f *FollowUps) OpenHold(ctx context.Context) (followup.Hold, error) {
	return local(ctx, f.manager().OpenHold, workflowID(ctx))
}

// Decide records a verdict. It is a local activity.
func (f *FollowUps) Decide(ctx context.Context, verdict store.Verdict) (followup.Hold, error) {
	hold, err := f.manager().Decide(ctx, workflowID(ctx), verdict)
	return hold, failure(ctx, err)
}

// Fulfil acts on the verdict, and wakes the session.
func (f *FollowUps) Fulfil(ctx context.Context) (store.Outcome, error) {
	return long(ctx, f.manager().Fulfil, workflowID(ctx))
}

// Forward passes a verdict on from a session to its hold. It is a local activity.
func (f *FollowUps) Forward(ctx context.Context, in followup.Forwarding) error {
	return failure(ctx, f.manager().Forward(ctx, workflowID(ctx), in))
}

// Post makes one attempt at an outbox's oldest delivery.
func (f *FollowUps) Post(ctx context.Context, in followup.Outbox) (followup.Posting, error) {
	return long(ctx, f.manager().Post, in)
}

func workflowID(ctx context.Context) string { return activity.GetInfo(ctx).WorkflowExecution.ID }
