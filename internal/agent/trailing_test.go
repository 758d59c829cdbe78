package agent_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/store"
)

// stalling is a store that saves a snapshot only when the test lets it.
type stalling struct {
	store.Store
	reached, resume chan struct{}
}

func (s stalling) SaveSnapshot(ctx context.Context, fence store.Fence, snapshot store.Snapshot, blobs [][]byte) error {
	close(s.reached)
	select {
	case <-s.resume:
		return s.Store.SaveSnapshot(ctx, fence, snapshot, blobs)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// stallSnapshot returns once a cell that sets x to 2 has its result, and its snapshot has stalled.
func stallSnapshot(t *testing.T) (*rig, stalling) {
	t.Helper()
	r := newRig(t, modeltest.Code("x = 1"), modeltest.Code("x = 2"), modeltest.Code("x"))
	r.BackgroundSaves = true
	r.step()
	r.ForgetCosts() // A busy machine makes any snapshot look dear.
	slow := stalling{r.Store, make(chan struct{}), make(chan struct{})}
	r.Store = slow
	r.step()
	<-slow.reached
	return r, slow
}

func TestASnapshotThatTrailsItsCellIsSavedBeforeTheModelIsAsked(t *testing.T) {
	r, slow := stallSnapshot(t)
	go close(slow.resume)
	_, in := r.generate()
	r.killKernel()
	r.Store = slow.Store
	r.restart()
	assert.Equal(t, "2", body(r.runCell(in).Observation))
}

func TestTheNextWorkerTakesASnapshotThatWasCutShort(t *testing.T) {
	r, slow := stallSnapshot(t)
	dying, die := context.WithCancel(r.ctx)
	die()
	_, err := r.Generate(dying, r.run, agent.GenerateInput{Step: 3})
	require.ErrorIs(t, err, context.Canceled)
	r.Store = slow.Store
	r.restart()

	_, in := r.generate()
	r.killKernel()
	assert.Equal(t, "2", body(r.runCell(in).Observation))
}

func TestASnapshotDoesNotTrailIntoATimedStep(t *testing.T) {
	r := newRig(t, modeltest.Code("x = 1"), modeltest.Code("x = 2"))
	r.BackgroundSaves = true
	r.step()
	r.ForgetCosts()
	_, in := r.generate()
	in.Timed = true
	r.runCell(in)

	snapshot, err := r.Store.Snapshot(r.ctx, r.run.Session)
	require.NoError(t, err)
	assert.Equal(t, bodies[store.ToolResult](r)[1].ExecutionID, snapshot.Variables.Execution)
}
