package workflows

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/activities"
	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/inbox"
)

// This file has the ways in which every workflow here calls activities, sets timers and ends.

// These are nil, and serve only to name their methods.
var (
	agentActivities    *activities.Agent
	followUpActivities *activities.FollowUps
	chainActivities    *activities.Chain
	reactActivities    *activities.ReAct
)

const (
	// heartbeatTimeout is how soon a dead worker's activity goes to another.
	heartbeatTimeout = 5 * time.Second
	// attemptTimeout is only a backstop: a silent model and a runaway cell have limits of their own.
	attemptTimeout = 24 * time.Hour
)

// withActivity returns the context for an activity, whose summary the Web UI shows. A cell's time
// budget, or else 0, lengthens its timeout. Attempts have no limit, as the activity knows which of
// its errors are final.
func withActivity(ctx workflow.Context, summary string, budget time.Duration) workflow.Context {
	return workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		Summary:             oneLine(summary),
		StartToCloseTimeout: budget + attemptTimeout,
		HeartbeatTimeout:    heartbeatTimeout,
		WaitForCancellation: true,
		RetryPolicy:         &temporal.RetryPolicy{InitialInterval: time.Second, MaximumInterval: time.Minute},
	})
}

// runLocal runs a local activity, and retries it until the store answers. The result may be nil.
func runLocal(ctx workflow.Context, result, activity any, args ...any) error {
	ctx = workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		StartToCloseTimeout:    5 * time.Minute,
		ScheduleToCloseTimeout: 365 * 24 * time.Hour,
		RetryPolicy:            &temporal.RetryPolicy{InitialInterval: 100 * time.Millisecond, MaximumInterval: time.Minute},
	})
	return workflow.ExecuteLocalActivity(ctx, activity, args...).Get(ctx, result)
}

// disconnect returns a context for the work that must go on when the workflow is cancelled.
func disconnect(ctx workflow.Context) workflow.Context {
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	return ctx
}

// newTimer returns a timer, which has fired already if d is not above 0.
func newTimer(ctx workflow.Context, d time.Duration, summary string) workflow.Future {
	return workflow.NewTimerWithOptions(ctx, max(0, d), workflow.TimerOptions{Summary: oneLine(summary)})
}

// fired reports whether there is a timer, and it has fired.
func fired(timer workflow.Future) bool { return timer != nil && timer.IsReady() }

func historyLong(ctx workflow.Context) bool { return workflow.GetInfo(ctx).GetContinueAsNewSuggested() }

func stepSummary(step int, what string) string { return fmt.Sprintf("step %d: %s", step, what) }

// oneLine fits text on a line of the Web UI's timeline.
func oneLine(text string) string {
	const width = 80
	runes := []rune(strings.Join(strings.Fields(text), " "))
	if len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return string(runes)
}

// verbatim indents text, so that the Web UI does not read it as Markdown.
func verbatim(text string) string {
	return "    " + strings.NewReplacer("\n", "\n    ", "\r", " ").Replace(text)
}

// decode reads an input or a signal. It leaves value as it is if there is no payload.
func decode(raw converter.RawValue, value any) error {
	return json.Unmarshal(inbox.JSON(raw.Payload()), value)
}

func invalidInput(cause error) error {
	return temporal.NewNonRetryableApplicationError(fmt.Sprintf("invalid input: %s", cause), api.ErrorInvalidInput, nil)
}

// closingError is what a workflow returns for a status. It carries the result, as far as there is one.
func closingError(status api.Status, message string, cause error, result any) error {
	switch status {
	case api.StatusCancelled:
		return temporal.NewCanceledError(result)
	case api.StatusFailed:
		return temporal.NewNonRetryableApplicationError(message, errorType(cause), nil, result)
	default:
		return nil
	}
}

func errorType(err error) string {
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		return failure.Type()
	}
	return ""
}

// errorMessage leaves out Temporal's wrapping, which says nothing to a user.
func errorMessage(err error) string {
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		return failure.Message()
	}
	return err.Error()
}
