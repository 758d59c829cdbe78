package workflows_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/temporal/wire"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/worker"
)

func TestApprovalCountsForOneMessageAlone(t *testing.T) {
	rec, webhook := newReceiver(t, 0)
	send := Code(`(await local.send("refund sent")).status`)
	r := newRig(t, Script(send, Text("waiting"), send, Text("waiting")), webhook, profile(worker.Agent{Review: delivery.Policy{Person: true}}))
	assert.Empty(t, r.completes(r.prompt()).Said)
	assert.Contains(t, r.observation(1), "'held'")

	first := r.held(1)
	_, err := r.client.Approve(r.ctx, api.Verdict{ID: first.ID, Text: "refund on its way", By: "ana"})
	require.NoError(t, err)
	r.rests(4)
	assert.Contains(t, r.lastHeard(), "approved by ana")
	second := r.held(2)
	assert.Nil(t, second.Verdict, "the same text is held again")

	// A verdict with a misspelt edit must not let the original out.
	require.NoError(t, temporal.SignalWorkflow(r.ctx, second.ID, "", api.SignalApprove, map[string]string{"txt": "other"}))
	require.NoError(t, temporal.SignalWorkflow(r.ctx, second.ID, "", api.SignalReject, api.Verdict{Reason: "said already", By: "ben"}))
	r.rests(5)
	assert.Contains(t, r.lastHeard(), "rejected by ben: said already")

	var speech []string
	for _, s := range bodies[store.Speech](r) {
		speech = append(speech, fmt.Sprint(s.Status, " ", s.By, " ", s.Text))
	}
	assert.Equal(t, []string{"held  refund sent", "confirmed ana refund on its way", "held  refund sent", "rejected ben refund sent"}, speech)
	assert.Equal(t, []string{"held: refund sent", "speech: refund on its way", "held: refund sent"}, r.posted(rec, 3))
	r.replays("-hold", second.ID)
}

func TestSpeechThatNoReviewerPassesIsHeldUntilItExpires(t *testing.T) {
	r := newRig(t, func(request Request) Reply {
		if request.Model == "judge" {
			return Refusal(http.StatusInternalServerError, "down")
		}
		return Script(Code(`await local.send("hello"); await runtime.wait()`))(request)
	}, profile(worker.Agent{Review: delivery.Policy{Model: &delivery.ModelReview{Model: "openai/judge", Instructions: "be kind"}, Expire: 50 * time.Millisecond}}))
	assert.Empty(t, r.completes(r.prompt()).Said)
	assert.Contains(t, r.lastHeard(), "expired before anybody approved it")
	assert.Contains(t, bodies[store.Speech](r)[0].Reason, "the reviewer failed")
	assert.Equal(t, "review", bodies[store.RequestUsage](r)[1].Purpose)
	r.replays("-hold", r.held(1).ID)
}

func TestToolIsCalledOnlyOnceApproved(t *testing.T) {
	type refund struct {
		Amount int `json:"amount"`
	}
	var paid atomic.Int64
	pay := tools.Func("billing.refund", "Pays back.", func(_ context.Context, in refund) (refund, error) {
		return refund{int(paid.Add(int64(in.Amount)))}, nil
	})
	look := tools.Func("billing.balance", "Looks.", func(context.Context, struct{}) (int64, error) { return paid.Load(), nil })
	r := newRig(t, Script(
		Code(`h = await tools.billing.refund(500)`+"\n"+`print(await tools.billing.balance())`, `await runtime.result(h)`, `await runtime.wait(reason="ok")`),
		Code(`got = await runtime.result(h); got.status, got.output, got.by`),
	), worker.WithTool(pay), worker.WithTool(look), profile(worker.Agent{Tools: []string{"billing"}, Approval: []string{"billing/refund"}}))
	turn := r.prompt()
	r.asleep(turn, "ok")
	assert.Contains(t, r.model.Requests()[0].Messages[0].Content, "tools.billing.refund(amount: int)")
	assert.Contains(t, r.observation(2), "has not ended yet")
	assert.Zero(t, paid.Load())

	_, err := r.client.Approve(r.ctx, api.Verdict{ID: r.held(1).ID, Text: `{"amout": 50}`})
	assert.ErrorContains(t, err, "still waits")
	verdict := api.Verdict{ID: r.held(1).ID, Text: `{"amount": 50}`, By: "ana"}
	for range 2 { // To the session, which passes it on.
		require.NoError(t, temporal.SignalWorkflow(r.ctx, r.name, "", api.SignalApprove, verdict))
	}
	r.completes(turn)
	assert.EqualValues(t, 50, paid.Load())
	assert.Contains(t, r.observation(4), "('completed', {'amount': 50}, 'ana')")
	var calls []string
	for _, call := range bodies[store.HostCall](r) {
		calls = append(calls, fmt.Sprint(call.Name, " ", call.Status))
	}
	assert.Equal(t, []string{"tools.billing.refund held", "tools.billing.balance completed", "tools.billing.refund completed"}, calls)
}

func TestDeliveriesAreRetriedInOrderUnderOneID(t *testing.T) {
	rec, webhook := newReceiver(t, 1)
	r := newRig(t, Script(Code(`for n in "abc": await local.send(n)`)), webhook)
	r.ends(r.start(api.TurnInput{Prompt: "go", MaxSteps: 1}), api.StatusExhausted)
	assert.Equal(t, []string{"speech: a", "speech: a", "speech: b", "speech: c", "exhausted: "}, r.posted(rec, 5))
	r.replays("-outbox", wire.OutboxID(r.name, "hook"))

	deliveries := r.followUps(store.FollowUpDelivery)
	require.Len(t, deliveries, 4)
	assert.Equal(t, []string{deliveries[0].ID, deliveries[0].ID}, []string{rec.posts[0].ID, rec.posts[1].ID})
	assert.Equal(t, 2, deliveries[0].Delivery.Attempts)
	assert.Equal(t, "delivered", deliveries[3].Outcome.Status)
}

func TestSessionWhoseProfileIsGoneFailsAndSaysSo(t *testing.T) {
	rec, webhook := newReceiver(t, 0)
	r := newRig(t, Script(), webhook, worker.WithAgent("support", worker.Agent{System: "Be brief.", MaxSteps: 3}))
	r.completes(r.start(api.TurnInput{Prompt: "go", Agent: "support"}))
	assert.Contains(t, r.model.Requests()[0].Messages[0].Content, "Be brief.")

	r.options = r.options[:2]
	r.restartWorker()
	_, err := r.wake(api.Wake{Text: "again"}).Result(r.ctx)
	assert.ErrorContains(t, err, `no profile "support"`)
	assert.Equal(t, []string{"failed: "}, r.posted(rec, 1))
	assert.Len(t, r.model.Requests(), 1)
}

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
