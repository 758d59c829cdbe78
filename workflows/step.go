package workflows

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/activities"
	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/llm"
)

const (
	// heartbeatTimeout is how soon a dead worker's activity goes to another.
	heartbeatTimeout = 5 * time.Second
	// attemptTimeout is only a backstop: a silent model and a runaway cell have limits of their own.
	attemptTimeout = 24 * time.Hour
	summaryRunes   = 80
	// maxCuts is how many replies in a row may be cut off. Each is paid for in full.
	maxCuts = 3
)

var (
	errInterrupted = errors.New("a wake interrupted the step")
	errStepTimeout = errors.New("the model call outran step_timeout")
)

// spentError says which budget is spent.
type spentError string

func (e spentError) Error() string { return string(e) }

// cutError and refusedError say why a turn ends on a reply that is not complete.
type (
	cutError     string
	refusedError string
)

func (e cutError) Error() string     { return string(e) }
func (e refusedError) Error() string { return string(e) }

// agentActivities is nil, and serves only to name its methods.
var agentActivities *activities.Agent

// bookkeeping returns the context for local activities. They are retried until the store answers.
func bookkeeping(ctx workflow.Context) workflow.Context {
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	return withLocal(ctx)
}

// withLocal is [bookkeeping] for a local activity that a cancel is to end.
func withLocal(ctx workflow.Context) workflow.Context {
	return workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		StartToCloseTimeout:    5 * time.Minute,
		ScheduleToCloseTimeout: 365 * 24 * time.Hour,
		RetryPolicy:            &temporal.RetryPolicy{InitialInterval: 100 * time.Millisecond, MaximumInterval: time.Minute},
	})
}

func (t *turn) generate(ctx workflow.Context) (response agent.GenerateResult, err error) {
	t.Steps++
	t.StepsLeft--
	t.enter(api.State{Status: api.StatusRunning})
	in := agent.GenerateInput{Step: t.Steps, Purpose: cmp.Or(t.given.Purpose, api.DefaultPurpose), Inbox: t.unread, Timed: t.timed(), Options: t.given.Options}
	t.shown, t.holds = t.unread, t.session.AwaitsHolds
	t.unread, t.interrupted, t.Unfinished, t.Finished, t.stepped = 0, false, true, false, true

	ctx, cancel := workflow.WithCancel(ctx)
	defer cancel()
	var deadline workflow.Future
	if limit := time.Duration(t.given.StepTimeout); limit > 0 {
		deadline = workflow.NewTimerWithOptions(ctx, limit, workflow.TimerOptions{Summary: t.summary("step_timeout")})
	}
	call := workflow.ExecuteActivity(withActivity(ctx, t.summary("ask the model"), attemptTimeout), agentActivities.Generate, in)
	if err = t.await(call, deadline, cancel, &response); err != nil {
		return response, err
	}
	if t.host = response.Host; response.Exhausted == "" {
		// A signal that came just then can have told of the very messages that this step has read.
		if t.woken() && t.unread <= in.Inbox && workflow.GetVersion(t.books, "read-letters", workflow.DefaultVersion, 1) == 1 {
			t.unread = 0
		}
		t.unread, t.opened = max(t.unread, response.Unread), t.opened && !response.Reopen
		return response, nil
	}
	t.Steps--
	if t.unread = max(t.unread, in.Inbox); t.opened { // Or new settings have come, which may hold a new budget.
		t.StepsLeft = 0
	}
	return response, spentError(response.Exhausted)
}

// setAside is the step of a reply that is not complete. The model has been told, so the next step asks
// again, if that can help.
func (t *turn) setAside(response agent.GenerateResult) error {
	if response.Ending == llm.Refused {
		return refusedError(response.Reason)
	}
	t.Cuts++
	if t.Cuts < maxCuts {
		return nil
	}
	t.Cuts = 0
	return cutError(response.Reason)
}

func (t *turn) timed() bool { return t.given.StepTimeout > 0 }

func (t *turn) runCell(ctx workflow.Context, response agent.GenerateResult, index int) (cell agent.RunCellResult, err error) {
	in := agent.RunCellInput{
		Code:      response.Cells[index],
		Response:  response.Response,
		Index:     index,
		Budget:    t.cellBudget(),
		StepsLeft: t.StepsLeft,
		Timed:     t.timed(),
	}
	err = t.useKernel(withActivity(ctx, t.summary(in.Code), time.Duration(in.Budget)+attemptTimeout), agentActivities.RunCell, in, &cell)
	return cell, err
}

// useKernel runs an activity in the session's kernel, which a wake may interrupt.
func (t *turn) useKernel(ctx workflow.Context, activity, in, result any) error {
	return t.onHost(ctx, func(ctx workflow.Context) error {
		ctx, cancel := workflow.WithCancel(ctx)
		defer cancel()
		return t.await(workflow.ExecuteActivity(ctx, activity, in), nil, cancel, result)
	})
}

// await gets an activity's result, and stores the wakes that come meanwhile. An interrupt or the
// deadline, which may be nil, cancels the activity; a result that comes all the same stands.
func (t *turn) await(call, deadline workflow.Future, cancel workflow.CancelFunc, result any) error {
	var stopped error
	for !call.IsReady() {
		_ = workflow.Await(t.books, func() bool { // It fails only if its context is cancelled.
			return call.IsReady() || t.signalled() || stopped == nil && (t.interrupted || fired(deadline))
		})
		t.receiveWakes()
		switch {
		case stopped != nil || call.IsReady():
		case t.interrupted:
			stopped = errInterrupted
			cancel()
		case fired(deadline):
			stopped = errStepTimeout
			cancel()
		}
		t.collectWakes()
	}
	err := call.Get(t.books, result)
	if err != nil && stopped != nil {
		return stopped
	}
	return err
}

func fired(timer workflow.Future) bool { return timer != nil && timer.IsReady() }

// withActivity sets no limit on attempts: the activity knows which of its errors are final.
func withActivity(ctx workflow.Context, summary string, timeout time.Duration) workflow.Context {
	return workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		Summary:             summary,
		StartToCloseTimeout: timeout,
		HeartbeatTimeout:    heartbeatTimeout,
		WaitForCancellation: true,
		RetryPolicy:         &temporal.RetryPolicy{InitialInterval: time.Second, MaximumInterval: time.Minute},
	})
}

func (t *turn) summary(what string) string { return oneLine(fmt.Sprintf("step %d: %s", t.Steps, what)) }

// oneLine fits text on a line of the Web UI's timeline.
func oneLine(text string) string {
	runes := []rune(strings.Join(strings.Fields(text), " "))
	if len(runes) > summaryRunes {
		return string(runes[:summaryRunes-1]) + "…"
	}
	return string(runes)
}
