package starter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/failure/v1"
	"go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/dormouse/dormouse/api"
)

const (
	// pollInterval outlasts a worker's long poll, which takes a minute.
	pollInterval = 90 * time.Second
	// answerPatience is how long a worker has to show that it is alive.
	answerPatience = 3 * time.Second
	// stickyTimeout is how long Temporal keeps a task for the worker that had the last one.
	stickyTimeout = 5 * time.Second
)

// activityWaits is keyed by the name of an activity of package activities.
var activityWaits = map[string]Awaited{"Generate": AwaitsModel, "RunCell": AwaitsCell}

// explainWork says what Temporal knows of an open turn. It leaves WaitingFor empty for one that sleeps in peace.
func (c *Client) explainWork(ctx context.Context, why *Explanation, turn *workflowservice.DescribeWorkflowExecutionResponse) (err error) {
	if attended, err := c.attended(ctx, why, turn); err != nil || !attended {
		why.WaitingFor = AwaitsWorker
		return err
	}
	task, asleep := turn.GetPendingWorkflowTask(), why.Status == api.StatusYielded
	if task.GetAttempt() > 1 || len(turn.GetPendingActivities()) == 0 && (task != nil || !asleep) {
		if why.WaitingFor, why.Failure, err = c.lastTrouble(ctx, why.Session); err != nil || why.Failure != nil {
			return err
		}
	}
	for _, activity := range turn.GetPendingActivities() {
		if why.explainActivity(activity); why.WaitingFor != "" {
			return nil
		}
	}
	if !asleep {
		why.WaitingFor = AwaitsStep
	}
	return nil
}

func (why *Explanation) explainActivity(activity *workflow.PendingActivityInfo) {
	last, started := activity.GetLastFailure(), activity.GetState() != enums.PENDING_ACTIVITY_STATE_SCHEDULED
	if last != nil {
		why.Failure = &Failure{Error: last.GetMessage(), Attempts: int(activity.GetAttempt()) - 1}
	}
	switch {
	case last == nil || started || last.GetTimeoutFailureInfo() != nil: // Its worker died, which needs no mending.
		why.WaitingFor = activityWaits[activity.GetActivityType().GetName()]
		why.Since = timeOf(cmp.Or(activity.GetLastStartedTime(), activity.GetScheduledTime()))
		return
	case last.GetApplicationFailureInfo().GetType() == api.ErrorModel:
		why.WaitingFor = AwaitsProvider
	default:
		why.WaitingFor = AwaitsRetry
	}
	why.Failure.RetryAt = timeOf(activity.GetNextAttemptScheduleTime())
}

// lastTrouble finds the failures that only a history shows, if nothing has succeeded since: those of the
// workflow's own task, and of the local activities that keep its books.
func (c *Client) lastTrouble(ctx context.Context, session string) (awaited Awaited, _ *Failure, _ error) {
	var task, local *failure.Failure
	for history := c.temporal.GetWorkflowHistory(ctx, session, "", false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); history.HasNext(); {
		event, err := history.Next()
		if err != nil {
			return "", nil, fmt.Errorf("read the history of session %q: %w", session, err)
		}
		if failed := event.GetWorkflowTaskFailedEventAttributes(); failed != nil {
			task = failed.GetFailure()
		} else if event.GetWorkflowTaskCompletedEventAttributes() != nil {
			task = nil
		} else if marker := event.GetMarkerRecordedEventAttributes(); marker.GetMarkerName() == "LocalActivity" {
			local = marker.GetFailure()
		} else if event.GetActivityTaskScheduledEventAttributes() != nil {
			local = nil
		}
	}
	switch {
	case task != nil:
		return AwaitsWorkflowTask, &Failure{Error: task.GetMessage()}, nil
	case local != nil && !local.GetApplicationFailureInfo().GetNonRetryable():
		return AwaitsRetry, &Failure{Error: local.GetMessage()}, nil
	}
	return "", nil, nil
}

// attended reports whether a worker polls the turn's task queue. Temporal lists a poller for minutes
// after its death, so one that is listed must also answer a query, or poll again.
func (c *Client) attended(ctx context.Context, why *Explanation, turn *workflowservice.DescribeWorkflowExecutionResponse) (bool, error) {
	if slices.ContainsFunc(turn.GetPendingActivities(), beats) {
		return true, nil
	}
	workers, polled, err := c.pollers(ctx, why.TaskQueue)
	if err != nil || workers == 0 {
		return false, err
	}
	if turn.GetPendingWorkflowTask().GetState() == enums.PENDING_WORKFLOW_TASK_STATE_STARTED {
		return true, nil // A query would wait for the task. If its worker is dead, the task times out in seconds.
	}
	patience := answerPatience
	if workers > 1 {
		patience += stickyTimeout
	}
	asked, cancel := context.WithTimeout(ctx, patience+time.Second) // Temporal gives up a little early.
	defer cancel()
	began := time.Now()
	if _, err := c.temporal.QueryWorkflow(asked, why.Session, "", api.QueryStatus); err == nil || time.Since(began) < patience-time.Second {
		return true, ctx.Err() // Even a refusal shows that a worker has had the workflow.
	}
	_, since, err := c.pollers(ctx, why.TaskQueue)
	return since.After(polled), err
}

func beats(activity *workflow.PendingActivityInfo) bool {
	return time.Since(timeOf(activity.GetLastHeartbeatTime())) < answerPatience/2
}

// pollers counts the workers that may be polling a task queue, and says when one last did.
func (c *Client) pollers(ctx context.Context, queue string) (workers int, last time.Time, _ error) {
	description, err := c.temporal.DescribeTaskQueue(ctx, queue, enums.TASK_QUEUE_TYPE_WORKFLOW)
	if err != nil {
		return 0, last, fmt.Errorf("look up task queue %q: %w", queue, err)
	}
	for _, poller := range description.GetPollers() {
		at := timeOf(poller.GetLastAccessTime())
		if time.Since(at) < pollInterval {
			workers++
		}
		if at.After(last) {
			last = at
		}
	}
	return workers, last, nil
}

// timeOf keeps an absent time zero.
func timeOf(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}
