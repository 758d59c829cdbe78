package starter_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store/sqlite"
)

const hourly = api.Duration(time.Hour)

func TestScheduleIsAddedOnceReplacedAndRemoved(t *testing.T) {
	t.Parallel()
	c, ctx, session, id := shared, t.Context(), "résumé "+rand.Text(), rand.Text()
	add := func(s starter.Schedule) starter.Schedule {
		s.Session = session
		added, err := c.AddSchedule(ctx, s)
		require.NoError(t, err)
		return added
	}
	before := time.Now().Truncate(time.Second)
	first := add(starter.Schedule{Every: hourly, Text: "look"})
	assert.WithinRange(t, first.Next[0], before.Add(time.Hour), time.Now().Add(time.Hour))
	assert.Equal(t, first, add(starter.Schedule{Every: hourly, Text: "look"}))

	add(starter.Schedule{ID: id, Every: hourly})
	named := add(starter.Schedule{ID: id, Cron: "0  9 29 2 *", Zone: "Asia/Tokyo", Text: "new", Turn: api.TurnInput{Agent: "a"}})
	assert.Equal(t, "02-29 09:00 +0900", named.Next[0].Format("01-02 15:04 -0700"))
	named.Next = nil
	assert.Equal(t, starter.Schedule{ID: id, Session: session, Cron: "0 9 29 2 *", Zone: "Asia/Tokyo", Text: "new", Turn: api.TurnInput{Agent: "a"}}, named)

	_, err := c.AddSchedule(ctx, starter.Schedule{ID: id, Session: "another", Every: hourly})
	require.ErrorIs(t, err, starter.ErrInvalid)
	_, err = c.AddSchedule(ctx, starter.Schedule{ID: id, Session: session, Cron: "0 0 30 2 *"})
	require.ErrorIs(t, err, starter.ErrInvalid)
	require.ErrorIs(t, c.RemoveSchedules(ctx, ""), starter.ErrInvalid)
	require.NoError(t, c.RemoveSchedules(ctx, "another"))
	require.NoError(t, c.RemoveSchedule(ctx, first.ID))
	require.ErrorIs(t, c.RemoveSchedule(ctx, first.ID), starter.ErrNoSchedule)
	left := must(c.Schedules(ctx, session))
	require.Len(t, left, 1)
	assert.Equal(t, named.Cron, left[0].Cron, "what was refused changed nothing")

	assert.Equal(t, first.ID, add(starter.Schedule{Every: hourly, Text: "look"}).ID)
	require.NoError(t, c.RemoveSchedules(ctx, session))
	assert.Empty(t, must(c.Schedules(ctx, session)))
}

func TestAFiringThatNoWorkerHasTakenEndsWithItsSchedule(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	db := must(sqlite.Open(ctx, filepath.Join(t.TempDir(), "store.db")))
	defer db.Close()
	c := starter.New(temporalClient, db, starter.Options{TaskQueue: rand.Text()})
	schedule := must(c.AddSchedule(ctx, starter.Schedule{Session: rand.Text(), Every: hourly}))
	handle := temporalClient.ScheduleClient().GetHandle(ctx, schedule.ID)
	require.NoError(t, handle.Trigger(ctx, client.ScheduleTriggerOptions{}))
	firings := must(handle.Describe(ctx)).Info.RunningWorkflows
	require.Len(t, firings, 1)

	interrupted, interrupt := context.WithCancel(ctx)
	removal := make(chan error)
	go func() { removal <- c.RemoveSchedule(interrupted, schedule.ID) }()
	isPaused := func() bool { return must(handle.Describe(ctx)).Schedule.State.Paused }
	require.Eventually(t, isPaused, testenv.Timeout, 10*time.Millisecond)
	interrupt()
	require.Error(t, <-removal)
	assert.False(t, isPaused(), "a removal that is cut short leaves the schedule as it was")

	require.NoError(t, c.RemoveSchedule(ctx, schedule.ID))
	firing := must(temporalClient.DescribeWorkflowExecution(ctx, firings[0].WorkflowID, ""))
	assert.Equal(t, enums.WORKFLOW_EXECUTION_STATUS_TERMINATED, firing.GetWorkflowExecutionInfo().GetStatus())
}

