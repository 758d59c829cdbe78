package workflows_test

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// reset takes the session back to the nth workflow task of a run, counted from 0, or to its last.
func (r *rig) reset(run string, nth int, exclude ...enums.ResetReapplyExcludeType) *starter.Turn {
	var task int64
	for _, event := range r.history(run) {
		if event.GetEventType() == enums.EVENT_TYPE_WORKFLOW_TASK_COMPLETED && nth >= 0 {
			task, nth = event.GetEventId(), nth-1
		}
	}
	_, err := temporal.ResetWorkflowExecution(r.ctx, &workflowservice.ResetWorkflowExecutionRequest{
		Namespace: client.DefaultNamespace, WorkflowExecution: &common.WorkflowExecution{WorkflowId: r.name, RunId: run},
		WorkflowTaskFinishEventId: task, RequestId: rand.Text(), ResetReapplyExcludeTypes: exclude,
	})
	require.NoError(r, err)
	turn, err := r.client.Attach(r.ctx, r.name)
	require.NoError(r, err)
	return turn
}

func TestResetToAnyPointRepeatsNothing(t *testing.T) {
	for nth := range 7 {
		t.Run(fmt.Sprint("task ", nth), func(t *testing.T) {
			const mark = "open('started', 'a').write('.')\n"
			r := scripted(t, Code(mark+"await runtime.wait(reason='first')"), Code(mark+"await runtime.wait(reason='second')"))
			first := r.prompt()
			r.asleep(first, "first")
			require.NoError(t, temporal.SignalWorkflow(r.ctx, r.name, "", api.SignalWake, "one"))
			r.asleep(first, "second")

			turn := r.reset(first.RunID(), nth)

			r.asleep(turn, "second")
			r.wake(api.Wake{Text: "two"})
			r.completes(turn)
			assert.Equal(t, []string{"go", "Woken by a signal: one", "Woken by a signal: two"}, r.heard())
			assert.Equal(t, "..", r.marks())
			assert.Len(t, bodies[store.RequestUsage](r), 3)
		})
	}
}

func TestResetDuringACellClosesIt(t *testing.T) {
	r := scripted(t, Code(gated))
	first := r.startGated()

	r.completes(r.reset(first.RunID(), 1))

	assert.Equal(t, []store.ResultStatus{store.ResultInterrupted}, r.statuses())
	assert.Equal(t, ".", r.marks())
}

func TestSameWakeAfterAResetThatDropsSignalsIsNew(t *testing.T) {
	r := scripted(t, Code("await runtime.wait(reason='first')"), Code("await runtime.wait(reason='second')"))
	first := r.prompt()
	r.asleep(first, "first")
	r.wake(api.Wake{})
	r.asleep(first, "second")
	r.reset(first.RunID(), 2, enums.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL)

	r.completes(r.wake(api.Wake{}))

	assert.Len(t, r.heard(), 3)
}
