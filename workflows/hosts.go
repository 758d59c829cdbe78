package workflows

import (
	"errors"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/lease"
)

// hostPatience is how long an activity waits on one host's queue before any worker is asked whether that
// host is still there. A host that is only busy is then waited for ever longer.
const (
	hostPatience = 3 * time.Second
	mostPatience = 30 * time.Second
)

// onHost sees an activity that needs the session's kernel to its end, on whichever host that is. On one
// machine t.host is empty and nobody says otherwise, so this is a single call on the turn's own queue.
func (t *turn) onHost(ctx workflow.Context, call func(workflow.Context) error) error {
	for detours := 0; ; detours++ {
		routed := ctx
		if t.host != "" {
			routed = workflow.WithTaskQueue(ctx, lease.Queue(workflow.GetInfo(ctx).TaskQueueName, t.host))
			routed = workflow.WithScheduleToStartTimeout(routed, min(hostPatience*time.Duration(max(1, detours-6)), mostPatience))
		}
		err := call(routed)
		if host, redirected := elsewhere(err); redirected {
			if t.host != "" { // Two hosts may each believe, for a moment, that the other has room.
				_ = workflow.Sleep(ctx, 250*time.Millisecond) // The next call meets the same cancel.
			}
			t.host = host
		} else if timeout, ok := errors.AsType[*temporal.TimeoutError](err); ok && timeout.TimeoutType() == enums.TIMEOUT_TYPE_SCHEDULE_TO_START {
			t.host = ""
		} else {
			return err
		}
	}
}

func elsewhere(err error) (host string, _ bool) {
	failure, ok := errors.AsType[*temporal.ApplicationError](err)
	redirected := ok && failure.Type() == api.ErrorElsewhere && failure.Details(&host) == nil
	return host, redirected
}

// keepBooks runs a local activity. If that needs a kernel on another host, the host first stops what runs
// there and, unless the session goes on, saves it.
func (t *turn) keepBooks(goesOn bool, call func(tended bool) error) error {
	for tended, refusals := false, 0; ; {
		err := call(tended)
		host, redirected := elsewhere(err)
		if !redirected {
			return err
		}
		t.host = host
		err = t.onHost(withActivity(t.books, "see to the kernel", attemptTimeout), func(ctx workflow.Context) error {
			return workflow.ExecuteActivity(ctx, agentActivities.Tend, agent.StopAndSaveInput{Step: t.Steps, StopOnly: goesOn}).Get(ctx, nil)
		})
		// After a reset the run does not own the session, which the call will mend or report.
		if tended = err == nil; !tended {
			if refusals++; errorType(err) != api.ErrorSuperseded || refusals > maxTakeovers {
				return err
			}
		}
	}
}
