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
	"github.com/dormouse/dormouse/internal/kernel/disk"
	"github.com/dormouse/dormouse/internal/temporal/wire"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// RemoveSession ends all that a session has open, and deletes it with its descendants, their histories
// and their folders on this host. Its forks share nothing with it. It returns [store.ErrNotFound] if
// the store keeps nothing under the name.
func (k Keeper) RemoveSession(ctx context.Context, name string) error {
	if err := k.terminate(ctx, name, api.WorkflowAgentTurn, "the session was removed"); err != nil { // After this, the turn can add no follow-up.
		return err
	}
	row, err := k.Store.Session(ctx, name)
	if ignoreNotFound(err) != nil { // An inbox can be there without a row.
		return err
	}
	if err := k.recordChildOutcome(ctx, name); err != nil {
		return err
	}
	followUps, err := k.Store.FollowUps(ctx, store.FollowUpFilter{Session: name})
	if err != nil {
		return err
	}
	var schedules []starter.Schedule
	if k.Temporal != nil && limits.CheckName(name) == nil {
		schedules, err = k.starter().Schedules(ctx, name)
		if err != nil {
			return err
		}
	}
	missing := k.starter().Remove(ctx, name)
	if ignoreNotFound(missing) != nil {
		return missing
	}
	// The session is gone, and with it the way to find the rest again. So one failure stops nothing.
	errs := []error{k.deleteRemains(ctx, name, row.ID, followUps)}
	for _, schedule := range schedules {
		errs = append(errs, k.deleteScheduleHistories(ctx, schedule.ID))
	}
	for _, followUp := range followUps {
		errs = append(errs, ignoreNotFound(k.removeChild(ctx, followUp)))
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
		errs = append(errs, k.terminate(ctx, lane, workflowLane, "the run was removed"), k.deleteHistories(ctx, lane, workflowLane))
	}
	return errors.Join(append(errs, k.ForgetRun(ctx, id))...)
}

// recordChildOutcome gives a child that is being removed its outcome, which a worker passes on. The history that
// the worker would learn it from is about to go.
func (k Keeper) recordChildOutcome(ctx context.Context, name string) error {
	followUp, err := k.Store.FollowUp(ctx, name)
	if err != nil || followUp.Kind != store.FollowUpAgent || followUp.Outcome != nil {
		return ignoreNotFound(err)
	}
	_, err = k.Store.UpdateFollowUp(ctx, name, func(child *store.FollowUp) error {
		child.Outcome = cmp.Or(child.Outcome, &store.Outcome{Status: string(api.StatusCancelled), Error: "it was removed", At: time.Now().UTC()})
		return nil
	})
	return ignoreNotFound(err)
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
		if ignoreNotFound(err) != nil || err == nil && row.Parent != child.Session { // The name has been used again.
			return err
		}
		return k.RemoveSession(ctx, child.ID)
	}
	return nil
}

// deleteRemains deletes what a session that is gone has left outside the store.
func (k Keeper) deleteRemains(ctx context.Context, name, id string, followUps []store.FollowUp) error {
	var errs []error
	if id != "" {
		errs = append(errs, k.withWorkbench(func(bench *kernel.Workbench) error { return bench.Remove(ctx, id) }))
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
		errs = append(errs, k.deleteHistories(ctx, workflow, api.WorkflowHold, wire.WorkflowOutbox))
	}
	return errors.Join(append(errs, k.deleteHistories(ctx, name, api.WorkflowAgentTurn))...)
}

// roomToRemove is about what an engine needs to start, and the databases to delete a session.
const roomToRemove = 4 << 20

// TooFullToRemove reports whether [Keeper.RemoveSession] needs [Keeper.RemoveFolders] to come first.
func TooFullToRemove(dataDir string) bool { return disk.Of(dataDir).Free < roomToRemove }

// RemoveFolders ends a session's kernels on this host and deletes its files, which takes no room.
func (k Keeper) RemoveFolders(ctx context.Context, name string) error {
	row, err := k.Store.Session(ctx, name)
	if err != nil {
		return ignoreNotFound(err)
	}
	return k.withWorkbench(func(bench *kernel.Workbench) error { return bench.Remove(ctx, row.ID) })
}
