package agent_test

import (
	"context"
	"errors"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/store"
)

// gated speaks, leaves one mark in "log", and runs until the test creates "gate".
const gated = `import os, time
await local.send('hello')
with open('log', 'a') as f: f.write('.')
while not os.path.exists('gate'): time.sleep(0.005)
'through'`

// abandon starts the gated cell, and then gives the attempt up as a dying worker would.
func (r *rig) abandon(in agent.RunCellInput) {
	ctx, cancel := context.WithCancel(r.ctx)
	var attempt sync.WaitGroup
	attempt.Go(func() {
		_, err := r.RunCell(ctx, r.run, in)
		assert.ErrorIs(r, err, context.Canceled)
	})
	r.eventually("the cell has started", func() bool { return r.read("log") != "" })
	cancel()
	attempt.Wait()
	r.restart()
}

func (r *rig) openGate() { require.NoError(r, os.WriteFile(r.file("gate"), nil, 0o600)) }

func TestRetryGetsTheRecordedResult(t *testing.T) {
	r := newRig(t, modeltest.Code("open('log', 'a').write('.'); await local.send('once')"))
	response, in := r.generate()
	first := r.runCell(in)
	r.killKernel()
	r.restart()

	again, err := r.Generate(r.ctx, r.run, agent.GenerateInput{Step: 1, Inbox: r.inbox})

	require.NoError(t, err)
	assert.Equal(t, response, again)
	assert.Equal(t, first, r.runCell(in))
	assert.Equal(t, ".", r.read("log"))
	assert.Len(t, r.model.Requests(), 1)
	assert.Len(t, bodies[store.Speech](r), 1)
}

func TestRetryCollectsARunningCell(t *testing.T) {
	r := newRig(t, modeltest.Code(gated))
	var reviews atomic.Int32
	r.Reviewer = delivery.ReviewerFunc(func(context.Context, delivery.Message) (delivery.Verdict, error) {
		reviews.Add(1)
		return delivery.Verdict{Status: store.SpeechConfirmed}, nil
	})
	_, in := r.generate()
	r.abandon(in)
	r.openGate()

	result := r.runCell(in)

	assert.Equal(t, "'through'", body(result.Observation))
	assert.Equal(t, []string{"hello"}, result.Said)
	assert.Equal(t, ".", r.read("log"))
	assert.EqualValues(t, 1, reviews.Load())
}

func TestRetryFindsTheKernelGone(t *testing.T) {
	r := newRig(t, modeltest.Code(gated), modeltest.Code("os"))
	_, in := r.generate()
	r.abandon(in)
	r.killKernel()

	result := r.runCell(in)

	assert.Equal(t, store.ResultUnknown, result.Status)
	assert.Empty(t, result.Said)
	assert.Equal(t, store.SpeechHeld, bodies[store.Speech](r)[0].Status)
	assert.Equal(t, ".", r.read("log"))
	assert.Contains(t, r.step(), "are gone: step 1 `import os, time …`")
}

func TestAttemptsAtOnceRunTheCellOnce(t *testing.T) {
	r := newRig(t, modeltest.Code("await local.send('hello'); open('log', 'a').write('.')"))
	_, in := r.generate()

	var attempts sync.WaitGroup
	for range 4 {
		r.restart()
		worker := r.Agent
		attempts.Go(func() { _, _ = worker.RunCell(r.ctx, r.run, in) }) // A loser may be told to retry.
	}
	attempts.Wait()

	assert.Equal(t, store.ResultCompleted, r.runCell(in).Status)
	assert.Equal(t, ".", r.read("log"))
	assert.Len(t, bodies[store.ToolResult](r), 1)
	assert.Len(t, bodies[store.Speech](r), 1)
}

func TestZombieThatAnswersLateAddsNothing(t *testing.T) {
	release := make(chan struct{})
	r := newRig(t, modeltest.Reply{Content: "zombie", Hang: true, Release: release}, modeltest.Code("1"))
	var zombie sync.WaitGroup
	var late agent.GenerateResult
	zombie.Go(func() { late, _ = r.Generate(r.ctx, r.run, agent.GenerateInput{Step: 1, Inbox: r.inbox}) })
	r.model.Await(t, 1)
	winner, in := r.generate()
	r.runCell(in)

	close(release)
	zombie.Wait()

	assert.Equal(t, winner, late)
	assert.Len(t, bodies[store.ModelResponse](r), 1)
	assert.Len(t, bodies[store.UserMessage](r), 1)
	assert.Len(t, bodies[store.RequestUsage](r), 2, "one for each request")
}

