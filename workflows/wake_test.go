package workflows_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"

	"github.com/dormouse/dormouse/api"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func TestTimerWakesAndRenewsSteps(t *testing.T) {
	nap := Code("await runtime.wait(0.05, 'a nap')")
	r := scripted(t, nap, nap, nap)

	assert.Equal(t, 4, r.completes(r.start(api.TurnInput{Prompt: "go", MaxSteps: 1})).Steps)
	assert.Equal(t, append([]string{"go"}, slices.Repeat([]string{"Woken by the timer: a nap"}, 3)...), r.heard())
}

func TestStatusSaysWhyAndUntilWhen(t *testing.T) {
	r := scripted(t, Code("await runtime.wait(30 * 86400, 'next month')"), Code("await runtime.wait()"))
	turn := r.prompt()

	state := r.asleep(turn, "next month")
	assert.Equal(t, 1, state.Step)
	assert.WithinDuration(t, time.Now().Add(30*24*time.Hour), state.WakeAt, time.Hour)
	assert.Contains(t, fmt.Sprint(r.history("")), "waiting: next month")
	row, err := r.client.Session(r.ctx, r.name)
	require.NoError(t, err)
	assert.Equal(t, state, row.State, "the store says the same")

	r.wake(api.Wake{})
	assert.Equal(t, api.State{Status: api.StatusYielded, Step: 2, Reason: "wait"}, r.asleep(turn, "wait"))
}

func TestEveryPayloadReachesTheModel(t *testing.T) {
	binary := []byte{0xff, 0x00}
	cases := []struct {
		payloads []any
		want     string
	}{
		{nil, "Woken by a signal, with no message."},
		{[]any{nil}, "Woken by a signal, with no message."},
		{[]any{"green"}, "Woken by a signal: green"},
		{[]any{json.RawMessage(`{"text":"green"}`)}, "Woken by a signal: green"},
		{[]any{42}, "Woken by a signal: 42"},
		{[]any{[]int{1}}, "Woken by a signal: [1]"},
		{[]any{json.RawMessage(`{"text":"green","build":7}`)}, `Woken by a signal: {"text":"green","build":7}`},
		{[]any{json.RawMessage(`{"text":7}`)}, `Woken by a signal: {"text":7}`},
		{[]any{"a", 2}, `Woken by a signal: ["a", 2]`},
		{[]any{[]byte("not JSON")}, "Woken by a signal: not JSON"},
		{[]any{binary}, "Woken by a signal: base64:/wA="},
		{[]any{converter.NewRawValue(&common.Payload{Data: []byte("no encoding")})}, "Woken by a signal: no encoding"},
	}
	r := newRig(t, func(Request) Reply { return Code("await runtime.wait()") })
	r.prompt()
	r.model.Await(t, 1)

	for i, test := range cases {
		payloads, err := converter.GetDefaultDataConverter().ToPayloads(test.payloads...)
		require.NoError(t, err)
		_, err = temporal.WorkflowService().SignalWorkflowExecution(r.ctx, &workflowservice.SignalWorkflowExecutionRequest{
			Namespace: client.DefaultNamespace, WorkflowExecution: &common.WorkflowExecution{WorkflowId: r.name},
			SignalName: api.SignalWake, Input: payloads,
		})
		require.NoError(t, err)
		assert.Regexp(t, `^\[\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ\]\n`, r.model.Await(t, i+2).Last().Content)
		assert.Equal(t, test.want, r.heard()[i+1])
	}
}

func TestFirstTimerDoesNotEndTheSecondWait(t *testing.T) {
	r := scripted(t, Code("await runtime.wait(3600, 'first')"), Code("await runtime.wait(7200, 'second')"))
	turn := r.prompt()
	r.asleep(turn, "first")

	r.wake(api.Wake{Text: "early"})
	r.asleep(turn, "second")

	assert.Equal(t, 2, count(r.history(""), enums.EVENT_TYPE_TIMER_STARTED))
	assert.Equal(t, 1, count(r.history(""), enums.EVENT_TYPE_TIMER_CANCELED), "the first timer can no longer fire")
}

func TestWakeDuringStepIsStoredAtOnceAndSeenOnce(t *testing.T) {
	for name, reply := range map[string]Reply{"a last response": Text("bye"), "a cell": Code("1"), "a wait": Code("await runtime.wait()")} {
		t.Run(name, func(t *testing.T) {
			release := make(chan struct{})
			reply.Hang, reply.Release = true, release
			r := scripted(t, reply)
			turn := r.prompt()
			r.model.Await(t, 1)

			r.wake(api.Wake{Text: "one"})
			r.wake(api.Wake{Text: "two"})
			r.eventually("both wakes are in the inbox", func() bool {
				inbox, _ := r.store.Inbox(r.ctx, r.name)
				return len(inbox) == 2
			})
			close(release)

			assert.Equal(t, 2, r.completes(turn).Steps)
			assert.Equal(t, []string{"go", "Woken by a signal: one", "Woken by a signal: two"}, r.heard())
		})
	}
}

