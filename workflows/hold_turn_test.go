package workflows_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/defaults"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/worker"
)

// newTeller has a tool, pay, that needs approval and returns how often it has been called.
func newTeller(t *testing.T, respond func(Request) Reply) (*rig, *atomic.Int64) {
	t.Helper()
	paid := new(atomic.Int64)
	pay := tools.Func("pay", "Pays.", func(context.Context, struct{}) (int64, error) { return paid.Add(1), nil })
	return newRig(t, respond, worker.WithTool(pay), profile(worker.Agent{Tools: []string{"pay"}, Approval: []string{"pay"}})), paid
}

// waiting waits until n holds do, in any session.
func (r *rig) waiting(n int) (holds []store.FollowUp) {
	r.Helper()
	r.eventually("the holds are filed", func() bool {
		holds, _ = r.client.Held(r.ctx, "")
		return len(holds) == n
	})
	return holds
}

func (r *rig) reaches(session string, status api.Status) {
	r.Helper()
	r.eventually(session+" is "+string(status), func() bool {
		row, _ := r.store.Session(r.ctx, session)
		return row.Status == status
	})
}

const finishWithPayment = `await runtime.finish({"n": (await runtime.result(h)).output})`

func TestTypedTurnWaitsForItsVerdict(t *testing.T) {
	for name, test := range map[string]struct {
		script []Reply
		output string
	}{
		"in prose":       {[]Reply{Code(`h = await tools.pay()`), Text("waiting"), Code(finishWithPayment)}, `{"n": 1}`},
		"finished early": {[]Reply{Code(`h = await tools.pay(); await runtime.finish({"n": 0})`), Code(finishWithPayment)}, `{"n": 1}`},
		"and left it so": {[]Reply{Code(`h = await tools.pay(); await runtime.finish({"n": 0})`), Text("good")}, `{"n": 0}`},
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := newTeller(t, Script(test.script...))
			turn := r.start(api.TurnInput{Prompt: "go", ResultSchema: numberSchema})
			hold := r.held(1)
			r.asleep(turn, "approval: "+hold.ID)
			why, err := r.client.Why(r.ctx, r.name)
			require.NoError(t, err)
			assert.Equal(t, starter.AwaitsPerson, why.WaitingFor)

			_, err = r.client.Approve(r.ctx, api.Verdict{ID: hold.ID})
			require.NoError(t, err)
			assert.JSONEq(t, test.output, string(r.completes(turn).Output))
			assert.Len(t, r.model.Requests(), len(test.script))
		})
	}
}

func TestTypedTurnDoesNotWaitForAnEarlierTurnsHold(t *testing.T) {
	r, _ := newTeller(t, Script(Code(`await tools.pay()`), Text("asked"), Code(`await runtime.finish({"n": 0})`)))
	r.completes(r.prompt())
	assert.JSONEq(t, `{"n": 0}`, string(r.completes(r.start(api.TurnInput{Prompt: "count", ResultSchema: numberSchema})).Output))
	r.waiting(1)
}

func TestChildAnswersOnlyAfterItsVerdict(t *testing.T) {
	r, _ := newTeller(t, byPrompt(map[string][]Reply{
		"go":    {Code(`await runtime.spawn("below")`), Text("waiting")},
		"below": {Code(`h = await tools.pay()`), Text("waiting"), Code(finishWithPayment)},
	}))
	turn := r.prompt()
	hold := r.waiting(1)[0]
	r.reaches(hold.Session, api.StatusYielded)
	_, err := r.client.Approve(r.ctx, api.Verdict{ID: hold.ID})
	require.NoError(t, err)
	r.completes(turn)
	assert.JSONEq(t, `{"n": 1}`, string(r.followUps(store.FollowUpAgent)[0].Outcome.Output))
}

