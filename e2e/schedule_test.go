package e2e_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// fire triggers the schedule that has the session's name, and waits for the turn that it starts to end.
func (u user) fire(temporal client.Client) {
	u.t.Helper()
	latest := func() string {
		turn, _ := temporal.DescribeWorkflowExecution(u.t.Context(), u.session, "") // There may be none yet.
		if info := turn.GetWorkflowExecutionInfo(); info.GetCloseTime() != nil {
			return info.GetExecution().GetRunId()
		}
		return ""
	}
	before := latest()
	require.NoError(u.t, temporal.ScheduleClient().GetHandle(u.t.Context(), u.session).Trigger(u.t.Context(), client.ScheduleTriggerOptions{}))
	until(u.t, "the scheduled turn ends", func() bool { return !slices.Contains([]string{"", before}, latest()) })
}

// assertLastTurn checks that ls, why and schedule ls all show a status, and its cause.
func (u user) assertLastTurn(status, cause string) {
	u.t.Helper()
	rows := parse[[]object](u.t, u.expect(0, "ls", "--status", status, "--json").Stdout)
	row := slices.IndexFunc(rows, func(row object) bool { return row["session"] == u.session })
	require.GreaterOrEqual(u.t, row, 0, "%s is not %s", u.session, status)
	why := parse[object](u.t, u.expect(0, "why", u.session, "--json").Stdout)
	listed := parse[[]struct {
		LastTurn object `json:"last_turn"`
	}](u.t, u.expect(0, "schedule", "ls", u.session, "--json").Stdout)
	for _, state := range []object{rows[row], why, listed[0].LastTurn} {
		reason, _ := state["reason"].(string)
		assert.Equal(u.t, status, state["status"], u.session)
		assert.Contains(u.t, reason, cause, u.session)
	}
	assert.Contains(u.t, why["why"], status)
	assert.Contains(u.t, u.expect(0, "schedule", "ls", u.session).Stdout, status)
}

func TestScheduledTurnThatFailsShowsAsAFailure(t *testing.T) {
	t.Parallel()
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply {
		if r.Model == "locked" {
			return modeltest.Refusal(401, "Incorrect API key")
		}
		return ends
	})
	config := "agents: {gone: {}}\nproviders: {old: {type: openai, base_url: " + model.URL + "}}"
	e := testenv.Serve(t, testenv.Options{Config: config, Env: []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + model.URL}})
	add := func(session string, flags ...string) user {
		u := user{t, e.Env, session}
		u.expect(0, append([]string{"schedule", "add", session, "--id", session, "--every", "1d", "tick"}, flags...)...)
		return u
	}
	profiled, unborn, moved := add("profiled", "--agent", "gone"), add("unborn", "--agent", "gone"), add("moved", "--model", "old/x")
	locked, poor := add("locked", "--model", "openai/locked"), add("poor", "--budget-tokens", "1", "--budget-per", "1d")
	temporal := engineClient(t, e.Address)
	for _, u := range []user{profiled, moved, poor} {
		u.fire(temporal)
	}

	require.NoError(t, e.Stop())
	e.Env.WriteConfig(t, "{}")
	require.NoError(t, e.Restart())
	temporal = engineClient(t, e.Address)
	for _, u := range []user{profiled, unborn, moved, locked, poor, profiled, unborn} {
		u.fire(temporal)
	}
	profiled.assertLastTurn("failed", `"gone"`)
	unborn.assertLastTurn("failed", `"gone"`)
	moved.assertLastTurn("failed", "old/x")
	locked.assertLastTurn("failed", "Incorrect API key")
	poor.assertLastTurn("exhausted", "budget")

	add("unborn").fire(temporal)
	unborn.assertLastTurn("completed", "")
	assert.Equal(t, []any{"tick"}, unborn.show().values("user_message", "text"), "the wakes that it could not read are one")
}

func TestEngineBringsAStoredSchedulesCalendarsUpToDate(t *testing.T) {
	t.Parallel()
	e := testenv.Serve(t, testenv.Options{})
	const cron = "30 2 * * *"
	_, err := engineClient(t, e.Address).ScheduleClient().Create(t.Context(), client.ScheduleOptions{ // As the last release did.
		ID: "nightly", Spec: client.ScheduleSpec{CronExpressions: []string{cron}, TimeZoneName: "Europe/Berlin"},
		Memo: map[string]any{"session": "s"}, Paused: true,
		Action: &client.ScheduleWorkflowAction{
			ID: "wake/nightly", Workflow: api.WorkflowWake, TaskQueue: api.DefaultTaskQueue,
			Args: []any{api.WakeInput{Session: "s"}}, Memo: map[string]any{"cron": cron},
		},
	})
	require.NoError(t, err)
	u := user{t, e.Env, "s"}
	until(t, "the schedule is listed", func() bool { return strings.Contains(u.expect(0, "schedule", "ls").Stdout, "nightly") })
	require.NoError(t, e.Stop())
	require.NoError(t, e.Restart())

	service, gapEnds := engineClient(t, e.Address).WorkflowService(), time.Date(2027, time.March, 28, 1, 0, 0, 0, time.UTC)
	until(t, "the schedule has a time as the gap ends", func() bool {
		matching, err := service.ListScheduleMatchingTimes(t.Context(), &workflowservice.ListScheduleMatchingTimesRequest{
			Namespace: "default", ScheduleId: "nightly", StartTime: timestamppb.New(gapEnds.Add(-time.Second)), EndTime: timestamppb.New(gapEnds),
		})
		return err == nil && len(matching.GetStartTime()) == 1
	})
	assert.Regexp(t, `nightly +s +30 2 \* \* \* +Europe/Berlin +paused`, u.expect(0, "schedule", "ls").Stdout)
}
