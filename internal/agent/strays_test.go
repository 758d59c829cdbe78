package agent_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/store"
)

func TestStrayKernelEndsWhenItsSessionRests(t *testing.T) {
	r := newRig(t, modeltest.Code("await runtime.wait()"))
	stray, err := r.Workbench.Start(r.ctx, r.row().ID) // As a worker would have, just before it died.
	require.NoError(t, err)
	bystander, err := r.Workbench.Start(r.ctx, "another")
	require.NoError(t, err)

	r.step()
	assert.False(t, r.Workbench.Lives(stray.ID()))
	assert.True(t, r.Workbench.Lives(bystander.ID()))
}

func TestKernelOfARemovedSessionIsReapedOnlyForItsOwnStore(t *testing.T) {
	r := newRig(t, modeltest.Code("1"))
	r.StoreID = "OURS"
	r.step()
	kernel := r.row().Kernel
	livesAfterReaping := func(storeID string) bool {
		r.StoreID = storeID
		r.ReapOnce(r.ctx)
		return r.Workbench.Lives(kernel)
	}

	assert.True(t, livesAfterReaping("OURS"))
	require.NoError(t, r.Store.DeleteSession(r.ctx, r.run.Session))
	assert.True(t, livesAfterReaping("THEIRS"))
	assert.False(t, livesAfterReaping("OURS"))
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
	require.NoError(t, kernel.Saved(r.ctx, "", false)) // This ends the hold of an attach, as a minute would.
	require.NoError(t, r.Workbench.Hibernate(r.ctx))

	assert.Equal(t, "42", body(r.runCell(in).Observation))
}
