package followup

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

const (
	// sweepInterval is how soon a follow-up starts whose worker died just after it was filed.
	sweepInterval = 2 * time.Second
	// auditEvery is how many sweeps pass between two looks at the follow-ups that have started.
	auditEvery = 10
	sweepBatch = 200
)

// Watch picks up, until ctx ends, the follow-ups that a crash or a terminate has left without a workflow.
func (m *Manager) Watch(ctx context.Context) {
	sweeps := 0
	job.Poll(ctx, sweepInterval, m.Logger, "could not check the open follow-ups", func(ctx context.Context) error {
		auditDue := sweeps%auditEvery == 0
		sweeps++
		if err := m.sweep(ctx); err != nil || !auditDue {
			return err
		}
		return errors.Join(m.audit(ctx), m.restartOutboxes(ctx))
	})
}

// sweep starts the holds and deliveries that are filed.
func (m *Manager) sweep(ctx context.Context) error {
	kinds := slices.Concat(holdKinds, deliveryKinds)
	return m.forEach(ctx, store.FollowUpFilter{Kinds: kinds, Stages: []store.Stage{store.StageFiled}, Limit: sweepBatch}, m.start)
}

// audit finishes the work of holds and children whose workflows have ended with it undone.
func (m *Manager) audit(ctx context.Context) error {
	filter := store.FollowUpFilter{Kinds: slices.Concat(holdKinds, childKinds), Stages: unfinished}
	return m.forEach(ctx, filter, func(ctx context.Context, f store.FollowUp) error {
		if f.IsHold() {
			return m.auditHold(ctx, f)
		}
		return m.auditChild(ctx, f)
	})
}

// auditHold makes sure that a workflow acts on a hold which has its verdict, or has expired.
func (m *Manager) auditHold(ctx context.Context, hold store.FollowUp) error {
	expired := !hold.ExpiresAt.IsZero() && m.Now().After(hold.ExpiresAt)
	switch {
	case hold.Verdict != nil && hold.Verdict.Cancelled: // A cancel is written straight to the store, so the workflow may still wait.
		return m.Workflows.Signal(ctx, hold, false, api.Verdict{})
	case hold.Verdict != nil || expired:
		return m.Workflows.Start(ctx, hold)
	}
	return nil
}

// auditChild reports a child that has ended without telling its parent, and cancels what it has left open.
func (m *Manager) auditChild(ctx context.Context, child store.FollowUp) error {
	if child.Outcome != nil {
		return m.Report(ctx, child.ID, *child.Outcome)
	}
	outcome, err := m.Workflows.Ended(ctx, child.ID)
	if outcome == nil {
		return err
	}
	if err := m.Cancel(ctx, child.ID); err != nil {
		return err
	}
	return m.Report(ctx, child.ID, *outcome)
}

// restartOutboxes starts again each outbox that has deliveries, in case its workflow was terminated.
func (m *Manager) restartOutboxes(ctx context.Context) error {
	restarted := map[Outbox]bool{}
	filter := store.FollowUpFilter{Kinds: deliveryKinds, Stages: []store.Stage{store.StageStarted}, Limit: 10 * sweepBatch}
	return m.forEach(ctx, filter, func(ctx context.Context, f store.FollowUp) error {
		outbox := Outbox{f.Session, f.Delivery.Webhook}
		if restarted[outbox] {
			return nil
		}
		restarted[outbox] = true
		return m.Workflows.Start(ctx, f)
	})
}

// forEach visits this queue's follow-ups, and returns the first error. One that fails does not keep the rest from their turn.
func (m *Manager) forEach(ctx context.Context, filter store.FollowUpFilter, visit func(context.Context, store.FollowUp) error) error {
	filter.Queue = m.Queue
	followUps, err := m.Store.FollowUps(ctx, filter)
	for _, f := range followUps {
		if failure := visit(ctx, f); err == nil && !errors.Is(failure, ErrRemoved) {
			err = failure
		}
	}
	return err
}
