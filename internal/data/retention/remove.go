package retention

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/temporal/wire"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// RemoveSession ends all that a session has open, and deletes it with its descendants, their histories
// and their folders on this host. Its forks share nothing with it. It returns [store.ErrNotFound] if
// the store keeps nothing under the name.
func (k Keeper) RemoveSession(ctx context.Context, name string) error {
	if err := k.end(ctx, name, api.WorkflowAgentTurn, "the session was removed"); err != nil { // First, so that the list of its follow-ups is the last.
		return err
	}
	row, err := k.Store.Session(ctx, name)
	if orGone(err) != nil { // An inbox can be there without a row.
		return err
	}
	if err := k.tellParent(ctx, name); err != nil {
		return err
	}
	followUps, err := k.Store.FollowUps(ctx, store.FollowUpFilter{Session: name})
	if err != nil {
		return err
	}
	var schedules []starter.Schedule
	if k.Temporal != nil && limits.CheckName(name) == nil {
		if schedules, err = k.starter().Schedules(ctx, name); err != nil {
			return err
		}
	}
	missing := k.starter().Remove(ctx, name)
	if orGone(missing) != nil {
		return missing
	}
	// The session is gone, and with it the way to find the rest again. So one failure stops nothing.
	errs := []error{k.forgetSession(ctx, name, row.ID, followUps)}
	for _, schedule := range schedules {
		errs = append(errs, k.forgetSchedule(ctx, schedule.ID))
	}
	for _, followUp := range followUps {
		errs = append(errs, orGone(k.removeChild(ctx, followUp)))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return missing
}

// RemoveRun ends a chain's run or a batch, and deletes it with its histories. It returns
// [store.ErrNotFound] if there is none.
func (k Keeper) RemoveRun(ctx context.Context, id string) error {
	lanes, err := k.openLanes(ctx, id)
	if err != nil {
		return err
	}
	if err := k.starter().RemoveRun(ctx, id); err != nil {
		return err
	}
	// Temporal would end the lanes only in a moment, and an open workflow's history is left alone.
	var errs []error
	for _, lane := range lanes {
		errs = append(errs, k.end(ctx, lane, workflowLane, "the run was removed"), k.forget(ctx, lane, workflowLane))
	}
	return errors.Join(append(errs, k.ForgetRun(ctx, id))...)
}

// tellParent gives a child that is being removed its outcome, which a worker passes on. The history that
// the worker would learn it from is about to go.
func (k Keeper) tellParent(ctx context.Context, name string) error {
	followUp, err := k.Store.FollowUp(ctx, name)
	if err != nil || followUp.Kind != store.FollowUpAgent || followUp.Outcome != nil {
		return orGone(err)
	}
	_, err = k.Store.UpdateFollowUp(ctx, name, func(e *store.FollowUp) error {
		e.Outcome = cmp.Or(e.Outcome, &store.Outcome{Status: string(api.StatusCancelled), Error: "it was removed", At: time.Now().UTC()})
		return nil
	})
	return orGone(err)
}

func (k Keeper) removeChild(ctx context.Context, child store.FollowUp) error {
	switch child.Kind {
	case store.FollowUpChain:
		if err := k.RemoveRun(ctx, child.ID); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		return k.ForgetRun(ctx, child.ID) // One that failed to open has only a history.
	case store.FollowUpAgent:
		row, err := k.Store.Session(ctx, child.ID)
		if orGone(err) != nil || err == nil && row.Parent != child.Session { // The name has been used again.
			return err
		}
		return k.RemoveSession(ctx, child.ID)
	}
	return nil
}

// forgetSession deletes what a session that is gone has left outside the store.
func (k Keeper) forgetSession(ctx context.Context, name, id string, followUps []store.FollowUp) error {
	var errs []error
	if id != "" {
		errs = append(errs, k.withBench(func(bench *kernel.Workbench) error { return bench.Remove(ctx, id) }))
	}
	var workflows []string
	for _, followUp := range followUps {
		if followUp.IsHold() {
			workflows = append(workflows, followUp.ID)
		} else if followUp.Delivery != nil {
			workflows = append(workflows, wire.OutboxID(name, followUp.Delivery.Webhook))
		}
	}
	slices.Sort(workflows)
	for _, workflow := range slices.Compact(workflows) {
		errs = append(errs, k.forget(ctx, workflow, api.WorkflowHold, wire.WorkflowOutbox))
	}
	return errors.Join(append(errs, k.forget(ctx, name, api.WorkflowAgentTurn))...)
}
