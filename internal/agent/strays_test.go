package agent_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/modeltest"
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
