package workflows_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// firings waits until a schedule has started so many workflows, and returns their ids and results.
func (r *rig) firings(schedule client.ScheduleHandle, n int) (ids []string, results []api.WakeResult) {
	r.Helper()
	var recent []client.ScheduleActionResult
	r.eventually("the schedule fires", func() bool {
		if description, err := schedule.Describe(r.ctx); err == nil {
			recent = description.Info.RecentActions
		}
		return len(recent) >= n
	})
	for _, action := range recent {
		var result api.WakeResult
		started := action.StartWorkflowResult
		require.NoError(r, temporal.GetWorkflow(r.ctx, started.WorkflowID, started.FirstExecutionRunID).Get(r.ctx, &result))
		ids, results = append(ids, started.WorkflowID), append(results, result)
	}
	return ids, results
}

func (r *rig) addSchedule(every time.Duration) client.ScheduleHandle {
	r.Helper()
	s, err := r.client.AddSchedule(r.ctx, starter.Schedule{Session: r.name, Every: api.Duration(every), Text: "tick"})
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, r.client.RemoveSchedules(r.ctx, r.name)) })
	return temporal.ScheduleClient().GetHandle(r.ctx, s.ID)
}

func (r *rig) latestTurn() *starter.Turn {
	r.Helper()
	turn, err := r.client.Attach(r.ctx, r.name)
	require.NoError(r, err)
	return turn
}

func TestADayOfMissedFiringsIsOneWake(t *testing.T) {
	r := scripted(t, modeltest.Text("Done."))
	schedule, now := r.addSchedule(time.Hour), time.Now()
	for n := 1; n <= 2; n++ { // However they come, the later ones find that the first has woken the session.
		end := now.Add(time.Duration(n-3) * 12 * time.Hour)
		require.NoError(t, schedule.Backfill(r.ctx, client.ScheduleBackfillOptions{Backfill: []client.ScheduleBackfill{{Start: end.Add(-12 * time.Hour), End: end}}}))
		r.firings(schedule, n)
	}
	ids, results := r.firings(schedule, 2)
	for i, result := range results {
		assert.Equal(t, api.WakeResult{WokeAt: results[0].WokeAt, Skipped: i > 0}, result)
	}
	r.completes(r.latestTurn())
	assert.Equal(t, []store.UserMessage{{Text: "tick", Source: store.SourceSchedule, From: schedule.GetID()}}, bodies[store.UserMessage](r))
	r.record("-woke", &history.History{Events: r.historyOf(ids[0], "")})
	r.record("-skipped", &history.History{Events: r.historyOf(ids[1], "")})
}

func TestFiringsWhileTheAgentWorksAreOneWake(t *testing.T) {
	release := make(chan struct{})
	r := newRig(t, func(request modeltest.Request) modeltest.Reply {
		select {
		case <-release:
		case <-request.Gone:
		}
		return modeltest.Text("Done.")
	})
	turn, schedule := r.prompt(), r.addSchedule(time.Hour)
	r.model.Await(t, 1)
	for n := 1; n <= 3; n++ {
		require.NoError(t, schedule.Trigger(r.ctx, client.ScheduleTriggerOptions{}))
		_, results := r.firings(schedule, n)
		require.False(t, results[n-1].Skipped)
	}
	close(release)
	r.completes(turn)
	messages := bodies[store.UserMessage](r)
	require.Len(t, messages, 2)
	assert.Equal(t, "tick", messages[1].Text)
}

func TestWakeCanBeStartedByHand(t *testing.T) {
	r := scripted(t, modeltest.Text("Done."))
	start := func(id string, input any) error {
		run, err := temporal.ExecuteWorkflow(r.ctx, client.StartWorkflowOptions{ID: id, TaskQueue: r.name}, api.WorkflowWake, input)
		require.NoError(t, err)
		return run.Get(r.ctx, nil)
	}
	for want, input := range map[string]any{
		"session: it is missing": nil,
		`unknown key "txt"`:      map[string]any{"session": r.name, "txt": "hello"},
		"turn_input: max_steps":  map[string]any{"session": r.name, "turn_input": map[string]any{"max_steps": 0}},
		"this workflow's own id": api.WakeInput{Session: r.name + "-wake"},
	} {
		assert.ErrorContains(t, start(r.name+"-wake", input), want)
	}
	require.NoError(t, start(r.name+"-wake", api.WakeInput{Session: r.name, Text: "hello", Turn: api.TurnInput{Model: "openai/other"}}))
	r.completes(r.latestTurn())
	assert.Equal(t, []store.UserMessage{{Text: "hello", Source: store.SourceSignal}}, bodies[store.UserMessage](r))
	assert.Equal(t, "other", r.model.Requests()[0].Model)
}

func TestRefusedWakeFailsTheSessionAndRevivesNoSchema(t *testing.T) {
	r := scripted(t, modeltest.Code(`await runtime.finish({"n": 1})`), modeltest.Text("Done."))
	r.completes(r.start(api.TurnInput{Prompt: "count", ResultSchema: numberSchema}))
	state := func() api.State {
		row, err := r.client.Session(r.ctx, r.name)
		require.NoError(t, err)
		return row.State
	}
	r.ends(r.start(api.TurnInput{Prompt: "go", Agent: "nobody"}), api.StatusFailed)
	assert.Equal(t, api.StatusCompleted, state().Status, "whoever sent the prompt was told")

	r.ends(r.wake(api.Wake{Text: "tick", Turn: &api.TurnInput{Agent: "nobody"}}), api.StatusFailed)
	assert.Equal(t, api.StatusFailed, state().Status)
	assert.Contains(t, state().Reason, "nobody")

	r.completes(r.wake(api.Wake{Text: "tock"}))
	assert.Len(t, r.model.Requests(), 2, "the model is not reminded to finish")
}
