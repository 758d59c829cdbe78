package workflows_test

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/history/v1"

	"github.com/dormouse/dormouse/api"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/worker"
)

func TestConditionIsCheckedWithNoModelCall(t *testing.T) {
	r := scripted(t, Code(`
n = 0
def ready():
    global n
    n += 1
    return n >= 20 and f"after {n}"
await runtime.wait(3600, until=ready, every=0.01)`), Code(`n`))
	turn := r.prompt()
	assert.Equal(t, 3, r.completes(turn).Steps)
	assert.Equal(t, "Woken by the wait's condition, which returned: 'after 20'", r.lastHeard())
	assert.Contains(t, r.observation(2), "\n20")
	runs := r.runs(turn)
	assert.Greater(t, len(runs), 1, "its history stays bounded")
	r.record("-first", &history.History{Events: runs[0]})
}

func TestConditionThatCannotHoldEndsTheWait(t *testing.T) {
	poke := tools.Func("poke", "Has effects.", func(context.Context, struct{}) (string, error) { panic("a check called it") })
	tests := map[string]struct{ wait, heard string }{
		"it raises":         {`3600, until=lambda: 1 / 0`, "ZeroDivisionError"},
		"it speaks":         {`3600, until=lambda: local.send("hi")`, "local.send"},
		"it has effects":    {`3600, until=lambda: tools.poke()`, "has effects"},
		"its time runs out": {`0.2, "soon", until=lambda: False, every=0.05`, "Woken by the timer: soon"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Script(Code("await runtime.wait("+test.wait+")")), worker.WithTool(poke))
			assert.Equal(t, 2, r.completes(r.prompt()).Steps)
			assert.Contains(t, r.lastHeard(), test.heard)
			assert.Empty(t, bodies[store.Speech](r))
		})
	}
}

func TestWaitOfThirtyDaysMeetsNoTimeout(t *testing.T) {
	r := scripted(t, Code(`await runtime.wait(30 * 86400, "month")`))
	r.asleep(r.start(api.TurnInput{Prompt: "go", StepTimeout: api.Duration(time.Minute)}), "month")

	description, err := temporal.DescribeWorkflowExecution(r.ctx, r.name, "")
	require.NoError(t, err)
	assert.Empty(t, description.GetPendingActivities())
	assert.Zero(t, description.GetExecutionConfig().GetWorkflowExecutionTimeout().AsDuration())
	assert.Zero(t, description.GetExecutionConfig().GetWorkflowRunTimeout().AsDuration())
	running := map[string]time.Duration{}
	for _, event := range r.history("") {
		if started := event.GetTimerStartedEventAttributes(); started != nil {
			running[started.GetTimerId()] = started.GetStartToFireTimeout().AsDuration()
		}
		if scheduled := event.GetActivityTaskScheduledEventAttributes(); scheduled != nil {
			assert.Contains(t, string(scheduled.GetInput().GetPayloads()[0].GetData()), `"timed":true`)
		}
		delete(running, event.GetTimerCanceledEventAttributes().GetTimerId())
	}
	require.Len(t, running, 1)
	assert.InDelta(t, 30*24, slices.Collect(maps.Values(running))[0].Hours(), 1)
}
