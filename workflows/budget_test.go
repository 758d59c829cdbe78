package workflows_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

const perRequest = InputTokens + OutputTokens

func forever(Request) Reply { return Code("pass") }

func TestSpentBudgetExhaustsTheTurnWhichCanGoOn(t *testing.T) {
	tests := map[string]struct {
		budget api.Budget
		quiet  bool
		steps  int
	}{
		"tokens":                        {budget: api.Budget{Tokens: 2 * perRequest}, steps: 2},
		"dollars":                       {budget: api.Budget{USD: 0.025}, steps: 3},
		"a server that reports nothing": {budget: api.Budget{Tokens: 100}, quiet: true, steps: 1},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			cell := Code("pass")
			cell.NoUsage = test.quiet
			r := newRig(t, Script(cell, cell, cell), worker.WithModel("openai/stand-in", llm.Facts{Price: &llm.Price{Input: 500, Output: 1000}}))
			result := r.ends(r.start(api.TurnInput{Prompt: "go", Budget: test.budget}), api.StatusExhausted)
			assert.Equal(t, test.steps, result.Steps)
			assert.Len(t, r.model.Requests(), test.steps)
			assert.Contains(t, result.Reason, test.budget.String())
			assert.Equal(t, 4-test.steps, r.completes(r.start(api.TurnInput{})).Steps)
		})
	}
}

func TestDollarBudgetNeedsAPrice(t *testing.T) {
	r := scripted(t)
	_, err := r.start(api.TurnInput{Prompt: "go", Budget: api.Budget{USD: 1}}).Result(r.ctx)
	assert.ErrorContains(t, err, `budget: usd needs the price of "openai/stand-in"`)
	assert.Empty(t, r.model.Requests())
}

func TestBudgetForAPeriodOutlastsTurnsAndThenRenews(t *testing.T) {
	rec, webhook := newReceiver(t, 0)
	r := newRig(t, Script(), webhook)
	r.completes(r.start(api.TurnInput{Prompt: "go", Budget: api.Budget{Tokens: perRequest, Per: api.Duration(24 * time.Hour)}}))
	for range 3 {
		result := r.ends(r.wake(api.Wake{Text: "tick", Schedule: "hourly"}), api.StatusExhausted)
		assert.True(t, result.Unread)
		assert.Contains(t, result.Reason, "renews at")
	}
	assert.Equal(t, []string{"exhausted: "}, r.posted(rec, 1))
	assert.Len(t, r.followUps(store.FollowUpDelivery), 1)

	_, err := r.store.UpdateSettings(r.ctx, r.name, func(settings *store.Settings) error { // Two and a half days pass.
		settings.Since = settings.Since.Add(-60 * time.Hour)
		return nil
	})
	require.NoError(t, err)
	r.completes(r.wake(api.Wake{Text: "tick", Schedule: "hourly"}))
	assert.Equal(t, []string{"go", "Woken by a schedule: tick"}, r.heard(), "four firings are one wake")
	row, err := r.store.Session(r.ctx, r.name)
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(12*time.Hour), row.Settings.RenewsAt(), time.Hour)
}

func TestChildIsStoppedAtItsParentsBudget(t *testing.T) {
	for kind, start := range map[store.FollowUpKind]string{store.FollowUpAgent: `runtime.spawn("spend")`, store.FollowUpChain: `runtime.chain("spend")`} {
		t.Run(string(kind), func(t *testing.T) {
			r := newRig(t, func(request Request) Reply {
				switch {
				case asked(request) == "go":
					return Code("await " + start + "; await runtime.wait()")
				case len(request.Tools) > 0:
					return forever(request)
				}
				return Text("spent")
			})
			chain := api.Chain{Name: "spend", Tasks: []api.Task{task("a"), task("b"), task("c"), task("d"), task("e")}}
			require.NoError(t, r.store.PutChain(r.ctx, chain))
			r.ends(r.start(api.TurnInput{Prompt: "go", Budget: api.Budget{Tokens: 4 * perRequest}}), api.StatusExhausted)

			assert.Len(t, r.model.Requests(), 4)
			assert.Contains(t, r.followUps(kind)[0].Outcome.Error, "has spent its budget")
			charged, err := r.store.Charged(r.ctx, r.name)
			require.NoError(t, err)
			assert.EqualValues(t, 3*perRequest, charged[r.name].Total())
		})
	}
}

func TestAgentCannotRenewItsOwnBudgetByFinishingAheadOfAChild(t *testing.T) {
	r := newRig(t, func(request Request) Reply {
		if asked(request) == "go" {
			return Code(`await runtime.spawn("child"); await runtime.finish(1)`)
		}
		return Text("done")
	})
	r.start(api.TurnInput{Prompt: "go", Budget: api.Budget{Tokens: 4 * perRequest}})
	r.eventually("the budget is spent", func() bool {
		row, _ := r.store.Session(r.ctx, r.name)
		return row.Status == api.StatusExhausted
	})
	assert.Len(t, r.model.Requests(), 4)
}

func TestReviewsByAModelStopAtTheBudget(t *testing.T) {
	r := newRig(t, func(request Request) Reply {
		if len(request.Tools) == 0 {
			return Text("no verdict")
		}
		return Code(`for _ in range(9): await local.send("hi")`)
	}, profile(worker.Agent{Review: delivery.Policy{Model: &delivery.ModelReview{Instructions: "be kind"}}, Budget: api.Budget{Tokens: 3 * perRequest}}))
	r.ends(r.prompt(), api.StatusExhausted)
	assert.Len(t, r.model.Requests(), 3)
	assert.Contains(t, bodies[store.Speech](r)[8].Reason, "has spent its budget")
}
