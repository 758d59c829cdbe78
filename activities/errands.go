package activities

import (
	"context"

	"go.temporal.io/sdk/activity"

	"github.com/dormouse/dormouse/internal/errand"
	"github.com/dormouse/dormouse/store"
)

// Errands holds the activities of holds and outboxes. Each may be retried any number of times.
type Errands struct{ desk *errand.Desk }

// NewErrands returns the activities that do d's work.
func NewErrands(d *errand.Desk) *Errands { return &Errands{d} }

// OpenHold reads the hold that the workflow is for. It is a local activity.
func (e *Errands) OpenHold(ctx context.Context) (errand.Hold, error) {
	hold, err := e.desk.OpenHold(ctx, workflowID(ctx))
	return hold, failure(ctx, err)
}

// Decide records a verdict. It is a local activity.
func (e *Errands) Decide(ctx context.Context, verdict store.Verdict) (errand.Hold, error) {
	hold, err := e.desk.Decide(ctx, workflowID(ctx), verdict)
	return hold, failure(ctx, err)
}

// Fulfil acts on the verdict, and wakes the session.
func (e *Errands) Fulfil(ctx context.Context) (store.Outcome, error) {
	return long(ctx, e.desk.Fulfil, workflowID(ctx))
}

// Forward passes a verdict on from a session to its hold. It is a local activity.
func (e *Errands) Forward(ctx context.Context, in errand.Forwarding) error {
	return failure(ctx, e.desk.Forward(ctx, workflowID(ctx), in))
}

// Post makes one attempt at an outbox's oldest delivery.
func (e *Errands) Post(ctx context.Context, in errand.Outbox) (errand.Posting, error) {
	return long(ctx, e.desk.Post, in)
}

func workflowID(ctx context.Context) string { return activity.GetInfo(ctx).WorkflowExecution.ID }
