package agent_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/store"
)

// suspended is a store whose worker is overtaken just before it asks the model.
type suspended struct {
	store.Store
	meanwhile func()
}

func (s suspended) StartDraft(ctx context.Context, fence store.Fence, draft store.Draft) error {
	s.meanwhile()
	return s.Store.StartDraft(ctx, fence, draft)
}

func (r *rig) cancel() {
	_, err := r.Settle(r.ctx, r.run, agent.SettleInput{State: api.State{Status: api.StatusCancelled, Step: 1}})
	require.NoError(r, err)
}

func TestLateResponseDoesNotReopenACancelledTurn(t *testing.T) {
	r := newRig(t, cells("1")...)
	r.Store = suspended{r.Store, r.cancel}

	_, err := r.Generate(r.ctx, r.run, agent.GenerateInput{Step: 1, Inbox: r.inbox})

	require.ErrorIs(t, err, agent.ErrSuperseded)
	assert.Equal(t, api.StatusCancelled, r.row().Status)
	assert.Empty(t, bodies[store.ModelResponse](r))
	assert.Len(t, bodies[store.RequestUsage](r), 1, "the request was made all the same")
}

func TestLateAttemptAsksNothingForACancelledTurn(t *testing.T) {
	r := newRig(t, cells("1")...)
	r.cancel()

	_, err := r.Generate(r.ctx, r.run, agent.GenerateInput{Step: 1, Inbox: r.inbox})

	require.ErrorIs(t, err, agent.ErrSuperseded)
	assert.Empty(t, r.model.Requests())
	assert.Equal(t, api.StatusCancelled, r.row().Status)
}
