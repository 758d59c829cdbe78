package starter_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/starter"
)

// store stores the schedule as the last release did. It is paused, so that no clock holds up its refresh.
func (s cronSchedule) store(cron, zone, queue string, edit func(*client.ScheduleSpec)) client.ScheduleHandle {
	spec := client.ScheduleSpec{CronExpressions: []string{cron}, TimeZoneName: zone}
	edit(&spec)
	handle := must(dial().ScheduleClient().Create(s.Context(), client.ScheduleOptions{
		ID: s.id, Spec: spec, Memo: map[string]any{"session": s.id}, Paused: true,
		Action: &client.ScheduleWorkflowAction{
			ID: "wake/" + s.id, Workflow: api.WorkflowWake, TaskQueue: queue, Memo: map[string]any{"cron": cron},
			Args: []any{api.WakeInput{Session: s.id, Text: "look", Turn: api.TurnInput{Agent: "a"}}},
		},
	}))
	require.Eventually(s, func() bool { return len(must(connect().Schedules(s.Context(), s.id))) == 1 }, testenv.Patience, 20*time.Millisecond)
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
		stored, before = append(stored, s), append(before, must(s.store(tt.cron, zone, tt.queue, tt.edit).Describe(t.Context())))
	}
	refresher := starter.New(dial(), nil, starter.Options{TaskQueue: queue})
	assert.Zero(t, must(refresher.RefreshSchedules(t.Context())))

	for i, tt := range cases {
		s := stored[i]
		assert.Equal(t, tt.want, s.night("2027-03-28", zone), tt.cron)
		got := must(connect().Schedules(t.Context(), s.id))[0]
		got.Next = nil
		assert.Equal(t, starter.Schedule{ID: s.id, Session: s.id, Cron: tt.cron, Zone: zone, Text: "look", Turn: api.TurnInput{Agent: "a"}, Paused: true}, got)
		after := must(dial().ScheduleClient().GetHandle(t.Context(), s.id).Describe(t.Context()))
		assert.Equal(t, before[i].Schedule.Spec.EndAt, after.Schedule.Spec.EndAt)
		assert.Equal(t, before[i].Schedule.Policy, after.Schedule.Policy)
	}

	handle := dial().ScheduleClient().GetHandle(t.Context(), stored[0].id)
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
