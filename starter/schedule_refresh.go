package starter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
)

// RefreshSchedules works out again the calendars of the task queue's cron schedules, and stores those that
// differ, as they do when a zone's rules have changed. It leaves calendars that somebody has changed in
// Temporal. It returns how many schedules have to wait, as a change now could cost them a firing. Each
// worker calls it.
func (c *Client) RefreshSchedules(ctx context.Context) (waiting int, _ error) {
	ids, err := c.scheduleIDs(ctx, "")
	errs := []error{err}
	for _, id := range ids {
		refresh := func(in client.ScheduleUpdateInput) (*client.ScheduleUpdate, error) {
			fresh, zone := c.refreshed(&in.Description)
			if fresh == nil {
				return nil, temporal.ErrSkipScheduleUpdate
			}
			if couldLoseFiring(&in.Description, time.Now().In(zone)) {
				waiting++
				return nil, temporal.ErrSkipScheduleUpdate
			}
			return &client.ScheduleUpdate{Schedule: fresh}, nil
		}
		err := c.temporal.ScheduleClient().GetHandle(ctx, id).Update(ctx, client.ScheduleUpdateOptions{DoUpdate: refresh})
		if err != nil && !notFound(err) {
			errs = append(errs, fmt.Errorf("refresh schedule %q: %w", id, err))
		}
	}
	return waiting, errors.Join(errs...)
}

// refreshed returns the schedule with new calendars and the zone of its lines, or nil if it is to stay as it is.
func (c *Client) refreshed(description *client.ScheduleDescription) (*client.Schedule, *time.Location) {
	s, stored := readSchedule("", description), *description.Schedule.Spec
	lines, err := parseCron(s.Cron)
	zone, zoneErr := time.LoadLocation(s.Zone)
	if err != nil || zoneErr != nil {
		return nil, nil
	}
	action := *description.Schedule.Action.(*client.ScheduleWorkflowAction) // Only that has a Cron.
	if action.TaskQueue != c.queue || !isAsWritten(stored, action.Memo) && !isTemporalsReading(stored, lines) {
		return nil, nil
	}
	spec := cronSpec(lines, zone)
	if fingerprint(spec) == fingerprint(stored) {
		return nil, nil
	}
	stored.Calendars, stored.TimeZoneName = spec.Calendars, spec.TimeZoneName
	action.Memo = maps.Clone(action.Memo)
	maps.Copy(action.Memo, s.memo(spec))
	fresh := description.Schedule
	fresh.Spec, fresh.Action = &stored, &action
	return &fresh, zone
}

// isTemporalsReading reports whether spec is what Temporal makes of the line, and means what it does here.
// An earlier release handed Temporal the line itself.
func isTemporalsReading(spec client.ScheduleSpec, lines []cronLine) bool {
	return len(lines) == 1 && len(spec.Calendars) == 1 && len(spec.Skip) == 0 && readCalendar(spec.Calendars[0]) == lines[0].calendar
}

// couldLoseFiring reports whether a firing is overdue, which Temporal may drop in an update, or the
// clocks are going back, so that the old calendars and the new could each leave a time to the other.
func couldLoseFiring(description *client.ScheduleDescription, now time.Time) bool {
	_, earlier := now.Add(-time.Hour).Zone()
	_, later := now.Add(time.Hour).Zone()
	next := description.Info.NextActionTimes
	return !description.Schedule.State.Paused && (later < earlier || len(next) > 0 && !next[0].After(now))
}
