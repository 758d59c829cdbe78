package agent_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
)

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
