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
	"github.com/dormouse/dormouse/internal/temporal/wire"
)

// An activity waits minHostWait on one host's queue. Then any worker is asked whether that host is still
// there. A host that is only busy is waited for ever longer, up to maxHostWait.
const (
	minHostWait = 3 * time.Second
	maxHostWait = 30 * time.Second
)

// onHost runs an activity that needs the session's kernel, on whichever host has it. On one machine
// t.host is always empty, so this is a single call on the turn's own queue.
func (t *turn) onHost(ctx workflow.Context, call func(workflow.Context) error) error {
	for tries := 0; ; tries++ {
		routed := ctx
		if t.host != "" {
			routed = workflow.WithTaskQueue(ctx, lease.Queue(workflow.GetInfo(ctx).TaskQueueName, t.host))
			routed = workflow.WithScheduleToStartTimeout(routed, min(minHostWait*time.Duration(max(1, tries-6)), maxHostWait))
		}
		err := call(routed)
		host, redirected := redirection(err)
		switch {
		case redirected:
			if t.host != "" { // Two hosts may each believe, for a moment, that the other has room.
				_ = workflow.Sleep(ctx, 250*time.Millisecond) // The next call meets the same cancel.
			}
			t.host = host
		case neverStarted(err):
			t.host = ""
		default:
			return err
		}
	}
}

// redirection returns the host that an activity has named as the one with the session's kernel.
func redirection(err error) (host string, _ bool) {
	failure, ok := errors.AsType[*temporal.ApplicationError](err)
	redirected := ok && failure.Type() == wire.ErrorElsewhere && failure.Details(&host) == nil
	return host, redirected
}

func neverStarted(err error) bool {
	timeout, ok := errors.AsType[*temporal.TimeoutError](err)
	return ok && timeout.TimeoutType() == enums.TIMEOUT_TYPE_SCHEDULE_TO_START
}

// stoppingKernel runs a local activity that has to stop the session's cell. If the kernel is on another
// host, that host stops the cell, does what else stop says, and the call is made again.
func (t *turn) stoppingKernel(stop agent.StopAndSaveInput, call func(stopped bool) error) error {
	stop.Step = t.Steps
	stopped, refusals := false, 0
	for {
		err := call(stopped)
		host, redirected := redirection(err)
		if !redirected {
			return err
		}
		t.host = host
		err = t.onHost(withActivity(t.disconnected, "stop the kernel's cell", 0), func(ctx workflow.Context) error {
			return workflow.ExecuteActivity(ctx, agentActivities.Tend, stop).Get(ctx, nil)
		})
		stopped = err == nil
		if stopped {
			continue
		}
		// After a reset the run does not own the session. The call then takes it over, or says so.
		refusals++
		if errorType(err) != api.ErrorSuperseded || refusals > maxTakeovers {
			return err
		}
	}
}
