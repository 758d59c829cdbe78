package workflows

import (
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
)

// sleep waits until the timer fires, the condition is met, jobs end, a wake comes or the turn is cancelled.
// If the history grows long first, it returns with t.wait still set.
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
	var timer, nextCheck, jobEnd workflow.Future
	if !wait.Until.IsZero() {
		timer = newTimer(ctx, wait.Until.Sub(workflow.Now(ctx)), summary)
	}
	if wait.Every > 0 {
		nextCheck = newTimer(ctx, 0, "")
	}
	if wait.HasJobs {
		jobEnd = t.watchJobs(ctx)
	}
	checkDue := func() bool { return fired(nextCheck) || fired(jobEnd) }
	for !t.mustWake() {
		_ = workflow.Await(ctx, func() bool { return fired(timer) || checkDue() || t.signalled() })
		if ctx.Err() != nil {
			return nil // A cancel is no failure of the wait, and next sees it.
		}
		if fired(timer) {
			t.enqueue(wait.TimerMessage())
			break
		}
		t.collectWakes()
		if t.mustWake() || !checkDue() {
			continue // A signal that brings only settings wakes nobody.
		}
		if t.checks > 0 && historyLong(ctx) {
			t.wait = wait
			return nil
		}
		watched := fired(jobEnd)
		checked, err := t.check(ctx, wait)
		if err != nil || t.wakeFor(wait, checked) {
			return err
		}
		if fired(nextCheck) {
			nextCheck = newTimer(ctx, time.Duration(wait.Every), "until the next check")
		}
		if watched {
			jobEnd = nil
		}
		if jobEnd == nil && checked.HasJobs {
			jobEnd = t.watchJobs(ctx)
		}
	}
	t.reported = api.State{Status: api.StatusRunning}
	return nil
}

// mustWake reports whether the turn has a message to read, or must open its session again.
func (t *turn) mustWake() bool { return t.woken() || !t.opened }

// check calls the wait's condition, if it has one, and records the ends of jobs.
func (t *turn) check(ctx workflow.Context, wait *agent.Sleep) (agent.CheckResult, error) {
	t.checks++
	in := agent.CheckInput{Execution: wait.Execution, Number: t.checks, Budget: t.cellBudget()}
	var checked agent.CheckResult
	ctx = withActivity(ctx, "check: "+wait.Reason, time.Duration(in.Budget))
	err := t.inKernel(ctx, agentActivities.Check, in, &checked)
	return checked, err
}

// wakeFor queues a wake if a check has ended the wait, and reports whether it has.
func (t *turn) wakeFor(wait *agent.Sleep, checked agent.CheckResult) bool {
	switch {
	case checked.WakeText != "":
		t.enqueue(wait.ConditionMessage(checked))
	case checked.JobsEndWait:
		t.enqueue(wait.JobsMessage())
	default:
		return false
	}
	return true
}

// watchJobs returns a future that is ready when a job has ended or is lost. One activity waits for that, so the hours
// until then add nothing to the history, and neither do the restarts of workers.
func (t *turn) watchJobs(ctx workflow.Context) workflow.Future {
	ended, settable := workflow.NewFuture(ctx)
	options := workflow.GetActivityOptions(withActivity(ctx, "watch the jobs", 0))
	options.WaitForCancellation = false
	options.RetryPolicy = &temporal.RetryPolicy{InitialInterval: time.Second, MaximumInterval: time.Second}
	workflow.Go(workflow.WithActivityOptions(ctx, options), func(ctx workflow.Context) {
		// An error that is final is the session's, so the check that follows meets it too.
		settable.SetError(t.onHost(ctx, func(ctx workflow.Context) error {
			return workflow.ExecuteActivity(ctx, agentActivities.WatchJobs, struct{}{}).Get(ctx, nil)
		}))
	})
	return ended
}