func TestCancelClosesTheHoldsOfAWholeFamily(t *testing.T) {
	pay, wait := `await tools.pay()`, `await runtime.wait()`
	r, paid := newTeller(t, byPrompt(map[string][]Reply{
		"go":     {Code(pay, `await runtime.spawn("middle")`, wait)},
		"middle": {Code(pay, `await runtime.spawn("below")`, wait)},
		"below":  {Code(pay, wait)},
	}))
	turn := r.prompt()
	holds := r.waiting(3)
	for _, hold := range holds {
		r.reaches(hold.Session, api.StatusYielded)
	}

	require.NoError(t, turn.Cancel(r.ctx))
	r.ends(turn, api.StatusCancelled)
	for _, hold := range holds {
		_, err := r.client.Approve(r.ctx, api.Verdict{ID: hold.ID})
		require.ErrorIs(t, err, starter.ErrDecided)
		assert.ErrorContains(t, err, "its turn was cancelled")
		r.reaches(hold.Session, api.StatusCancelled)
		r.replays("-hold", hold.ID)
	}
	assert.Zero(t, paid.Load())
	assert.Len(t, r.model.Requests(), 3)

	r.completes(r.start(api.TurnInput{}))
	assert.Contains(t, r.messages()[1], "It was not made.")
}

func TestApprovalJustAfterACancelIsTooLate(t *testing.T) {
	// A cell that will not stop keeps the turn from settling for seconds.
	busy := "try:\n    import time, pathlib; pathlib.Path('started').write_text('.'); time.sleep(600)\nfinally:\n    time.sleep(600)"
	for name, script := range map[string][]Reply{
		"of its own turn":    {Code(`await tools.pay()`, busy)},
		"of its parent turn": {Code(`await runtime.spawn("below")`), Code(busy)},
	} {
		t.Run(name, func(t *testing.T) {
			r, paid := newTeller(t, byPrompt(map[string][]Reply{"go": script, "below": {Code(`await tools.pay()`), Text("waiting")}}))
			turn := r.start(api.TurnInput{Prompt: "go", CellBudget: defaults.CellBudget * 100})
			hold := r.waiting(1)[0]
			r.eventually("the cell has started", func() bool { return r.marks() != "" })

			require.NoError(t, turn.Cancel(r.ctx))
			_, err := r.client.Approve(r.ctx, api.Verdict{ID: hold.ID})
			require.ErrorContains(t, err, "its turn was cancelled")
			r.ends(turn, api.StatusCancelled)
			r.replays("-hold", hold.ID)
			assert.Zero(t, paid.Load())
		})
	}
}

func TestTerminatedChildTakesItsHoldWithIt(t *testing.T) {
	r, paid := newTeller(t, byPrompt(map[string][]Reply{"go": {Code(`await runtime.spawn("below")`)}, "below": {Code(`await tools.pay()`)}}))
	r.prompt()
	hold := r.waiting(1)[0]
	r.reaches(hold.Session, api.StatusYielded)
	require.NoError(t, temporal.TerminateWorkflow(r.ctx, hold.Session, "", "test"))
	_, err := r.client.Approve(r.ctx, api.Verdict{ID: hold.ID})
	require.ErrorIs(t, err, starter.ErrDecided)
	r.replays("-hold", hold.ID)
	assert.Zero(t, paid.Load())
}

func TestChildThatStopsShortTakesItsHoldWithIt(t *testing.T) {
	r, _ := newTeller(t, byPrompt(map[string][]Reply{"go": {Code(`await runtime.spawn("below", max_steps=1)`)}, "below": {Code(`await tools.pay()`)}}))
	r.completes(r.prompt())
	holds, err := r.store.FollowUps(r.ctx, store.FollowUpFilter{Kinds: []store.FollowUpKind{store.FollowUpCall}})
	require.NoError(t, err)
	require.Len(t, holds, 1)
	_, err = r.client.Approve(r.ctx, api.Verdict{ID: holds[0].ID})
	assert.ErrorIs(t, err, starter.ErrDecided)
}

func TestHoldsOfATurnThatHasEndedCanBeCancelled(t *testing.T) {
	r, _ := newTeller(t, Script(Code(`await tools.pay()`)))
	r.completes(r.prompt())
	cancelled, err := r.client.CancelHolds(r.ctx, r.name)
	require.NoError(t, err)
	assert.Equal(t, []string{r.held(1).ID}, cancelled)
	r.replays("-hold", cancelled[0])
	assert.Len(t, r.unread(), 1, "the news waits, and starts no turn")
}
