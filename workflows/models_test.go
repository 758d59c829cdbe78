package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

// thinker runs one cell for each message from a person, and reasons in every reply.
func thinker(request Request) Reply {
	reply := Code("pass")
	if request.Last().Role == llm.RoleTool {
		reply = Text("done")
	}
	reply.Reasoning = "Hmm."
	return reply
}

func TestSessionChangesProviderBetweenTurns(t *testing.T) {
	r := newRig(t, thinker)
	for _, via := range []API{Chat, Responses, Messages} {
		r.options = append(r.options, worker.WithProvider(string(via), r.model.Provider(t, via)))
	}
	r.restartWorker()

	for _, via := range []API{Chat, Responses, Messages, Chat, Messages, Responses, Chat} { // Each follows each.
		r.model.Forget()
		r.completes(r.start(api.TurnInput{Prompt: "go", Model: string(via) + "/stand-in"}))

		requests := r.model.Requests()
		require.Len(t, requests, 2, "none was refused")
		assert.Equal(t, via, requests[1].API)
		if via != Chat {
			assert.Equal(t, requests[0].Signed+1, requests[1].Signed, "the step's reasoning goes back")
		}
	}
}

func TestWakeStraightAfterACellIsValidUnderMistralsRules(t *testing.T) {
	nap := Code("await runtime.wait(0.01)")
	nap.Calls[0].ID = ""
	r := newRig(t, Sequence(nap, Code("await local.send('awake')")))
	assert.Equal(t, []string{"awake"}, r.completes(r.start(api.TurnInput{Prompt: "go", Model: "openai/" + Mistral})).Said)
}

func TestTurnsOptionsGoOverItsProfiles(t *testing.T) {
	EachAPI(t, func(t *testing.T) {
		r := newRig(t, Script(), worker.WithAgent("default", worker.Agent{Options: api.ModelOptions{MaxTokens: 4321, ReasoningEffort: "low"}}))

		r.completes(r.start(api.TurnInput{Prompt: "go", Options: &api.ModelOptions{ReasoningEffort: "high"}}))
		r.completes(r.prompt())

		for i, effort := range []string{"high", "low"} {
			assert.Regexp(t, `effort":"`+effort, string(r.model.Requests()[i].Body))
			assert.Regexp(t, `tokens":4321`, string(r.model.Requests()[i].Body))
		}
	})
}

func TestOptionThatTheModelRefusesFailsTheTurnByName(t *testing.T) {
	EachAPI(t, func(t *testing.T) {
		r := newRig(t, thinker)
		r.completes(r.start(api.TurnInput{Prompt: "go", Model: "openai/" + Strict}))

		_, err := r.start(api.TurnInput{Prompt: "go", Options: &api.ModelOptions{Temperature: new(0.5)}}).Result(r.ctx)

		assert.ErrorContains(t, err, "temperature")
		assert.Empty(t, bodies[store.Compaction](r))
		r.completes(r.prompt())
	})
}

func TestBudgetCountsThinkingAndTheCache(t *testing.T) {
	EachAPI(t, func(t *testing.T) {
		cell := Code("pass")
		cell.Usage = &llm.Usage{InputTokens: 1000, CachedTokens: 300, CacheWriteTokens: 500, OutputTokens: 100, ReasoningTokens: 90}
		price := llm.Price{Input: 100, CachedInput: new(10.0), CacheWrite: new(200.0), Output: 1000}
		r := newRig(t, Script(cell, cell, cell), worker.WithModel("openai/stand-in", llm.Facts{Price: &price}))

		usage := r.ends(r.start(api.TurnInput{Prompt: "go", Budget: api.Budget{USD: 0.2}}), api.StatusExhausted).Usage

		assert.EqualValues(t, 1100, usage.Total())
		assert.EqualValues(t, 500, usage.CacheWriteTokens)
		assert.InDelta(t, 0.02+0.003+0.1+0.1, usage.USD, 1e-9)
	})
}
