package starter_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
)

const hourly = api.Duration(time.Hour)

func TestScheduleIsAddedOnceReplacedAndRemoved(t *testing.T) {
	t.Parallel()
	c, ctx, session, id := connect(), t.Context(), "résumé "+rand.Text(), rand.Text()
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

func TestBadScheduleIsRefusedWithItsMend(t *testing.T) {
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
		"Minute":                  {Cron: "61 * * * *"},
		"no date to come":         {Cron: "0 0 30 2 *"},
		"give that as tz":         {Cron: "CRON_TZ=UTC 0 0 * * *"},
		"give that as every":      {Cron: "@every 1ms"},
		`"Mars/Olympus"`:          {Cron: "@daily", Zone: "Mars/Olympus"},
		`"Local"`:                 {Cron: "@daily", Zone: "Local"},
	} {
		s.Session = session
		_, err := connect().AddSchedule(t.Context(), s)
		assert.ErrorIs(t, err, starter.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, must(connect().Schedules(t.Context(), session)))
}

// docs/reference/schedules.md has this table.
func TestDailyScheduleOnTheNightsWhenTheClocksChange(t *testing.T) {
	t.Parallel()
	session := rand.Text()
	for _, tt := range []struct {
		zone, cron, day string
		want            []string
	}{
		{"Europe/Berlin", "30 2 * * *", "2027-03-28", nil},
		{"Europe/Berlin", "30 2 * * *", "2027-10-31", []string{"02:30 CET"}},
		{"America/New_York", "30 2 * * *", "2027-03-14", nil},
		{"America/New_York", "30 2 * * *", "2027-11-07", []string{"02:30 EST"}},
		{"America/New_York", "30 1 * * *", "2027-03-14", []string{"01:30 EST"}},
		{"America/New_York", "30 1 * * *", "2027-11-07", []string{"01:30 EDT", "01:30 EST"}},
		{"Australia/Sydney", "30 2 * * *", "2027-10-03", nil},
		{"Australia/Sydney", "30 2 * * *", "2027-04-04", []string{"02:30 AEST"}},
	} {
		s := must(connect().AddSchedule(t.Context(), starter.Schedule{Session: session, Cron: tt.cron, Zone: tt.zone}))
		zone := must(time.LoadLocation(tt.zone))
		day := must(time.ParseInLocation(time.DateOnly, tt.day, zone))
		matching := must(dial().WorkflowService().ListScheduleMatchingTimes(t.Context(), &workflowservice.ListScheduleMatchingTimesRequest{
			Namespace: "default", ScheduleId: s.ID, StartTime: timestamppb.New(day.AddDate(0, 0, -1)), EndTime: timestamppb.New(day.AddDate(0, 0, 2)),
		})).GetStartTime()
		require.GreaterOrEqual(t, len(matching), 2, "the days before and after have one each")
		var got []string
		for _, at := range matching[1 : len(matching)-1] {
			got = append(got, at.AsTime().In(zone).Format("15:04 MST"))
		}
		assert.Equal(t, tt.want, got, "%+v", tt)
	}
	require.NoError(t, connect().RemoveSchedules(t.Context(), session))
}
