package retention

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/inbox"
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
func (d Deleter) RemoveSession(ctx context.Context, name string) error {
	schedules, err := d.removeSchedules(ctx, name) // After this, no firing starts another turn.
	if err != nil {
		return err
	}
	if err := d.terminate(ctx, name, api.WorkflowAgentTurn, inbox.Removed); err != nil { // After this, the turn can add no follow-up.
		return err
	}
	row, err := d.Store.Session(ctx, name)
	if ignoreNotFound(err) != nil { // An inbox can be there without a row.
		return err
	}
	if err := d.recordChildOutcome(ctx, name, store.FollowUpAgent); err != nil {
		return err
	}
	followUps, err := d.Store.FollowUps(ctx, store.FollowUpFilter{Session: name})
	if err != nil {
		return err
	}
	missing := d.starter().Remove(ctx, name)
	if ignoreNotFound(missing) != nil {
		return missing
	}
	// The session is gone, and with it the way to find the rest again. So one failure stops nothing.
	errs := []error{d.deleteRemains(ctx, name, row.ID, followUps)}
	for _, schedule := range schedules {
		errs = append(errs, d.deleteScheduleHistories(ctx, schedule.ID))
	}
	for _, followUp := range followUps {
		errs = append(errs, ignoreNotFound(d.removeChild(ctx, followUp)))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return missing
}

// removeSchedules removes a session's schedules, and returns them.
func (d Deleter) removeSchedules(ctx context.Context, session string) ([]starter.Schedule, error) {
	if d.Temporal == nil || limits.CheckName(session) != nil {
		return nil, nil //nolint:nilerr // Another client can give a session such a name, but not a schedule of ours.
	}
	schedules, err := d.starter().Schedules(ctx, session)
	if err != nil || len(schedules) == 0 {
		return nil, err
	}
	return schedules, d.starter().RemoveSchedules(ctx, session)
}

// RemoveRun ends a chain's run or a batch, and deletes it with its histories. It returns
// [store.ErrNotFound] if there is none.
func (d Deleter) RemoveRun(ctx context.Context, id string) error {
	if err := d.starter().RemoveRun(ctx, id); err != nil {
		return err
	}
	if err := d.recordChildOutcome(ctx, id, store.FollowUpChain); err != nil {
		return err
	}
	lanes, err := d.openLanes(ctx, id) // Now that the batch has closed, it starts no more.
	// Temporal would end the lanes only in a moment, and an open workflow's history is left alone.
	errs := []error{err}
	for _, lane := range lanes {
		errs = append(errs, d.terminate(ctx, lane, wire.WorkflowLane, "the run was removed"), d.deleteHistories(ctx, lane, wire.WorkflowLane))
	}
	return errors.Join(append(errs, d.DeleteRunHistories(ctx, id))...)
}

// recordChildOutcome gives a child that is being removed its outcome, which a worker passes on. The history that
// the worker would learn it from is about to go.
func (d Deleter) recordChildOutcome(ctx context.Context, name string, kind store.FollowUpKind) error {
	followUp, err := d.Store.FollowUp(ctx, name)
	if err != nil || followUp.Kind != kind || followUp.Outcome != nil {
		return ignoreNotFound(err)
	}
	_, err = d.Store.UpdateFollowUp(ctx, name, func(child *store.FollowUp) error {
		child.Outcome = cmp.Or(child.Outcome, &store.Outcome{Status: string(api.StatusCancelled), Error: "it was removed", At: time.Now().UTC()})
		return nil
	})
	return ignoreNotFound(err)
}

func (d Deleter) removeChild(ctx context.Context, child store.FollowUp) error {
	switch child.Kind {
	case store.FollowUpChain:
		if err := d.RemoveRun(ctx, child.ID); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		return d.DeleteRunHistories(ctx, child.ID) // One that failed to open has only a history.
	case store.FollowUpAgent:
		row, err := d.Store.Session(ctx, child.ID)
		if ignoreNotFound(err) != nil || err == nil && row.Parent != child.Session { // The name has been used again.
			return err
		}
		return d.RemoveSession(ctx, child.ID)
	}
	return nil
}

// deleteRemains deletes what a session that is gone has left outside the store.
func (d Deleter) deleteRemains(ctx context.Context, name, id string, followUps []store.FollowUp) error {
	var errs []error
	if id != "" {
		errs = append(errs, d.withWorkbench(func(bench *kernel.Workbench) error { return bench.Remove(ctx, id) }))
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
		errs = append(errs, d.deleteHistories(ctx, workflow, api.WorkflowHold, wire.WorkflowOutbox))
	}
	return errors.Join(append(errs, d.deleteHistories(ctx, name, api.WorkflowAgentTurn))...)
}

// roomToRemove is about what an engine needs to start, and the databases to delete a session.
const roomToRemove = 4 << 20

// TooFullToRemove reports whether [Deleter.RemoveSession] needs [Deleter.RemoveFolders] to come first.
func TooFullToRemove(dataDir string) bool { return disk.Of(dataDir).Free < roomToRemove }

// RemoveFolders ends a session's kernels on this host and deletes its files, which takes no room.
func (d Deleter) RemoveFolders(ctx context.Context, name string) error {
	row, err := d.Store.Session(ctx, name)
	if err != nil {
		return ignoreNotFound(err)
	}
	return d.withWorkbench(func(bench *kernel.Workbench) error { return bench.Remove(ctx, row.ID) })
}