func TestWakeIsReadThoughTheStoreIsAheadOfTheHistory(t *testing.T) {
	r := scripted(t, Code("await runtime.wait()"))
	turn := r.prompt()
	r.asleep(turn, "wait")

	// What a backup holds if a step ended between its copy of Temporal and its copy of the store.
	row, err := r.store.Session(r.ctx, r.name)
	require.NoError(t, err)
	_, err = r.store.Append(r.ctx, store.Commit{
		Fence: store.Fence{Session: r.name, Run: row.Owner, Head: row.Head}, Op: row.Owner + "/step/2",
		State: &api.State{Status: api.StatusRunning, Step: 2},
		Events: []store.Event{
			{ID: "woken", At: time.Now(), Body: store.UserMessage{Source: store.SourceSignal, Text: "before"}},
			{ID: "answered", At: time.Now(), Body: store.ModelResponse{Step: 2, Content: "bye"}},
		},
	})
	require.NoError(t, err)
	r.wake(api.Wake{Text: "after"})

	assert.Equal(t, 3, r.completes(turn).Steps)
	assert.Equal(t, []string{"go", "Woken by a signal: before", "Woken by a signal: after"}, r.heard())
}

func TestNoWakeIsLostAtTheEndOfARun(t *testing.T) {
	const wakes = 50
	for name, reply := range map[string]Reply{"completing": Text("bye"), "continuing as new": Code("await runtime.wait()")} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(Request) Reply { return reply })
			first := r.prompt()
			want := []string{"go"}
			for i := range wakes {
				if i%2 == 0 { // Sent now, a wake meets the step as it ends.
					r.eventually("the model has heard each wake", func() bool { return len(r.model.Requests()) > 0 && len(r.heard()) > i })
				}
				r.wake(api.Wake{Text: fmt.Sprint(i)})
				want = append(want, fmt.Sprint("Woken by a signal: ", i))
			}

			r.eventually("the model has heard them all", func() bool { return len(r.heard()) > wakes })
			assert.Equal(t, want, r.heard())
			if len(reply.Calls) > 0 {
				assert.Greater(t, len(r.runs(first)), 1)
			}
		})
	}
}

func TestWakeThatComesWithBadInputWaitsForTheNextTurn(t *testing.T) {
	r := scripted(t)
	run, err := temporal.SignalWithStartWorkflow(r.ctx, r.name, api.SignalWake, "kept", client.StartWorkflowOptions{TaskQueue: r.name}, api.WorkflowAgentTurn, 42)
	require.NoError(t, err)
	require.Error(t, run.Get(r.ctx, nil))

	r.completes(r.prompt())

	assert.Equal(t, []string{"Woken by a signal: kept", "go"}, r.heard())
}

func TestPromptToASleepingTurnBringsItsSettings(t *testing.T) {
	r := scripted(t, Code("await runtime.wait()"), Code("1"), Code("2"), Code("3"))
	r.asleep(r.prompt(), "wait")

	turn := r.start(api.TurnInput{Prompt: "more", MaxSteps: 2, Model: "openai/other"})

	assert.Equal(t, 3, r.ends(turn, api.StatusExhausted).Steps)
	assert.Equal(t, []string{"go", "more"}, r.heard())
	assert.Equal(t, "other", r.model.Await(t, 2).Model)
}

func TestSettingsAloneWakeNobody(t *testing.T) {
	r := scripted(t, Code("await runtime.wait()"), Code("1"), Code("2"))
	turn := r.prompt()
	r.asleep(turn, "wait")

	r.start(api.TurnInput{MaxSteps: 1})
	assert.Equal(t, 1, r.asleep(turn, "wait").Step)
	r.wake(api.Wake{})

	assert.Equal(t, 2, r.ends(turn, api.StatusExhausted).Steps)
}

func TestCancelledSleepGoesOnWithNoPrompt(t *testing.T) {
	r := scripted(t, Code("await runtime.wait(3600, 'long')"))
	turn := r.prompt()
	before := r.asleep(turn, "long")
	require.NoError(t, turn.Cancel(r.ctx))
	r.ends(turn, api.StatusCancelled)

	assert.Equal(t, before.WakeAt, r.asleep(r.startRaw(), "long").WakeAt)
	assert.Len(t, bodies[store.RequestUsage](r), 1)
}

func TestWakeStartsASessionThatIsNotRunning(t *testing.T) {
	r := scripted(t)
	_, err := r.client.Attach(r.ctx, r.name)
	require.ErrorIs(t, err, starter.ErrNoTurn)

	r.completes(r.wake(api.Wake{Text: "hello"}))

	assert.Equal(t, []string{"Woken by a signal: hello"}, r.heard())
}

func TestWakeThatAnExhaustedTurnMissedIsReportedAndKept(t *testing.T) {
	r := scripted(t, Code(gated))
	turn := r.start(api.TurnInput{Prompt: "go", MaxSteps: 1})
	r.eventually("the cell has started", func() bool { return r.marks() != "" })
	r.wake(api.Wake{Text: "late", ID: "7"})
	r.wake(api.Wake{Text: "late", ID: "7"})
	r.openGate()

	assert.True(t, r.ends(turn, api.StatusExhausted).Unread)
	assert.False(t, r.completes(r.startRaw()).Unread)
	assert.Equal(t, []string{"go", "Woken by a signal: late"}, r.heard())
}
