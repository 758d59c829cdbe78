package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
)

// sleep waits until the timer fires, the condition is met, a wake comes or the turn is cancelled. If
// the history grows long first, it returns with t.wait still set.
func (t *turn) sleep(ctx workflow.Context) error {
	wait := t.wait
	t.wait = nil
	defer t.renewSteps()
	t.collectWakes()
	if t.mustWake() {
		return nil
	}
	t.report(api.State{Status: api.StatusYielded, Reason: wait.Reason, WakeAt: wait.Until})
	summary := oneLine("waiting: " + wait.Reason)
	workflow.SetCurrentDetails(ctx, verbatim(summary))
	defer workflow.SetCurrentDetails(ctx, "")

	ctx, cancel := workflow.WithCancel(ctx)
	defer cancel() // A timer that lost the race must not end a later wait.
	var timer, nextCheck workflow.Future
	if !wait.Until.IsZero() {
		timer = newTimer(ctx, wait.Until.Sub(workflow.Now(ctx)), summary)
	}
	if wait.Every > 0 {
		nextCheck = newTimer(ctx, 0, "")
	}
	for !t.mustWake() {
		_ = workflow.Await(ctx, func() bool { return fired(timer) || fired(nextCheck) || t.signalled() })
		if ctx.Err() != nil {
			return nil // A cancel is no failure of the wait, and next sees it.
		}
		if fired(timer) {
			t.enqueue(wait.TimerMessage())
			break
		}
		t.collectWakes()
		if t.mustWake() || !fired(nextCheck) {
			continue // A signal that brings only settings wakes nobody.
		}
		if t.checks > 0 && historyLong(ctx) {
			t.wait = wait
			return nil
		}
		if met, err := t.check(ctx, wait); met || err != nil {
			return err
		}
		nextCheck = newTimer(ctx, time.Duration(wait.Every), "until the next check")
	}
	t.reported = api.State{Status: api.StatusRunning}
	return nil
}

// mustWake reports whether the turn has a message to read, or must open its session again.
func (t *turn) mustWake() bool { return t.woken() || !t.opened }

// check calls the wait's condition, and queues a wake if the model is to hear of the outcome.
func (t *turn) check(ctx workflow.Context, wait *agent.Sleep) (met bool, _ error) {
	t.checks++
	in := agent.CheckInput{Execution: wait.Execution, Number: t.checks, Budget: t.cellBudget()}
	var checked agent.CheckResult
	ctx = withActivity(ctx, "check: "+wait.Reason, time.Duration(in.Budget))
	if err := t.inKernel(ctx, agentActivities.Check, in, &checked); err != nil || checked.WakeText == "" {
		return false, err
	}
	t.enqueue(wait.ConditionMessage(checked))
	return true, nil
}
