package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/store"
)

// wait sleeps until the timer fires, the condition holds, a wake comes or the turn is cancelled. If its
// history grows long first, it returns with the turn still asleep.
func (t *turn) wait(ctx workflow.Context) error {
	sleep := t.sleep
	t.sleep = nil
	defer t.renew()
	if t.collectWakes(); t.woken() || !t.opened {
		return nil
	}
	t.enter(api.State{Status: api.StatusYielded, Reason: sleep.Reason, WakeAt: sleep.Until})
	summary := oneLine("waiting: " + sleep.Reason)
	workflow.SetCurrentDetails(ctx, "    "+summary) // Indented, so that Markdown shows it as it is.
	defer workflow.SetCurrentDetails(ctx, "")

	ctx, cancel := workflow.WithCancel(ctx)
	defer cancel() // A timer that lost the race must not end a later wait.
	var timer, pause workflow.Future
	if !sleep.Until.IsZero() {
		timer = workflow.NewTimerWithOptions(ctx, max(0, sleep.Until.Sub(workflow.Now(ctx))), workflow.TimerOptions{Summary: summary})
	}
	if sleep.Every > 0 {
		pause = workflow.NewTimerWithOptions(ctx, 0, workflow.TimerOptions{}) // The first check is at once.
	}
	for !t.woken() && t.opened {
		if workflow.Await(ctx, func() bool { return fired(timer) || fired(pause) || t.signalled() }) != nil || ctx.Err() != nil {
			return nil // The caller looks at its own context.
		}
		if fired(timer) {
			t.enqueue(inbox.Message{Key: sleep.Execution, Source: store.SourceTimer, Text: sleep.Reason})
			break
		}
		if t.collectWakes(); t.woken() || !t.opened || !fired(pause) {
			continue // A signal that only brings settings wakes nobody.
		}
		if t.checks > 0 && workflow.GetInfo(ctx).GetContinueAsNewSuggested() {
			t.sleep = sleep
			return nil
		}
		if met, err := t.check(ctx, sleep); met || err != nil {
			return err
		}
		pause = workflow.NewTimerWithOptions(ctx, time.Duration(sleep.Every), workflow.TimerOptions{Summary: "until the next check"})
	}
	t.state = api.State{Status: api.StatusRunning}
	return nil
}

// check calls the wait's condition, and queues a wake if that has news.
func (t *turn) check(ctx workflow.Context, sleep *agent.Sleep) (met bool, _ error) {
	t.checks++
	in := agent.CheckInput{Execution: sleep.Execution, Number: t.checks, Budget: t.cellBudget()}
	var checked agent.CheckResult
	ctx = withActivity(ctx, oneLine("check: "+sleep.Reason), time.Duration(in.Budget)+attemptTimeout)
	if err := t.useKernel(ctx, agentActivities.Check, in, &checked); err != nil || checked.WakeText == "" {
		return false, err
	}
	t.enqueue(inbox.Message{Key: sleep.Execution, Source: store.SourceCondition, Text: checked.WakeText})
	return true, nil
}
