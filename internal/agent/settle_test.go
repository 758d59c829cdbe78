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

// suspended is a store whose worker is overtaken once, just before or just after one of its calls.
type suspended struct {
	store.Store
	at        string
	meanwhile func()
}

func (s *suspended) pass(point string) {
	if s.at == point {
		s.at = ""
		s.meanwhile()
	}
}

func (s *suspended) Claim(ctx context.Context, session, run string, profile store.Profile) (store.Session, error) {
	defer s.pass("after Claim")
	return s.Store.Claim(ctx, session, run, profile)
}

func (s *suspended) StartDraft(ctx context.Context, fence store.Fence, draft store.Draft) error {
	s.pass("before StartDraft")
	return s.Store.StartDraft(ctx, fence, draft)
}

func (s *suspended) Append(ctx context.Context, commit store.Commit) ([]store.Event, error) {
	if commit.State != nil {
		s.pass("before Append")
		defer s.pass("after Append")
	}
	return s.Store.Append(ctx, commit)
}

func (r *rig) cancel() {
	_, err := r.Settle(r.ctx, r.run, agent.SettleInput{State: api.State{Status: api.StatusCancelled, Step: 1}})
	require.NoError(r, err)
}

// cancelAt has the turn cancelled while the next attempt is suspended at a point.
func (r *rig) cancelAt(point string) { r.Store = &suspended{r.Store, point, r.cancel} }

func TestLateStepDoesNotReopenACancelledTurn(t *testing.T) {
	t.Parallel()
	for point, want := range map[string]struct {
		err      error
		requests int
	}{
		"before Append":     {store.ErrConflict, 0},
		"after Append":      {agent.ErrSuperseded, 1},
		"before StartDraft": {store.ErrConflict, 1},
	} {
		t.Run(point, func(t *testing.T) {
			r := newRig(t, cells("1")...)
			r.cancelAt(point)

			_, err := r.Generate(r.ctx, r.run, agent.GenerateInput{Step: 1, Inbox: r.inbox})

			require.ErrorIs(t, err, want.err)
			assert.Equal(t, api.StatusCancelled, r.row().Status)
			assert.Empty(t, bodies[store.ModelResponse](r))
			assert.Len(t, r.model.Requests(), want.requests)
			assert.Len(t, bodies[store.RequestUsage](r), want.requests, "a request is recorded all the same")
		})
	}
}

func TestLateWaitDoesNotReopenACancelledTurn(t *testing.T) {
	r := newRig(t, cells(nap)...)
	_, in := r.generate()
	r.cancelAt("before Append")

	_, err := r.RunCell(r.ctx, r.run, in)

	require.ErrorIs(t, err, store.ErrConflict)
	assert.Equal(t, api.StatusCancelled, r.row().Status)
}

func TestLateOpenDoesNotReopenACancelledTurn(t *testing.T) {
	r := newRig(t, cells("1")...)
	r.step()
	r.cancelAt("after Claim")

	_, err := r.Open(r.ctx, r.run, agent.OpenInput{Step: 1})

	require.ErrorIs(t, err, agent.ErrSuperseded)
	assert.Equal(t, api.StatusCancelled, r.row().Status)

	_, err = r.Open(r.ctx, agent.Run{Session: r.run.Session, ID: "next"}, agent.OpenInput{})
	require.NoError(t, err)
	assert.Equal(t, api.StatusRunning, r.row().Status, "the next turn does")
}

func TestLateEndDoesNotStopATurnThatGoesOn(t *testing.T) {
	r := newRig(t, cells("1")...)
	r.step()
	r.Store = &suspended{r.Store, "after Claim", func() {
		_, err := r.Settle(r.ctx, r.run, agent.SettleInput{State: api.State{Status: api.StatusCompleted, Step: 1}})
		require.NoError(t, err)
	}}

	_, err := r.Open(r.ctx, r.run, agent.OpenInput{Step: 1})

	require.NoError(t, err)
	assert.Equal(t, api.StatusRunning, r.row().Status)
}

func TestLateAttemptAsksNothingForACancelledTurn(t *testing.T) {
	r := newRig(t, cells("1")...)
	r.cancel()

	_, err := r.Generate(r.ctx, r.run, agent.GenerateInput{Step: 1, Inbox: r.inbox})

	require.ErrorIs(t, err, agent.ErrSuperseded)
	assert.Empty(t, r.model.Requests())
	assert.Equal(t, api.StatusCancelled, r.row().Status)
}
