package workflows_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// gated leaves one mark in "started", and runs until the test creates "gate".
const gated = `import os, time
x = 'kept'
await local.send('before')
with open('started', 'a') as f: f.write('.')
while not os.path.exists('gate'): time.sleep(0.01)
print('through')`

func (r *rig) startGated() *starter.Turn {
	turn := r.start(api.TurnInput{Prompt: "go", CellBudget: api.Duration(time.Hour)})
	r.eventually("the cell has started", func() bool { return r.marks() != "" })
	return turn
}

func (r *rig) marks() string {
	marks, _ := os.ReadFile(r.file("started"))
	return string(marks)
}

func (r *rig) openGate() { require.NoError(r, os.WriteFile(r.file("gate"), nil, 0o600)) }

func TestInterruptEndsTheModelCall(t *testing.T) {
	EachAPI(t, func(t *testing.T) {
		r := newRig(t, Sequence(Reply{Content: "half", Hang: true}))
		turn := r.start(api.TurnInput{Prompt: "go", MaxSteps: 1})
		first := r.model.Await(t, 1)

		r.wake(api.Wake{Text: "stop", Interrupt: true})

		<-first.Gone
		r.completes(turn)
		assert.Equal(t, []string{"go", "Woken by a signal: stop"}, r.heard())
		assert.True(t, bodies[store.RequestUsage](r)[0].Interrupted)
		assert.Len(t, bodies[store.ModelResponse](r), 1)
	})
}

func TestInterruptEndsTheBackOff(t *testing.T) {
	limited := Refusal(429, "slow down")
	limited.Header = map[string][]string{"Retry-After": {"3000"}}
	r := newRig(t, Sequence(limited))
	turn := r.prompt()
	r.model.Await(t, 1)
	r.eventually("the failure is recorded", func() bool { return len(bodies[store.RequestUsage](r)) == 1 })

	r.wake(api.Wake{Interrupt: true})

	r.completes(turn)
}

func TestInterruptEndsTheCellAndKeepsItsVariables(t *testing.T) {
	EachAPI(t, func(t *testing.T) {
		r := scripted(t, Code(gated, "open('later', 'w')"), Code("await local.send(x)"))
		turn := r.startGated()

		r.wake(api.Wake{Text: "stop", Interrupt: true})

		assert.Equal(t, []string{"before", "kept"}, r.completes(turn).Said)
		assert.Equal(t, []store.ResultStatus{store.ResultInterrupted, store.ResultSkipped, store.ResultCompleted}, r.statuses())
		assert.Equal(t, []string{"go", "Woken by a signal: stop"}, r.heard())
		assert.NoFileExists(t, r.file("later"))
	})
}

func TestCancelStopsTheRequest(t *testing.T) {
	r := newRig(t, Sequence(Reply{Hang: true}))
	turn := r.prompt()
	request := r.model.Await(t, 1)

	require.NoError(t, turn.Cancel(r.ctx))

	assert.Equal(t, 1, r.ends(turn, api.StatusCancelled).Usage.Requests)
	<-request.Gone
}

func TestCancelStopsTheCell(t *testing.T) {
	r := scripted(t, Code(gated, "2"))
	turn := r.startGated()

	require.NoError(t, turn.Cancel(r.ctx))

	assert.Equal(t, []string{"before"}, r.ends(turn, api.StatusCancelled).Said)
	assert.Equal(t, []store.ResultStatus{store.ResultInterrupted, store.ResultSkipped}, r.statuses())
	r.completes(r.prompt())
}

func TestCancelBetweenAttemptsStopsTheCell(t *testing.T) {
	r := scripted(t, Code(gated))
	turn := r.startGated()
	r.worker.Stop()

	require.NoError(t, turn.Cancel(r.ctx))
	r.startWorker()

	r.ends(turn, api.StatusCancelled)
	assert.Equal(t, []store.ResultStatus{store.ResultInterrupted}, r.statuses())
}

func TestCellOutlivesItsWorker(t *testing.T) {
	EachAPI(t, func(t *testing.T) {
		r := scripted(t, Code(gated+"\nawait local.send('after')"))
		turn := r.startGated()

		r.worker.Stop()
		r.startWorker()
		r.openGate()

		assert.Equal(t, []string{"before", "after"}, r.completes(turn).Said)
		assert.Contains(t, bodies[store.ToolResult](r)[0].Content, "through")
		assert.Equal(t, ".", r.marks())
	})
}

func TestTerminateLeavesAValidTranscript(t *testing.T) {
	EachAPI(t, func(t *testing.T) {
		r := scripted(t, Code(gated, "2"))
		turn := r.startGated()
		r.wake(api.Wake{Text: "pending"})
		r.eventually("the wake is in the inbox", func() bool {
			inbox, _ := r.store.Inbox(r.ctx, r.name)
			return len(inbox) == 1
		})

		require.NoError(t, temporal.TerminateWorkflow(r.ctx, r.name, "", "test"))

		r.ends(turn, api.StatusCancelled)
		rows, err := r.client.Sessions(r.ctx)
		require.NoError(t, err)
		require.Len(t, rows, 1)
		row, err := r.client.Session(r.ctx, r.name)
		require.NoError(t, err)
		assert.Equal(t, api.State{Status: api.StatusCancelled, Step: 1, Reason: "terminated"}, row.State)
		r.completes(r.start(api.TurnInput{Prompt: "again"}))
		assert.Equal(t, []store.ResultStatus{store.ResultInterrupted, store.ResultSkipped}, r.statuses())
		assert.Equal(t, []string{"go", "Woken by a signal: pending", "again"}, r.heard())
		assert.Equal(t, ".", r.marks())
	})
}