func TestSettledCellNeverStarts(t *testing.T) {
	r := newRig(t, modeltest.Code("open('log', 'a').write('.')"))
	_, in := r.generate()
	_, err := r.Settle(r.ctx, r.run, agent.SettleInput{State: api.State{Status: api.StatusCancelled, Step: 1}})
	require.NoError(t, err)

	assert.Equal(t, "Interrupted: the cell did not run.", body(r.runCell(in).Observation))
	assert.Empty(t, r.read("log"))
}

func TestEarlierRunIsFencedOut(t *testing.T) {
	r := newRig(t)
	_, err := r.Open(r.ctx, agent.Run{Session: "s", ID: "later"}, agent.OpenInput{})
	require.NoError(t, err)

	_, err = r.Generate(r.ctx, r.run, agent.GenerateInput{Step: 1, Inbox: r.inbox})

	assert.ErrorIs(t, err, agent.ErrSuperseded)
	assert.Empty(t, r.model.Requests())
}

func TestKernelThatStopsAnsweringIsKilled(t *testing.T) {
	r := newRig(t, modeltest.Code(gated+"\nopen('log', 'w').write(str(os.getppid()))\nwhile True: time.sleep(1)"))
	_, in := r.generate()
	r.abandon(in)
	r.openGate()
	r.eventually("the cell has named its supervisor", func() bool { return len(r.read("log")) > 1 })
	supervisor, err := strconv.Atoi(r.read("log"))
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(supervisor, syscall.SIGSTOP))

	assert.Equal(t, store.ResultUnknown, r.runCell(in).Status)
}

func TestLateOpenOrSettleLeavesALaterCellAlone(t *testing.T) {
	r := newRig(t, modeltest.Code("6 * 7"))
	_, in := r.generate()

	_, err := r.Open(r.ctx, r.run, agent.OpenInput{})
	assert.ErrorIs(t, err, agent.ErrSuperseded)
	_, err = r.Settle(r.ctx, r.run, agent.SettleInput{State: api.State{Status: api.StatusCompleted}})
	assert.ErrorIs(t, err, agent.ErrSuperseded)

	assert.Equal(t, "42", body(r.runCell(in).Observation))
}

func TestLateOpenDoesNotTakeTheSessionFromTheNextRun(t *testing.T) {
	r := newRig(t, modeltest.Text("done"))
	r.generate()
	_, err := r.Open(r.ctx, agent.Run{Session: r.run.Session, ID: "next"}, agent.OpenInput{})
	require.NoError(t, err)

	_, err = r.Open(r.ctx, r.run, agent.OpenInput{})
	assert.ErrorIs(t, err, agent.ErrSuperseded)
	assert.Equal(t, "next", r.row().Owner)
}

type refusingLedger struct{ store.Store }

var errRefused = errors.New("refused")

func (refusingLedger) BeginExecution(context.Context, store.Fence, store.Execution) (store.Execution, error) {
	return store.Execution{}, errRefused
}

func TestAttemptThatCannotRecordItsNewKernelEndsIt(t *testing.T) {
	r := newRig(t, modeltest.Code("1"))
	_, in := r.generate()
	r.Store = refusingLedger{r.Store}

	_, err := r.RunCell(r.ctx, r.run, in)
	require.ErrorIs(t, err, errRefused)
	kernels, err := r.Workbench.Kernels(r.row().ID)
	require.NoError(t, err)
	assert.Empty(t, kernels)
}

// abandoningLedger ends an attempt just as its cell is named, as a failed heartbeat can.
type abandoningLedger struct {
	store.Store
	abandon func()
}

func (l abandoningLedger) BeginExecution(ctx context.Context, fence store.Fence, e store.Execution) (store.Execution, error) {
	l.abandon()
	return l.Store.BeginExecution(ctx, fence, e)
}

func TestKernelOutwaitsAnAttemptThatEndedBeforeItSentTheCell(t *testing.T) {
	r := newRig(t, modeltest.Code("6 * 7"))
	_, in := r.generate()
	attempt, abandon := context.WithCancel(r.ctx)
	defer abandon()
	r.Store = abandoningLedger{r.Store, abandon}
	_, err := r.RunCell(attempt, r.run, in)
	require.ErrorIs(t, err, context.Canceled)

	kernel, err := r.Workbench.Attach(r.ctx, r.row().Kernel)
	require.NoError(t, err)
	require.NoError(t, kernel.Saved(r.ctx, "", false)) // The attach would otherwise keep it for a minute.
	require.NoError(t, r.Workbench.Hibernate(r.ctx))

	assert.Equal(t, "42", body(r.runCell(in).Observation))
}
