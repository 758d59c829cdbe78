package starter_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
		`minute "61"`:             {Cron: "61 * * * *"},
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
