package starter

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/temporal/cron"
	"github.com/dormouse/dormouse/store"
)

const (
	maxEvery = api.Duration(365 * 24 * time.Hour)
	// catchUpWindow is longer than any downtime. Temporal then finds all the missed firings due at
	// once, starts the first, and skips the rest as overlaps.
	catchUpWindow = 10 * 365 * 24 * time.Hour
	// listLag is how long AddSchedule waits for Temporal's list to show a new schedule.
	listLag = 10 * time.Second
	// firingGrace is how long RemoveSchedule lets a firing go on. One takes milliseconds, unless no worker takes it.
	firingGrace = 10 * time.Second

	// memoSession is in a schedule's memo, so that a list can pass over those of other sessions.
	memoSession = "session"
	// These are in its action's memo, which an update can change: see [Schedule.memo].
	memoCron, memoZone, memoFingerprint = "cron", "tz", "calendars"
)

// ErrNoSchedule means that no schedule that wakes a session has the id.
var ErrNoSchedule = errors.New("no such schedule")

var scheduleID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$`)

// Schedule wakes one session again and again. It has either Every or Cron.
type Schedule struct {
	// ID defaults to one made from the session, the times and the text.
	ID      string `json:"id"`
	Session string `json:"session"`
	// Every is a whole number of seconds, from 1s to 365d. It counts from when the schedule is added.
	Every api.Duration `json:"every,omitempty"`
	// Cron has five fields, or is a word such as "@daily". Several such lines, separated by semicolons,
	// fire at the times of each.
	Cron string `json:"cron,omitempty"`
	// Zone is the IANA name of the time zone that Cron is read in. It defaults to this machine's.
	Zone string `json:"tz,omitempty"`
	Text string `json:"text"`
	// Turn holds the settings of each turn that the schedule starts. An open turn keeps its own. Its Context
	// is for each wake, whether or not a turn is open.
	Turn api.TurnInput `json:"turn_input,omitzero"`

	// Next holds up to ten coming times, in Zone or else in UTC. Temporal sets it, and Paused.
	Next   []time.Time `json:"next"`
	Paused bool        `json:"paused,omitempty"`
	// LastTurn is where the session's latest turn stands, whatever started it. [Client.Schedules] sets it,
	// once the session exists.
	LastTurn api.State `json:"last_turn,omitzero"`
}

// Check returns an [ErrInvalid] for what can be seen to be wrong without asking Temporal.
func (s Schedule) Check() error {
	if err := limits.CheckName(s.Session); err != nil {
		return err
	}
	if err := s.input().Validate(); err != nil {
		return invalid(err)
	}
	switch {
	case s.ID != "" && !scheduleID.MatchString(s.ID):
		return limits.Invalidf("id: got %.60q, want up to 100 letters, digits, dots, dashes and underscores", s.ID)
	case (s.Every == 0) == (s.Cron == ""):
		return limits.Invalidf("a schedule has an interval or a cron line: give one of them")
	case s.Cron != "":
		return s.checkCron()
	case s.Every < api.Duration(time.Second) || s.Every > maxEvery || s.Every%api.Duration(time.Second) != 0:
		return limits.Invalidf("every: got %s, want a whole number of seconds from 1s to 365d", s.Every)
	case s.Zone != "":
		return limits.Invalidf("tz: an interval is the same in every zone: drop the zone, or give a cron line")
	}
	return nil
}

func (s Schedule) checkCron() error {
	if err := cron.Check(s.Cron); err != nil {
		return limits.Invalidf("cron: %v", err)
	}
	if s.Zone != "" && !isZone(s.Zone) {
		return limits.Invalidf("tz: got %.60q, want an IANA name, such as Europe/Berlin or UTC", s.Zone)
	}
	return nil
}

// complete checks the schedule, and fills in its defaults.
func (s *Schedule) complete() error {
	if err := s.Check(); err != nil {
		return err
	}
	s.Cron = strings.Join(strings.Fields(s.Cron), " ")
	if s.Cron != "" && s.Zone == "" {
		s.Zone = localZone()
		if s.Zone == "" {
			return limits.Invalidf("tz: this machine's zone has no IANA name: give one, such as Europe/Berlin")
		}
	}
	if s.ID == "" {
		parts := []any{s.Session, s.Every, s.Cron, s.Zone, s.Text}
		if s.Turn.Context != "" { // One customer's schedule must not replace another's.
			parts = append(parts, s.Turn.Context)
		}
		sum, err := digest(parts...)
		if err != nil {
			return err
		}
		s.ID = fmt.Sprintf("sch_%.12s", sum)
	}
	return nil
}

func (s Schedule) input() api.WakeInput {
	return api.WakeInput{Session: s.Session, Text: s.Text, Turn: s.Turn}
}

func (s Schedule) spec(now time.Time) (client.ScheduleSpec, error) {
	if s.Cron == "" {
		// Temporal counts intervals from 1970, so that every hourly schedule would fire at once.
		every := time.Duration(s.Every)
		return client.ScheduleSpec{Intervals: []client.ScheduleIntervalSpec{{Every: every, Offset: time.Duration(now.Unix()) * time.Second % every}}}, nil
	}
	lines, err := cron.Parse(s.Cron)
	if err != nil {
		return client.ScheduleSpec{}, err
	}
	zone, err := time.LoadLocation(s.Zone)
	if err != nil {
		return client.ScheduleSpec{}, err
	}
	return cron.Spec(lines, zone), nil
}

// memo returns the memo of the schedule's action, with what cannot be read back from spec.
func (s Schedule) memo(spec client.ScheduleSpec) map[string]any {
	return map[string]any{memoCron: s.Cron, memoZone: s.Zone, memoFingerprint: fingerprint(spec)}
}

// fingerprint is a hash of the parts of a spec that depend on its zone.
func fingerprint(spec client.ScheduleSpec) string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Append(nil, spec.TimeZoneName, spec.Calendars, spec.Skip)))
}

// isAsWritten reports whether spec still has the calendars that were stored together with memo.
func isAsWritten(spec client.ScheduleSpec, memo map[string]any) bool {
	return fingerprint(spec) == fromPayload[string](memo[memoFingerprint])
}

// localZone returns the IANA name of this machine's zone, or "". Package time knows it only as "Local".
func localZone() string {
	name, set := os.LookupEnv("TZ")
	if !set {
		name = "/etc/localtime"
	}
	name = strings.TrimPrefix(name, ":")
	if !filepath.IsAbs(name) {
		switch {
		case name == "":
			return "UTC"
		case isZone(name):
			return name
		}
		return ""
	}
	target, _ := os.Readlink(name) // It may be a copy, or missing.
	debian, _ := os.ReadFile("/etc/timezone")
	for _, path := range []string{name, target, "zoneinfo/" + strings.TrimSpace(string(debian))} {
		if _, zone, _ := strings.Cut(path, "zoneinfo/"); isZone(zone) {
			return zone
		}
	}
	if abbreviation, _ := time.Now().Zone(); abbreviation == "UTC" {
		return "UTC"
	}
	return ""
}

func isZone(name string) bool {
	_, err := time.LoadLocation(name)
	return err == nil && name != "" && name != "Local"
}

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
		return s, errors.Join(limits.Invalidf("cron: no date to come fits %.60q: %s", s.Cron, cron.Advice), undo())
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

// awaitListed waits until Temporal's list has the schedule, so that whoever lists or removes the session's next finds it.
func (c *Client) awaitListed(ctx context.Context, s Schedule) error {
	for deadline := time.Now().Add(listLag); time.Now().Before(deadline); {
		if ids, err := c.scheduleIDs(ctx, s.Session); err != nil || slices.Contains(ids, s.ID) {
			return err
		}
		if err := sleep(ctx, lookInterval); err != nil {
			return err
		}
	}
	return nil // The schedule exists, and will fire, though the list lags.
}

// Schedules returns the session's schedules, or with "" those of all sessions, by session and id.
func (c *Client) Schedules(ctx context.Context, session string) ([]Schedule, error) {
	found, _, err := c.ListSchedules(ctx, session, store.Page{})
	slices.SortFunc(found, func(a, b Schedule) int { return cmp.Or(cmp.Compare(a.Session, b.Session), cmp.Compare(a.ID, b.ID)) })
	return found, err
}

// RemoveSchedule removes one schedule, or returns [ErrNoSchedule]. A wake that it has sent stays. A firing that is
// under way gets 10 seconds to send its wake, and is then terminated.
func (c *Client) RemoveSchedule(ctx context.Context, id string) error {
	s, err := c.schedule(ctx, id)
	if err != nil {
		return err
	}
	handle := c.temporal.ScheduleClient().GetHandle(ctx, id)
	err = c.endFirings(ctx, handle)
	if err == nil {
		err = handle.Delete(ctx)
	}
	if err == nil || notFound(err) {
		return nil
	}
	if !s.Paused { // The schedule stays, so it must go on firing.
		err = errors.Join(err, handle.Unpause(context.WithoutCancel(ctx), client.ScheduleUnpauseOptions{}))
	}
	return fmt.Errorf("remove schedule %q: %w", id, err)
}

// endFirings pauses a schedule, and returns once none of its firings is open. They would outlive it.
func (c *Client) endFirings(ctx context.Context, schedule client.ScheduleHandle) error {
	if err := schedule.Pause(ctx, client.SchedulePauseOptions{Note: "It is being removed."}); err != nil {
		return err
	}
	description, err := schedule.Describe(ctx)
	if err != nil {
		return err
	}
	grace, stop := context.WithTimeout(ctx, firingGrace)
	defer stop()
	for _, firing := range description.Info.RunningWorkflows {
		// Terminating one that a worker has begun would not stop it from waking the session.
		if c.temporal.GetWorkflow(grace, firing.WorkflowID, firing.FirstExecutionRunID).Get(grace, nil) == nil {
			continue
		}
		if err := ignoreNotFound(c.temporal.TerminateWorkflow(ctx, firing.WorkflowID, "", "the schedule was removed")); err != nil {
			return err
		}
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
		entry, err = entries.Next()
		if err != nil {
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

// readSchedule returns the zero Schedule for one that does something other than wake a session.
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
	lines, err := cron.Parse(s.Cron)
	zone, zoneErr := time.LoadLocation(s.Zone)
	if err != nil || zoneErr != nil {
		return nil, nil
	}
	action := *description.Schedule.Action.(*client.ScheduleWorkflowAction) // No other action has a cron line.
	if action.TaskQueue != c.queue || !isAsWritten(stored, action.Memo) && !cron.IsTemporalsReading(stored, lines) {
		return nil, nil
	}
	spec := cron.Spec(lines, zone)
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

// couldLoseFiring reports whether a firing is overdue, which Temporal may drop in an update, or the
// clocks are going back, so that the old calendars and the new could each leave a time to the other.
func couldLoseFiring(description *client.ScheduleDescription, now time.Time) bool {
	_, earlier := now.Add(-time.Hour).Zone()
	_, later := now.Add(time.Hour).Zone()
	next := description.Info.NextActionTimes
	return !description.Schedule.State.Paused && (later < earlier || len(next) > 0 && !next[0].After(now))
}
