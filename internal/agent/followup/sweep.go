package followup

import (
	"context"
	"errors"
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

// Watch sees, until ctx ends, to the follow-ups that a crash or a terminate has left with nobody.
func (m *Manager) Watch(ctx context.Context) {
	sweeps := -1
	job.Poll(ctx, sweepInterval, m.Logger, "could not check the open follow-ups", func(ctx context.Context) error {
		sweeps++
		if err := m.Sweep(ctx); err != nil || sweeps%auditEvery != 0 {
			return err
		}
		return errors.Join(m.Audit(ctx), m.Knock(ctx))
	})
}

// Sweep starts the holds and deliveries that are filed.
func (m *Manager) Sweep(ctx context.Context) error {
	kinds := []store.FollowUpKind{store.FollowUpSpeech, store.FollowUpCall, store.FollowUpDelivery}
	return m.each(ctx, store.FollowUpFilter{Kinds: kinds, Stages: []store.Stage{store.StageFiled}, Limit: sweepBatch}, m.start)
}

// Audit finishes for the workflows of children and holds that have ended with their work undone.
func (m *Manager) Audit(ctx context.Context) error {
	kinds := append([]store.FollowUpKind{store.FollowUpSpeech, store.FollowUpCall}, childKinds...)
	return m.each(ctx, store.FollowUpFilter{Kinds: kinds, Stages: unfinished}, func(ctx context.Context, e store.FollowUp) (err error) {
		if e.IsHold() {
			if e.Verdict != nil || !e.ExpiresAt.IsZero() && m.Now().After(e.ExpiresAt) {
				return m.resume(ctx, e)
			}
			return nil
		}
		outcome := e.Outcome
		if outcome == nil {
			if outcome, err = m.Workflows.Ended(ctx, e.ID); outcome == nil {
				return err
			}
			if err := m.Cancel(ctx, e.ID); err != nil {
				return err
			}
		}
		return m.Report(ctx, e.ID, *outcome)
	})
}

// resume has a hold's workflow act on its verdict. One that the store had first is news to that workflow.
func (m *Manager) resume(ctx context.Context, hold store.FollowUp) error {
	if hold.Verdict != nil && hold.Verdict.Cancelled {
		return m.Workflows.Signal(ctx, hold, false, api.Verdict{})
	}
	return m.Workflows.Start(ctx, hold)
}

// Knock starts again each outbox that has deliveries, in case its workflow was terminated.
func (m *Manager) Knock(ctx context.Context) error {
	knocked := map[Outbox]bool{}
	filter := store.FollowUpFilter{Kinds: []store.FollowUpKind{store.FollowUpDelivery}, Stages: []store.Stage{store.StageStarted}, Limit: 10 * sweepBatch}
	return m.each(ctx, filter, func(ctx context.Context, e store.FollowUp) error {
		outbox := Outbox{e.Session, e.Delivery.Webhook}
		if knocked[outbox] {
			return nil
		}
		knocked[outbox] = true
		return m.Workflows.Start(ctx, e)
	})
}

// each visits this queue's follow-ups. One that fails does not hold up the rest.
func (m *Manager) each(ctx context.Context, filter store.FollowUpFilter, visit func(context.Context, store.FollowUp) error) error {
	filter.Queue = m.Queue
	followUps, err := m.Store.FollowUps(ctx, filter)
	for _, e := range followUps {
		if failure := visit(ctx, e); err == nil && !errors.Is(failure, ErrRemoved) {
			err = failure
		}
	}
	return err
}
