package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

const (
	// catchUpWindow is longer than any downtime. Temporal then finds all the missed firings due at
	// once, starts the first, and skips the rest as overlaps.
	catchUpWindow = 10 * 365 * 24 * time.Hour
	// listLag is how long AddSchedule waits for Temporal's list to show a new schedule.
	listLag = 10 * time.Second

	// memoSession is in a schedule's memo, so that a list can pass over those of other sessions.
	memoSession = "session"
	// These are in its action's memo, which an update can change: see [Schedule.memo].
	memoCron, memoZone, memoFingerprint = "cron", "tz", "calendars"
)

// ErrNoSchedule means that no schedule that wakes a session has the id.
var ErrNoSchedule = errors.New("no such schedule")

// AddSchedule adds a schedule, and returns it with its id, zone and next times. It replaces the
// session's schedule of the same id, so adding one twice makes one. The session need not exist.
func (c *Client) AddSchedule(ctx context.Context, s Schedule) (Schedule, error) {
	if err := s.complete(); err != nil {
		return s, err
	}
	if _, err := c.prepare(ctx, s.Session, &s.Turn); err != nil {
		return s, err
	}
	undo, err := c.putSchedule(ctx, s)
	if err != nil {
		return s, fmt.Errorf("add schedule %q: %w", s.ID, err)
	}
	added, err := c.schedule(ctx, s.ID)
	if err != nil {
		return s, err
	}
	if len(added.Next) == 0 && !added.Paused {
		return s, errors.Join(limits.Invalidf("cron: no date to come fits %.60q: %s", s.Cron, cronMend), undo())
	}
	return added, c.awaitListed(ctx, added)
}

// putSchedule creates or replaces a schedule, and returns the way to take that back.
func (c *Client) putSchedule(ctx context.Context, s Schedule) (undo func() error, _ error) {
	spec, err := s.spec(time.Now())
	if err != nil {
		return nil, err
	}
	action := &client.ScheduleWorkflowAction{
		ID: "wake/" + s.ID, Workflow: api.WorkflowWake, Args: []any{s.input()}, TaskQueue: c.queue, Memo: s.memo(spec),
	}
	handle, err := c.temporal.ScheduleClient().Create(ctx, client.ScheduleOptions{
		ID: s.ID, Spec: spec, Action: action, Memo: map[string]any{memoSession: s.Session},
		Overlap: enums.SCHEDULE_OVERLAP_POLICY_SKIP, CatchupWindow: catchUpWindow,
	})
	if !errors.Is(err, temporal.ErrScheduleAlreadyRunning) {
		return func() error { return handle.Delete(ctx) }, err
	}

	handle = c.temporal.ScheduleClient().GetHandle(ctx, s.ID)
	update := func(to client.Schedule) error {
		return handle.Update(ctx, client.ScheduleUpdateOptions{DoUpdate: func(client.ScheduleUpdateInput) (*client.ScheduleUpdate, error) {
			return &client.ScheduleUpdate{Schedule: &to}, nil
		}})
	}
	before, err := handle.Describe(ctx)
	if err != nil {
		return nil, err
	}
	old, after := readSchedule(s.ID, before), before.Schedule
	if old.Session != s.Session {
		return nil, limits.Invalidf("that id belongs to a schedule that does not wake %q: pick another", s.Session)
	}
	if old.Every != s.Every || old.Cron != s.Cron || old.Zone != s.Zone || fingerprint(*after.Spec) != fingerprint(spec) {
		after.Spec = &spec
	} else if old.input() == s.input() { // An update would drop a firing that is overdue.
		return func() error { return nil }, nil
	}
	after.Action = action
	return func() error { return update(before.Schedule) }, update(after)
}

// awaitListed sees to it that whoever lists or removes the session's schedules next finds this one.
func (c *Client) awaitListed(ctx context.Context, s Schedule) error {
	for deadline := time.Now().Add(listLag); time.Now().Before(deadline); {
		if ids, err := c.scheduleIDs(ctx, s.Session); err != nil || slices.Contains(ids, s.ID) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lookInterval):
		}
	}
	return nil // It is there, and will fire.
}

