package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/store"
)

const tokensPerRequest = modeltest.InputTokens + modeltest.OutputTokens

func (r *rig) rowStatuses() (statuses []api.Status) {
	rows, err := r.store.Rows(r.ctx, r.name, 0, 100)
	require.NoError(r, err)
	for _, row := range rows {
		statuses = append(statuses, row.Chain.Status)
	}
	return statuses
}

func TestSpentBudgetLeavesRowsPendingAndAHigherOnePaysNothingTwice(t *testing.T) {
	r := newRig(t, echo)
	in := batchOf(3, 1, task("a", "a{row_number}"), task("b", "b{row_number}"))
	in.Budget.Tokens = 3 * tokensPerRequest

	var result api.BatchResult
	assert.Equal(t, "the batch has spent its budget of 45 tokens, and left 2 of 3 rows pending",
		r.fails(r.launch(api.WorkflowBatch, in), api.ErrorBudget, &result))
	assert.True(t, result.BudgetSpent)
	assert.Equal(t, []api.Status{completed, pending, pending}, r.rowStatuses())
	r.replayLane()

	resume := api.BatchInput{ChainInput: api.ChainInput{Resume: true}}
	r.fails(r.launch(api.WorkflowBatch, resume), api.ErrorBudget)
	assert.Equal(t, []string{"a1", "b1", "a2"}, r.prompts(), "to resume keeps the budget")

	resume.Budget.Tokens = 6 * tokensPerRequest
	require.NoError(t, r.launch(api.WorkflowBatch, resume).Get(r.ctx, nil), "a budget that the last request spends has been enough")
	assert.Equal(t, []string{"a1", "b1", "a2", "b2", "a3", "b3"}, r.prompts())
}

func TestBatchBudgetCountsWhatNoResultShows(t *testing.T) {
	t.Run("replaced results", func(t *testing.T) {
		r := newRig(t, echo)
		require.NoError(t, r.launch(api.WorkflowBatch, batchOf(4, 1, task("a", "a{row_number}"))).Get(r.ctx, nil))
		changed := batchOf(4, 1, task("a", "b{row_number}"))
		changed.Budget.Tokens = 6 * tokensPerRequest
		r.fails(r.launch(api.WorkflowBatch, changed), api.ErrorBudget)
		r.fails(r.launch(api.WorkflowBatch, changed), api.ErrorBudget)
		assert.Equal(t, []string{"b1", "b2"}, r.prompts()[4:])
		assert.Equal(t, "re: a3", r.stored(store.RunKey{ID: r.name, Row: 3}).Chain.Tasks[0].Result, "a row that was not reached keeps what it had")
	})
	t.Run("rejected replies", func(t *testing.T) {
		r := newRig(t, echo)
		in := batchOf(2, 1, typed(task("a", "a{row_number}")))
		in.Budget.Tokens = 2 * tokensPerRequest
		r.fails(r.launch(api.WorkflowBatch, in), api.ErrorBudget)
		assert.Equal(t, []string{"a1", "a1"}, r.prompts())
	})
	t.Run("unreported usage", func(t *testing.T) {
		r := newRig(t, func(modeltest.Request) modeltest.Reply { return modeltest.Reply{Content: "ok", NoUsage: true} })
		in := batchOf(2, 1, task("a", "a{row_number}"))
		in.Budget.Tokens = 1
		r.fails(r.launch(api.WorkflowBatch, in), api.ErrorBudget)
		assert.Equal(t, []api.Status{completed, pending}, r.rowStatuses())
	})
}

func TestBatchGoesOverItsBudgetByOneRequestForEachLaneAtMost(t *testing.T) {
	const lanes, allowed = 8, 10
	r := newRig(t, echo)
	in := batchOf(40, lanes, task("a", "a{row_number}"))
	in.Budget.Tokens = allowed * tokensPerRequest
	var result api.BatchResult
	r.fails(r.launch(api.WorkflowBatch, in), api.ErrorBudget, &result)
	assert.GreaterOrEqual(t, result.Completed, allowed)
	assert.Less(t, len(r.prompts()), allowed+lanes)
	assert.Equal(t, []int{len(r.prompts()), 0, 0}, []int{result.Completed, result.Failed, result.Running})
}

func TestBatchBudgetInDollarsNeedsAPrice(t *testing.T) {
	r := newRig(t, echo)
	in := batchOf(1, 1, task("a", "a{row_number}"))
	in.Budget.USD = 1
	assert.Contains(t, r.fails(r.launch(api.WorkflowBatch, in), api.ErrorInvalidInput), "needs the price of")
	assert.Empty(t, r.prompts())
}

func TestTrialOfAChangedChainLosesNoOtherResult(t *testing.T) {
	r := newRig(t, func(request modeltest.Request) modeltest.Reply {
		if asked(request) == "a4" {
			return modeltest.Refusal(400, "no")
		}
		return echo(request)
	})
	r.fails(r.launch(api.WorkflowBatch, batchOf(4, 2, task("a", "a{row_number}"))), api.ErrorRows)

	trial := batchOf(5, 2, task("a", "b{row_number}"))
	trial.Limit = 2
	var result api.BatchResult
	require.NoError(t, r.launch(api.WorkflowBatch, trial).Get(r.ctx, &result))
	assert.ElementsMatch(t, []string{"b1", "b2"}, r.prompts()[4:])
	assert.EqualValues(t, 5*tokensPerRequest, result.Estimate.Total())
	assert.Equal(t, []api.Status{completed, completed, completed, failed, pending}, r.rowStatuses())
	assert.JSONEq(t, `"re: a3"`, string(r.stored(store.RunKey{ID: r.name, Row: 3}).Chain.Output))

	other := trial
	other.Context = customer("bob")
	assert.Contains(t, r.fails(r.launch(api.WorkflowBatch, other), api.ErrorInvalidInput), "row 3 has a result that was for another context")

	trial.Fresh, trial.Rows = true, nil
	assert.Contains(t, r.fails(r.launch(api.WorkflowBatch, trial), api.ErrorInvalidInput), "would discard the result of row 3")

	require.NoError(t, r.launch(api.WorkflowBatch, api.BatchInput{ChainInput: api.ChainInput{Resume: true}}).Get(r.ctx, nil))
	assert.ElementsMatch(t, []string{"b3", "b4", "b5"}, r.prompts()[6:], "the rest are run on the chain that was tried")
}