func TestBadScheduleIsRefusedWithWhatToDo(t *testing.T) {
	t.Parallel()
	session := rand.Text()
	for want, s := range map[string]starter.Schedule{
		"give one of them":        {Every: hourly, Cron: "@daily"},
		"got 500ms":               {Every: api.Duration(time.Second / 2)},
		"whole number of seconds": {Every: api.Duration(1500 * time.Millisecond)},
		"drop the zone":           {Every: hourly, Zone: "UTC"},
		"letters, digits":         {Every: hourly, ID: "a b"},
		"move the prompt":         {Every: hourly, Turn: api.TurnInput{Prompt: "go"}},
		`got "daily": write`:      {Cron: "daily"},
		`got " ": write`:          {Cron: " "},
		`minute "61"`:             {Cron: "61 * * * *"},
		"no date to come":         {Cron: "0 0 30 2 *"},
		"give that as tz":         {Cron: "CRON_TZ=UTC 0 0 * * *"},
		"give that as every":      {Cron: "@every 1ms"},
		`"Mars/Olympus"`:          {Cron: "@daily", Zone: "Mars/Olympus"},
		`"Local"`:                 {Cron: "@daily", Zone: "Local"},
	} {
		s.Session = session
		_, err := shared.AddSchedule(t.Context(), s)
		assert.ErrorIs(t, err, starter.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, must(shared.Schedules(t.Context(), session)))
}

// cronSchedule is one schedule, whose line a test replaces for each of its cases.
type cronSchedule struct {
	*testing.T
	id string
}

func newCronSchedule(t *testing.T) cronSchedule {
	t.Helper()
	t.Parallel()
	return cronSchedule{t, rand.Text()}
}

func (s cronSchedule) set(cron, zone string) error {
	_, err := shared.AddSchedule(s.Context(), starter.Schedule{ID: s.id, Session: s.id, Cron: cron, Zone: zone})
	return err
}

// firings returns what Temporal says are the times after from, up to to.
func (s cronSchedule) firings(from, to time.Time, layout string) (times []string) {
	request := &workflowservice.ListScheduleMatchingTimesRequest{
		Namespace: "default", ScheduleId: s.id, StartTime: timestamppb.New(from), EndTime: timestamppb.New(to),
	}
	for _, at := range must(temporalClient.WorkflowService().ListScheduleMatchingTimes(s.Context(), request)).GetStartTime() {
		times = append(times, at.AsTime().In(from.Location()).Format(layout))
	}
	return times
}

// night returns the firings from noon on the day before date to 08:00 on it.
func (s cronSchedule) night(date, zone string) string {
	from := must(time.ParseInLocation(time.DateTime, date+" 12:00:00", must(time.LoadLocation(zone)))).AddDate(0, 0, -1)
	return strings.Join(s.firings(from, from.AddDate(0, 0, 1).Add(-4*time.Hour), "15:04 -0700"), ", ")
}

// dates returns the days of 2084 on which a schedule in UTC fires, up to the end of a month.
func (s cronSchedule) dates(through time.Month) string {
	from := time.Date(2084, time.January, 1, 0, 0, 0, 0, time.UTC)
	return strings.Join(s.firings(from, from.AddDate(0, int(through), 0), "Jan2"), " ")
}

func TestScheduleOnTheNightsWhenTheClocksChange(t *testing.T) {
	s := newCronSchedule(t)
	for _, tt := range []struct{ zone, cron, date, want string }{
		{"Europe/Berlin", "30 2 * * *", "2027-03-28", "03:00 +0200"},
		{"Europe/Berlin", "30 2 * * *", "2027-10-31", "02:30 +0200"},
		{"Europe/Berlin", "30 2 * * *", "2100-03-28", "03:00 +0200"},
		{"Europe/Berlin", "30 1 * * *", "2027-10-31", "01:30 +0200"},
		{"Europe/Berlin", "0,30 2,3 * * *", "2027-03-28", "03:00 +0200, 03:30 +0200"},
		{"Europe/Berlin", "*/30 1-3 * * *", "2027-03-28", "01:00 +0100, 01:30 +0100, 03:00 +0200, 03:30 +0200"},
		{"Europe/Berlin", "*/30 2 * * *", "2027-10-31", "02:00 +0200, 02:30 +0200, 02:00 +0100, 02:30 +0100"},
		{"America/New_York", "30 2 * * *", "2027-03-14", "03:00 -0400"},
		{"America/New_York", "30 1 * * *", "2027-11-07", "01:30 -0400"},
		{"Australia/Sydney", "30 2 * * *", "2027-10-03", "03:00 +1100"},
		{"Australia/Sydney", "30 2 * * *", "2027-04-04", "02:30 +1100"},
		{"Australia/Lord_Howe", "15 2 * * *", "2027-10-03", "02:30 +1100"},
		{"Australia/Lord_Howe", "45 1 * * *", "2027-04-04", "01:45 +1100"},
		{"America/Santiago", "@daily", "2027-09-05", "01:00 -0300"},
		{"America/Santiago", "0 7 * * sun", "2027-09-05", "07:00 -0300"},
		{"America/Santiago", "30 23 * * *", "2027-04-04", "23:30 -0300"},
		{"America/Havana", "30 0 * * *", "2027-11-07", "00:30 -0400"},
	} {
		require.NoError(t, s.set(tt.cron, tt.zone))
		assert.Equal(t, tt.want, s.night(tt.date, tt.zone), "%+v", tt)
		assert.Equal(t, tt.zone, must(shared.Schedules(t.Context(), s.id))[0].Zone)
	}
}

func TestScheduleAwayFromTheChangesIsOneCalendarInItsZone(t *testing.T) {
	s := newCronSchedule(t)
	for _, cron := range []string{"30 9 * * mon-fri", "*/5 8-18 * * *", "0 3 1 * *", "0 9 * * mon#2", "0 9 13 * +fri", "0 9 29 2 *"} {
		require.NoError(t, s.set(cron, "Europe/Berlin"))
		spec := must(temporalClient.ScheduleClient().GetHandle(t.Context(), s.id).Describe(t.Context())).Schedule.Spec
		assert.Equal(t, "Europe/Berlin", spec.TimeZoneName, cron)
		assert.Len(t, spec.Calendars, 1, cron)
	}
}

func TestCronLineMeansWhatItDoesInClassicCron(t *testing.T) {
	s := newCronSchedule(t)
	for _, tt := range []struct {
		cron    string
		through time.Month
		want    string
	}{
		{"0 9 * * 1#2", 3, "Jan10 Feb14 Mar13"},
		{"0 9 * * TUE#5,7#1", 2, "Jan2 Feb6 Feb29"},
		{"0 9 * * 5L", 3, "Jan28 Feb25 Mar31"},
		{"0 9 1,L * *", 2, "Jan1 Jan31 Feb1 Feb29"},
		{"0 9 LW * *", 4, "Jan31 Feb29 Mar31 Apr28"},
		{"0 9 1W,15W * *", 4, "Jan3 Jan14 Feb1 Feb15 Mar1 Mar15 Apr3 Apr14"},
		{"0 9 2W,30W * *", 4, "Jan3 Jan31 Feb2 Mar2 Mar30 Apr3 Apr28"},
		{"0 9 * * 7 # not #2; Sundays", 1, "Jan2 Jan9 Jan16 Jan23 Jan30"},
		{"0 9 1-9 * +sat-sun", 1, "Jan1 Jan2 Jan8 Jan9"},
		{"0 9 1-7 * +1-7/2", 1, "Jan2 Jan3 Jan5 Jan7"},
		{"0 9 */10 feb-March *", 3, "Feb1 Feb11 Feb21 Mar1 Mar11 Mar21 Mar31"},
		{"0 9 20/5 * *", 1, "Jan20 Jan25 Jan30"},
		{"@monthly", 2, "Feb1 Mar1"},
		{"0 9 1 * * 2083,2085-2100", 12, ""},
		{"10,20 0 9 5 * * 2084-2100", 1, "Jan5 Jan5"},
	} {
		require.NoError(t, s.set(tt.cron, "UTC"))
		assert.Equal(t, tt.want, s.dates(tt.through), tt.cron)
	}
}

func TestLineWithTwoMeaningsIsRefusedWithALineForEach(t *testing.T) {
	s := newCronSchedule(t)
	for cron, want := range map[string][]string{
		"0 9 13 oct fri":     {"Oct6 Oct13 Oct20 Oct27", "Oct13"},
		"0 9 */9 oct tue":    {"Oct1 Oct3 Oct10 Oct17 Oct19 Oct24 Oct28 Oct31", "Oct10"},
		"0 0 9 L oct 1#2 *":  {"Oct9 Oct31", "never"},
		"0 0 9 1 * *":        {"Jan9", "Jan1 Feb1 Mar1 Apr1 May1 Jun1 Jul1 Aug1 Sep1 Oct1 Nov1 Dec1"},
		"0 9 13 10 fri 2084": {"Oct6 Oct13 Oct20 Oct27", "Oct13"},
	} {
		err := s.set(cron, "UTC")
		require.ErrorIs(t, err, starter.ErrInvalid, cron)
		var got []string
		for _, quoted := range regexp.MustCompile(`"(.*?)"`).FindAllStringSubmatch(err.Error(), -1)[1:] {
			if err := s.set(quoted[1], "UTC"); err != nil {
				assert.ErrorContains(t, err, "no date to come")
				got = append(got, "never")
			} else {
				got = append(got, s.dates(time.December))
			}
		}
		assert.Equal(t, want, got, cron)
	}
}

func TestTheRefusalSaysWhichMeaningClassicCronHas(t *testing.T) {
	for cron, want := range map[string]string{"0 9 13 * fri": "either, as classic", "0 9 */2 * fri": "both, as classic"} {
		assert.ErrorContains(t, starter.Schedule{Session: "s", Text: "t", Cron: cron}.Check(), want)
	}
}

func TestLineThatClassicCronLacksIsRefused(t *testing.T) {
	t.Parallel()
	for cron, want := range map[string]string{
		"0 22-2 * * *":                           `"22,23,0,1,2"`,
		"0 9 * * fri-mon":                        `"5,6,0,1"`,
		"0 9 1 nov-feb/2 *":                      `"11,1"`,
		"*/90 * * * *":                           "give an interval",
		"*/0 * * * *":                            "want a step",
		"0 0 9 ? * 2 *":                          "Sunday is 0",
		"0 9 * * 1#6":                            `weekday "1#6"`,
		"0 9 * * mon#weekly":                     `weekday "mon#weekly"`,
		"0 9 * * L":                              `weekday "L"`,
		"0 9 L-2 * *":                            `day "L-2"`,
		"0 9 1 ma *":                             `month "ma"`,
		"H 9 * * *":                              `minute "H"`,
		"0 9,,10 * * *":                          `hour ""`,
		"0 9 * * * /bin/backup":                  "a sixth field is a year",
		"@reboot":                                "write minute",
		"0 9 * * *;":                             "write minute",
		"# 0 9 * * *":                            "a sixth field",
		"0 9 * * * # mornings\n0 18 * * *":       "semicolon",
		strings.Repeat("@daily;", 10) + "@daily": "at most 10",
	} {
		err := starter.Schedule{Session: "s", Cron: cron}.Check()
		assert.ErrorIs(t, err, starter.ErrInvalid, cron)
		assert.ErrorContains(t, err, want)
	}
}

// drawnField is a field of a cron line, and the values that it stands for.
type drawnField struct {
	text   string
	values []int
}

// drawField draws *, a step over *, a range or a list. Half of the lists have only likely values.
func drawField(t *rapid.T, first, last int, likely ...int) (field drawnField) {
	start, end, step := first, last, 1
	switch kind := rapid.IntRange(0, 5).Draw(t, "kind"); kind {
	case 0, 1, 2:
		values := rapid.SampledFrom(likely)
		if kind == 2 {
			values = rapid.IntRange(first, last)
		}
		field.values = rapid.SliceOfN(values, 1, 3).Draw(t, "values")
		field.text = strings.ReplaceAll(strings.Trim(fmt.Sprint(field.values), "[]"), " ", ",")
		return field
	case 3:
		field.text = "*"
	case 4:
		step = rapid.IntRange(2, last/2).Draw(t, "step")
		field.text = "*/" + strconv.Itoa(step)
	default:
		start = rapid.IntRange(first, last).Draw(t, "start")
		end = rapid.IntRange(start, last).Draw(t, "end")
		field.text = fmt.Sprint(start, "-", end)
	}
	for value := start; value <= end; value += step {
		field.values = append(field.values, value)
	}
	return field
}

// classicCron looks at the clock each minute, as the daemon does. A line with a star for its minute or hour
// fires if the clock matches. Another fires if a minute matches that the clock has passed for the first time.
func classicCron(minute, hour, day, weekday drawnField, from, to time.Time) (times []string) {
	matches := func(clock time.Time) bool {
		return slices.Contains(minute.values, clock.Minute()) && slices.Contains(hour.values, clock.Hour()) &&
			slices.Contains(day.values, clock.Day()) && slices.Contains(weekday.values, int(clock.Weekday()))
	}
	var passed time.Time
	for now := from.Add(-4 * time.Hour); !now.After(to); now = now.Add(time.Minute) {
		clock := must(time.Parse(time.DateTime, now.Format(time.DateTime)))
		if passed.IsZero() {
			passed = clock
		}
		fires := false
		for passed.Before(clock) {
			passed = passed.Add(time.Minute)
			fires = fires || matches(passed)
		}
		if minute.text[0] == '*' || hour.text[0] == '*' || len(hour.values) == 24 {
			fires = matches(clock)
		}
		if fires && now.After(from) {
			times = append(times, now.Format(time.RFC3339))
		}
	}
	return times
}

// nextChange returns the first whole hour from now by which the zone's offset has changed, or a year from now.
func nextChange(now time.Time) time.Time {
	for range 365 * 24 {
		before := now.Format("-0700")
		now = now.Add(time.Hour)
		if now.Format("-0700") != before {
			break
		}
	}
	return now
}

func TestScheduleFiresWhenClassicCronWould(t *testing.T) {
	s := newCronSchedule(t)
	zones := strings.Fields(`Europe/Berlin America/New_York Europe/London Australia/Lord_Howe America/Santiago America/Havana
		Africa/Cairo Africa/Casablanca America/Nuuk America/St_Johns Pacific/Chatham Antarctica/Troll Asia/Kathmandu`)
	seeded.Check(t, func(t *rapid.T) {
		zone := rapid.SampledFrom(zones).Draw(t, "zone")
		minute, hour := drawField(t, 0, 59, 0, 15, 30, 45), drawField(t, 0, 23, 2, 1, 0, 3, 23, 22, 4)
		day, weekday := drawnField{"*", nil}, drawnField{"*", []int{0, 1, 2, 3, 4, 5, 6}}
		for date := range 31 {
			day.values = append(day.values, date+1)
		}
		switch rapid.IntRange(0, 3).Draw(t, "dates") {
		case 2:
			day = drawField(t, 1, 31, 1, 7, 8, 25, 31)
		case 3:
			weekday = drawField(t, 0, 6, 0, 6)
		}
		cron := strings.Join([]string{minute.text, hour.text, day.text, "*", weekday.text}, " ")
		require.NoError(t, s.set(cron, zone), cron)

		change := time.Date(rapid.IntRange(2020, 2097).Draw(t, "year"), time.January, 2, 0, 0, 0, 0, must(time.LoadLocation(zone)))
		for range 2 {
			change = nextChange(change)
			// Temporal's answer depends on where it starts, and has at most 1,000 times.
			from := change.Add(-time.Duration(rapid.IntRange(-90, 8*60).Draw(t, "minutes before")) * time.Minute)
			to := from.Add(time.Duration(min(72, 990/len(minute.values))) * time.Hour)
			require.Equal(t, classicCron(minute, hour, day, weekday, from, to), s.firings(from, to, time.RFC3339), "%s in %s from %s", cron, zone, from)
		}
	})
}

// store stores the schedule as the last release did. It is paused, so that no clock holds up its refresh.
func (s cronSchedule) store(cron, zone, queue string, edit func(*client.ScheduleSpec)) client.ScheduleHandle {
	spec := client.ScheduleSpec{CronExpressions: []string{cron}, TimeZoneName: zone}
	edit(&spec)
	handle := must(temporalClient.ScheduleClient().Create(s.Context(), client.ScheduleOptions{
		ID: s.id, Spec: spec, Memo: map[string]any{"session": s.id}, Paused: true,
		Action: &client.ScheduleWorkflowAction{
			ID: "wake/" + s.id, Workflow: api.WorkflowWake, TaskQueue: queue, Memo: map[string]any{"cron": cron},
			Args: []any{api.WakeInput{Session: s.id, Text: "look", Turn: api.TurnInput{Agent: "a"}}},
		},
	}))
	require.Eventually(s, func() bool { return len(must(shared.Schedules(s.Context(), s.id))) == 1 }, testenv.Timeout, 20*time.Millisecond)
	return handle
}

func TestStoredScheduleGetsNewCalendarsOnlyIfItsMeaningStays(t *testing.T) {
	t.Parallel()
	const zone, queue = "Europe/Berlin", "refreshed"
	asItIs := func(*client.ScheduleSpec) {}
	cases := []struct {
		cron, queue string
		edit        func(*client.ScheduleSpec)
		want        string
	}{
		{"30 2 * * *", queue, asItIs, "03:00 +0200"},
		{"30 2 25-31 * sun", queue, asItIs, "03:00 +0200"},
		{"30 2 20 * sun", queue, asItIs, ""},
		{"30 2 * * * *", queue, func(spec *client.ScheduleSpec) { spec.EndAt = time.Unix(1e9, 0).AddDate(90, 0, 0) }, "03:00 +0200"},
		{"0 5 * * 0#1", queue, asItIs, "05:00 +0200"},
		{"30 2 * * *", queue, func(spec *client.ScheduleSpec) { spec.CronExpressions[0] = "0 6 * * *" }, "06:00 +0200"},
		{"30 2 * * *", "another", asItIs, ""},
	}
	var stored []cronSchedule
	var before []*client.ScheduleDescription
	for _, tt := range cases {
		s := cronSchedule{t, rand.Text()}
		stored = append(stored, s)
		before = append(before, must(s.store(tt.cron, zone, tt.queue, tt.edit).Describe(t.Context())))
	}
	refresher := starter.New(temporalClient, nil, starter.Options{TaskQueue: queue})
	assert.Zero(t, must(refresher.RefreshSchedules(t.Context())))

	for i, tt := range cases {
		s := stored[i]
		assert.Equal(t, tt.want, s.night("2027-03-28", zone), tt.cron)
		got := must(shared.Schedules(t.Context(), s.id))[0]
		got.Next = nil
		assert.Equal(t, starter.Schedule{ID: s.id, Session: s.id, Cron: tt.cron, Zone: zone, Text: "look", Turn: api.TurnInput{Agent: "a"}, Paused: true}, got)
		after := must(temporalClient.ScheduleClient().GetHandle(t.Context(), s.id).Describe(t.Context()))
		assert.Equal(t, before[i].Schedule.Spec.EndAt, after.Schedule.Spec.EndAt)
		assert.Equal(t, before[i].Schedule.Policy, after.Schedule.Policy)
	}

	handle := temporalClient.ScheduleClient().GetHandle(t.Context(), stored[0].id)
	updated := must(handle.Describe(t.Context())).Info.LastUpdateAt
	must(refresher.RefreshSchedules(t.Context()))
	assert.Equal(t, updated, must(handle.Describe(t.Context())).Info.LastUpdateAt, "calendars that are right stay")
}

func TestAddingAStoredLineAgainGivesItTodaysMeaning(t *testing.T) {
	s := newCronSchedule(t)
	s.store("0 9 * * 1#2", "UTC", "unserved", func(*client.ScheduleSpec) {})
	assert.Equal(t, "Jan3 Jan10 Jan17 Jan24 Jan31", s.dates(time.January))
	require.NoError(t, s.set("0 9 * * 1#2", "UTC"))
	assert.Equal(t, "Jan10", s.dates(time.January))
}