// Schedules returns the session's schedules, or with "" those of all sessions, by session and id.
func (c *Client) Schedules(ctx context.Context, session string) ([]Schedule, error) {
	ids, err := c.scheduleIDs(ctx, session)
	if err != nil {
		return nil, err
	}
	found := []Schedule{}
	for _, id := range ids {
		switch s, err := c.schedule(ctx, id); {
		case errors.Is(err, ErrNoSchedule): // The list lags behind a removal.
		case err != nil:
			return nil, err
		case session == "" || s.Session == session:
			row, err := c.Session(ctx, s.Session)
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return nil, err
			}
			s.LastTurn = row.State
			found = append(found, s)
		}
	}
	slices.SortFunc(found, func(a, b Schedule) int { return cmp.Or(cmp.Compare(a.Session, b.Session), cmp.Compare(a.ID, b.ID)) })
	return found, nil
}

// RemoveSchedule removes one schedule, or returns [ErrNoSchedule]. A wake that it has sent stays.
func (c *Client) RemoveSchedule(ctx context.Context, id string) error {
	if _, err := c.schedule(ctx, id); err != nil {
		return err
	}
	if err := c.temporal.ScheduleClient().GetHandle(ctx, id).Delete(ctx); err != nil && !notFound(err) {
		return fmt.Errorf("remove schedule %q: %w", id, err)
	}
	return nil
}

// RemoveSchedules removes each schedule that the session has, which may be none.
func (c *Client) RemoveSchedules(ctx context.Context, session string) error {
	if err := limits.CheckName(session); err != nil { // To Schedules, no name means all of them.
		return err
	}
	schedules, err := c.Schedules(ctx, session)
	for _, s := range schedules {
		if err := c.RemoveSchedule(ctx, s.ID); err != nil && !errors.Is(err, ErrNoSchedule) {
			return err
		}
	}
	return err
}

// scheduleIDs lists the schedules that may wake the session. One made by hand has no memo to tell by.
func (c *Client) scheduleIDs(ctx context.Context, session string) (ids []string, _ error) {
	if c.temporal == nil {
		return nil, errNoTemporal
	}
	entries, err := c.temporal.ScheduleClient().List(ctx, client.ScheduleListOptions{PageSize: pageSize})
	for err == nil && entries.HasNext() {
		var entry *client.ScheduleListEntry
		if entry, err = entries.Next(); err != nil {
			break
		}
		owner := fromPayload[string](entry.Memo.GetFields()[memoSession])
		if (owner != "" || entry.WorkflowType.Name == api.WorkflowWake) && (owner == "" || session == "" || owner == session) {
			ids = append(ids, entry.ID)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("list schedules: %w", err)
	}
	return ids, nil
}

func (c *Client) schedule(ctx context.Context, id string) (Schedule, error) {
	if c.temporal == nil {
		return Schedule{}, errNoTemporal
	}
	description, err := c.temporal.ScheduleClient().GetHandle(ctx, id).Describe(ctx)
	if err == nil {
		if s := readSchedule(id, description); s.Session != "" {
			return s, nil
		}
	}
	if err == nil || id == "" || notFound(err) {
		err = ErrNoSchedule
	}
	return Schedule{}, fmt.Errorf("schedule %q: %w", id, err)
}

// readSchedule gives no session to a schedule that does something other than wake one.
func readSchedule(id string, description *client.ScheduleDescription) Schedule {
	action, ok := description.Schedule.Action.(*client.ScheduleWorkflowAction)
	if !ok || action.Workflow != api.WorkflowWake || len(action.Args) == 0 {
		return Schedule{}
	}
	in, spec := fromPayload[api.WakeInput](action.Args[0]), description.Schedule.Spec
	s := Schedule{
		ID: id, Session: in.Session, Text: in.Text, Turn: in.Turn, Next: []time.Time{},
		Cron: fromPayload[string](action.Memo[memoCron]), Zone: spec.TimeZoneName, Paused: description.Schedule.State.Paused,
	}
	if isAsWritten(*spec, action.Memo) {
		s.Zone = fromPayload[string](action.Memo[memoZone])
	}
	if len(spec.Intervals) > 0 {
		s.Every = api.Duration(spec.Intervals[0].Every)
	}
	zone, _ := time.LoadLocation(s.Zone) // The server may know a zone that this machine does not.
	for _, next := range description.Info.NextActionTimes {
		s.Next = append(s.Next, next.In(cmp.Or(zone, time.UTC)))
	}
	return s
}

// fromPayload reads as much as it can: a schedule may have been made or changed by hand.
func fromPayload[T any](value any) (decoded T) {
	if payload, _ := value.(*common.Payload); payload != nil {
		_ = converter.GetDefaultDataConverter().FromPayload(payload, &decoded)
	}
	return decoded
}
