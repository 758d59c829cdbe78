package agent_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/store"
)

func TestModelIsToldTheUsualLimitsWithNoEvent(t *testing.T) {
	r := newRig(t, cells("1", "2")...)

	r.step()
	r.restart()
	r.step()

	first, second := r.model.Await(t, 1).Messages[0], r.model.Await(t, 2).Messages[0]
	assert.Regexp(t, `(?s)stopped after 30s.*workspace\.start.*25 steps.*reach no other machine.*runtime\.install.*asks a person`, first.Content)
	assert.Equal(t, first, second)
	assert.Empty(t, bodies[store.Briefing](r))
}

func TestModelIsToldItsOwnLimits(t *testing.T) {
	r := newRig(t)
	r.bench.Sandbox.Network = "api.github.com,*.python.org"
	r.bench.MaxJobTime = time.Hour
	r.Profiles = agent.Profiles{"default": {Install: agent.InstallPolicy{"scipy"}}}
	r.restart()

	_, err := r.Generate(r.ctx, r.run, agent.GenerateInput{Step: 1, Inbox: r.inbox, MaxSteps: 7, CellBudget: api.Duration(45 * time.Second)})

	require.NoError(t, err)
	system := r.model.Await(t, 1).Messages[0].Content
	assert.Regexp(t, `(?s)stopped after 45s.*killed after 1h.*7 steps.*\*\.python\.org, api\.github\.com.*only one of these: scipy`, system)
	assert.NotContains(t, system, "25 steps")
}

func TestModelIsWarnedOfItsLastSteps(t *testing.T) {
	for name, test := range map[string]struct {
		code      string
		stepsLeft int
		warned    bool
	}{
		"in time to speak":    {"1", 2, true},
		"not before":          {"1", 3, false},
		"a sleep renews them": {"await runtime.wait()", 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cells(test.code)...)
			_, in := r.generate()
			in.StepsLeft = test.stepsLeft

			observation := r.runCell(in).Observation

			assert.Equal(t, test.warned, strings.Contains(observation, "2 steps left"), observation)
		})
	}
}
