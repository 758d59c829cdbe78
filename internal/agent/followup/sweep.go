package followup

import (
	"context"
	"errors"
	"time"

	"github.com/dormouse/dormouse/api"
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
func (d *Desk) Watch(ctx context.Context) {
	var warned string
	for sweeps := 0; ; sweeps++ {
		err := d.Sweep(ctx)
		if err == nil && sweeps%auditEvery == 0 {
			err = errors.Join(d.Audit(ctx), d.Knock(ctx))
		}
		if err != nil && ctx.Err() == nil && err.Error() != warned {
			warned = err.Error()
			d.Logger.Warn("could not check the open follow-ups", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(sweepInterval):
		}
	}
}

// Sweep starts the holds and deliveries that are filed.
func (d *Desk) Sweep(ctx context.Context) error {
	kinds := []store.FollowUpKind{store.FollowUpSpeech, store.FollowUpCall, store.FollowUpDelivery}
	return d.each(ctx, store.FollowUpFilter{Kinds: kinds, Stages: []store.Stage{store.StageFiled}, Limit: sweepBatch}, d.start)
}

// Audit finishes for the workflows of children and holds that have ended with their work undone.
func (d *Desk) Audit(ctx context.Context) error {
	kinds := append([]store.FollowUpKind{store.FollowUpSpeech, store.FollowUpCall}, childKinds...)
	return d.each(ctx, store.FollowUpFilter{Kinds: kinds, Stages: unfinished}, func(ctx context.Context, e store.FollowUp) (err error) {
		if e.IsHold() {
			if e.Verdict != nil || !e.ExpiresAt.IsZero() && d.Now().After(e.ExpiresAt) {
				return d.resume(ctx, e)
			}
			return nil
		}
		outcome := e.Outcome
		if outcome == nil {
			if outcome, err = d.Engine.Ended(ctx, e.ID); outcome == nil {
				return err
			}
			if err := d.Cancel(ctx, e.ID); err != nil {
				return err
			}
		}
		return d.Report(ctx, e.ID, *outcome)
	})
}

// resume has a hold's workflow act on its verdict. One that the store had first is news to that workflow.
func (d *Desk) resume(ctx context.Context, hold store.FollowUp) error {
	if hold.Verdict != nil && hold.Verdict.Cancelled {
		return d.Engine.Signal(ctx, hold, false, api.Verdict{})
	}
	return d.Engine.Start(ctx, hold)
}

// Knock starts again each outbox that has deliveries, in case its workflow was terminated.
func (d *Desk) Knock(ctx context.Context) error {
	knocked := map[Outbox]bool{}
	filter := store.FollowUpFilter{Kinds: []store.FollowUpKind{store.FollowUpDelivery}, Stages: []store.Stage{store.StageStarted}, Limit: 10 * sweepBatch}
	return d.each(ctx, filter, func(ctx context.Context, e store.FollowUp) error {
		outbox := Outbox{e.Session, e.Delivery.Webhook}
		if knocked[outbox] {
			return nil
		}
		knocked[outbox] = true
		return d.Engine.Start(ctx, e)
	})
}

// each visits this queue's follow-ups. One that fails does not hold up the rest.
func (d *Desk) each(ctx context.Context, filter store.FollowUpFilter, visit func(context.Context, store.FollowUp) error) error {
	filter.Queue = d.Queue
	followUps, err := d.Store.FollowUps(ctx, filter)
	for _, e := range followUps {
		if failure := visit(ctx, e); err == nil && !errors.Is(failure, ErrRemoved) {
			err = failure
		}
	}
	return err
}
