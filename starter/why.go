package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/failure/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflow/v1"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// Awaited is what a session waits for.
type Awaited string

// What a session can wait for.
const (
	AwaitsTimer        Awaited = "timer"
	AwaitsWake         Awaited = "wake"
	AwaitsCondition    Awaited = "condition"
	AwaitsJob          Awaited = "job" // a process that a cell has left running
	AwaitsPerson       Awaited = "person"
	AwaitsChildren     Awaited = "children"
	AwaitsModel        Awaited = "model"         // a request is under way
	AwaitsCell         Awaited = "cell"          // a cell is running
	AwaitsStep         Awaited = "step"          // a worker is between those
	AwaitsInstall      Awaited = "install"       // its packages are being installed
	AwaitsProgram      Awaited = "program"       // the one that has its tools is not connected
	AwaitsProvider     Awaited = "provider"      // it failed a request, which will be made again
	AwaitsRetry        Awaited = "retry"         // something else failed, and will be tried again
	AwaitsWorkflowTask Awaited = "workflow_task" // the workflow's own code fails
	AwaitsWorker       Awaited = "worker"
	AwaitsEngine       Awaited = "engine" // the client has no Temporal
	AwaitsBudget       Awaited = "budget"
	AwaitsResume       Awaited = "resume" // its turn stopped short
	AwaitsWebhook      Awaited = "webhook"
	AwaitsNothing      Awaited = "nothing"
)

// Stall reports whether something is wrong, and so blocks a turn that would go on.
func (a Awaited) Stall() bool {
	return slices.Contains([]Awaited{AwaitsProgram, AwaitsProvider, AwaitsRetry, AwaitsWorkflowTask, AwaitsWorker}, a)
}

// Explanation says what a session waits for. Where that is several things, WaitingFor is the one that
// stands in the way first, and the other fields still tell of the rest.
type Explanation struct {
	Session string `json:"session"`
	api.State
	WaitingFor Awaited `json:"waiting_for"`
	// Agent is the session's profile, if it has one.
	Agent string `json:"agent,omitempty"`
	// TaskQueue is the open turn's.
	TaskQueue string `json:"task_queue,omitempty"`
	// OtherStore means that a worker has taken the turn, and does not write to this client's store.
	OtherStore bool `json:"other_store,omitempty"`
	// Since is when the model call or cell under way began.
	Since time.Time `json:"since,omitzero"`
	// Every is how often the condition is checked.
	Every api.Duration `json:"every,omitempty"`
	// Jobs are the processes that a sleeping session has running.
	Jobs []store.Job `json:"jobs,omitempty"`
	// Failure is what is being tried again.
	Failure *Failure `json:"failure,omitempty"`
	// Holds and Children are the ids of those that are open.
	Holds    []string `json:"holds,omitempty"`
	Children []string `json:"children,omitempty"`
	// ChildHolds are the ids of the holds that its open children and theirs wait for.
	ChildHolds []string   `json:"child_holds,omitempty"`
	Budget     *Allowance `json:"budget,omitempty"`
	// Delivery is the oldest one that has failed and is being tried again.
	Delivery *store.Delivery `json:"delivery,omitempty"`

	// approved are the ids of the calls that a person has approved, and that have yet to end.
	approved []string
}

// Failure is the last failure of work that Temporal tries again.
type Failure struct {
	Error string `json:"error"`
	// Attempts counts those that have failed. It is 0 if that is not known.
	Attempts int `json:"attempts,omitempty"`
	// RetryAt is zero if the next attempt is under way, or its time is not known.
	RetryAt time.Time `json:"retry_at,omitzero"`
}

// waitEvents is how far back in a transcript the wait of a sleeping turn is looked for.
const waitEvents = 100

// Why explains what a session waits for, or returns an error that wraps [store.ErrNotFound]. It makes
// no agent act. It takes a few seconds to be sure that a worker which polled lately is gone.
func (c *Client) Why(ctx context.Context, session string) (Explanation, error) {
	turn, err := c.latestTurn(ctx, session)
	if err != nil && !errors.Is(err, errNoTemporal) {
		return Explanation{}, err
	}
	row, err := c.Session(ctx, session)
	if err != nil && (!isRunning(turn) || !errors.Is(err, store.ErrNotFound)) {
		return Explanation{}, err
	}
	why := Explanation{Session: session, State: row.State, Agent: row.Agent}
	if err := c.addFollowUps(ctx, &why); err != nil {
		return why, err
	}
	spends, err := c.Spend(ctx, row)
	if err != nil {
		return why, err
	}
	why.Budget = spends[session].Budget
	why.Jobs, err = c.runningJobs(ctx, row)
	if err != nil {
		return why, err
	}

	switch {
	case isRunning(turn):
		err = c.explainOpen(ctx, &why, row, turn)
	case !row.Status.Open():
		why.WaitingFor = why.afterTurn()
	case c.temporal == nil:
		why.WaitingFor = AwaitsEngine
	default: // A turn has begun this moment.
		why.WaitingFor = AwaitsStep
	}
	if err == nil && !why.WaitingFor.Stall() {
		err = c.explainApproved(ctx, &why)
	}
	return why, err
}

// explainApproved looks for an approved call that waits for its program. Its turn may have completed.
func (c *Client) explainApproved(ctx context.Context, why *Explanation) error {
	if c.temporal == nil {
		return nil
	}
	for _, id := range why.approved {
		hold, err := c.temporal.DescribeWorkflowExecution(ctx, id, "")
		if err != nil && !errors.As(err, new(*serviceerror.NotFound)) {
			return fmt.Errorf("look up hold %s: %w", id, err)
		}
		if slices.ContainsFunc(hold.GetPendingActivities(), awaitsProgram) {
			why.WaitingFor = AwaitsProgram
			return nil
		}
	}
	return nil
}

// attemptGrace outlasts an attempt that only finds a program still down.
const attemptGrace = time.Second

func awaitsProgram(activity *workflow.PendingActivityInfo) bool {
	working := activity.GetState() != enums.PENDING_ACTIVITY_STATE_SCHEDULED && time.Since(timeOf(activity.GetLastStartedTime())) > attemptGrace
	return failureType(activity) == api.ErrorProgramDown && !working
}

func failureType(activity *workflow.PendingActivityInfo) string {
	return activity.GetLastFailure().GetApplicationFailureInfo().GetType()
}

func (c *Client) addFollowUps(ctx context.Context, why *Explanation) error {
	open, err := c.store.FollowUps(ctx, store.FollowUpFilter{Session: why.Session, Stages: openStages})
	if err != nil {
		return err
	}
	for _, followUp := range open {
		switch {
		case followUp.Outcome != nil:
		case followUp.IsHold() && followUp.Verdict == nil:
			why.Holds = append(why.Holds, followUp.ID)
		case followUp.Call != nil && followUp.Verdict.Approved:
			why.approved = append(why.approved, followUp.ID)
		case slices.Contains(childKinds, followUp.Kind):
			why.Children = append(why.Children, followUp.ID)
		case followUp.Delivery != nil && followUp.Delivery.LastError != "" && why.Delivery == nil:
			why.Delivery = followUp.Delivery
		}
	}
	for _, id := range why.Children {
		child := Explanation{Session: id}
		if err := c.addFollowUps(ctx, &child); err != nil {
			return err
		}
		why.ChildHolds = slices.Concat(why.ChildHolds, child.Holds, child.ChildHolds)
	}
	return nil
}

// afterTurn says what a session with no open turn waits for.
func (why Explanation) afterTurn() Awaited {
	switch {
	case why.Status == api.StatusExhausted && why.Reason != "":
		return AwaitsBudget
	case why.Status != api.StatusCompleted:
		return AwaitsResume
	case len(why.Holds) > 0:
		return AwaitsPerson
	case len(why.Children) > 0:
		return AwaitsChildren
	case why.Delivery != nil:
		return AwaitsWebhook
	}
	return AwaitsNothing
}

func (c *Client) explainOpen(ctx context.Context, why *Explanation, row store.Session, turn *description) error {
	if !why.Status.Open() { // No worker has opened the session for this turn yet.
		why.State = api.State{Status: api.StatusRunning}
	}
	why.TaskQueue = turn.GetExecutionConfig().GetTaskQueue().GetName()
	if err := c.explainWork(ctx, why, turn); err != nil {
		return err
	}
	if !why.WaitingFor.Stall() && !row.Status.Open() && c.opensElsewhere(ctx, turn) {
		why.WaitingFor, why.OtherStore = AwaitsWorker, true
	}
	if !why.WaitingFor.Stall() && row.Settings.Progress != "" {
		why.WaitingFor = AwaitsInstall
	}
	if why.WaitingFor != "" {
		return nil
	}
	events, err := c.store.Events(ctx, row.Name, max(0, row.Head-waitEvents), waitEvents)
	wait := lastWait(events)
	why.Every = wait.Every
	switch {
	case len(why.Holds) > 0:
		why.WaitingFor = AwaitsPerson
	case len(why.Children) > 0:
		why.WaitingFor = AwaitsChildren
	case why.Every > 0:
		why.WaitingFor = AwaitsCondition
	case len(why.Jobs) > 0 && (wait.ForJobs || why.WakeAt.IsZero()):
		why.WaitingFor = AwaitsJob
	case !why.WakeAt.IsZero():
		why.WaitingFor = AwaitsTimer
	default:
		why.WaitingFor = AwaitsWake
	}
	return err
}

// runningJobs returns the jobs of a sleeping session. It reads back to the latest change in them, unless the wait has none.
func (c *Client) runningJobs(ctx context.Context, row store.Session) ([]store.Job, error) {
	for through := row.Head; through > 0 && row.Status == api.StatusYielded; through -= waitEvents {
		events, err := c.store.Events(ctx, row.Name, max(0, through-waitEvents), waitEvents)
		if err != nil {
			return nil, err
		}
		for _, event := range slices.Backward(events) {
			if jobs, ok := event.Body.(store.Jobs); ok {
				return jobs.Running, nil
			}
			if result, _ := event.Body.(store.ToolResult); result.Wait != nil && !result.Wait.HasJobs {
				return nil, nil
			}
		}
	}
	return nil, nil
}

// opensElsewhere reports whether a worker has had the turn, and the store shows no sign of that.
func (c *Client) opensElsewhere(ctx context.Context, turn *description) bool {
	if turn.GetPendingWorkflowTask() != nil {
		return false
	}
	execution := turn.GetWorkflowExecutionInfo().GetExecution()
	row, err := c.store.Session(ctx, execution.GetWorkflowId())
	return errors.Is(err, store.ErrNotFound) || err == nil && !row.Status.Open() && row.Owner != execution.GetRunId()
}

// lastWait returns the wait that nothing has ended yet, or a zero one.
func lastWait(events []store.Event) (wait store.Wait) {
	for _, event := range events {
		switch body := event.Body.(type) {
		case store.UserMessage, store.ModelResponse:
			wait = store.Wait{}
		case store.ToolResult:
			if body.Wait != nil {
				wait = *body.Wait
			}
		}
	}
	return wait
}

const (
	// pollerLife outlasts a worker's long poll, which takes a minute.
	pollerLife = 90 * time.Second
	// answerTimeout is how long a worker has to show that it is alive.
	answerTimeout = 3 * time.Second
	// stickyTimeout is how long Temporal keeps a task for the worker that had the last one.
	stickyTimeout = 5 * time.Second
)

// activityWaits says what a turn waits for during an activity, by its name in package activities.
var activityWaits = map[string]Awaited{"Generate": AwaitsModel, "RunCell": AwaitsCell}

// explainWork says what Temporal knows of an open turn. It leaves WaitingFor empty for one that is only asleep.
func (c *Client) explainWork(ctx context.Context, why *Explanation, turn *description) (err error) {
	if served, err := c.hasWorker(ctx, why, turn); err != nil || !served {
		why.WaitingFor = AwaitsWorker
		return err
	}
	task, asleep := turn.GetPendingWorkflowTask(), why.Status == api.StatusYielded
	// The watch on a sleeping session's jobs is no work, and its retries after a restart are no stall.
	// A cell that has put its session to sleep is over, a moment before Temporal hears of that.
	activities := slices.DeleteFunc(slices.Clone(turn.GetPendingActivities()), func(a *workflow.PendingActivityInfo) bool {
		name := a.GetActivityType().GetName()
		return name == "WatchJobs" || name == "RunCell" && asleep && a.GetLastFailure() == nil
	})
	if task.GetAttempt() > 1 || len(activities) == 0 && (task != nil || !asleep) {
		why.WaitingFor, why.Failure, err = c.lastFailure(ctx, why.Session)
		if err != nil || why.Failure != nil {
			return err
		}
	}
	for _, activity := range activities {
		why.explainActivity(activity)
		if why.WaitingFor != "" {
			return nil
		}
	}
	if !asleep {
		why.WaitingFor = AwaitsStep
	}
	return nil
}

func (why *Explanation) explainActivity(activity *workflow.PendingActivityInfo) {
	if awaitsProgram(activity) {
		why.WaitingFor = AwaitsProgram
		return
	}
	last, started := activity.GetLastFailure(), activity.GetState() != enums.PENDING_ACTIVITY_STATE_SCHEDULED
	if last != nil && failureType(activity) != api.ErrorProgramDown {
		why.Failure = &Failure{Error: last.GetMessage(), Attempts: int(activity.GetAttempt()) - 1}
	}
	switch {
	case last == nil || started || last.GetTimeoutFailureInfo() != nil: // Its worker died, and another will take over.
		why.WaitingFor = activityWaits[activity.GetActivityType().GetName()]
		why.Since = timeOf(cmp.Or(activity.GetLastStartedTime(), activity.GetScheduledTime()))
		return
	case failureType(activity) == api.ErrorModel:
		why.WaitingFor = AwaitsProvider
	default:
		why.WaitingFor = AwaitsRetry
	}
	why.Failure.RetryAt = timeOf(activity.GetNextAttemptScheduleTime())
}

// lastFailure finds the failures that only a history shows, if nothing has succeeded since: those of the
// workflow's own task, and of the local activities that record its start and its end.
func (c *Client) lastFailure(ctx context.Context, session string) (awaited Awaited, _ *Failure, _ error) {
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

// hasWorker reports whether a worker polls the turn's task queue. Temporal lists a poller for minutes
// after its death, so one that is listed must also answer a query, or poll again.
func (c *Client) hasWorker(ctx context.Context, why *Explanation, turn *description) (bool, error) {
	if slices.ContainsFunc(turn.GetPendingActivities(), hasFreshHeartbeat) {
		return true, nil
	}
	workers, polled, err := c.pollers(ctx, why.TaskQueue)
	if err != nil || workers == 0 {
		return false, err
	}
	if turn.GetPendingWorkflowTask().GetState() == enums.PENDING_WORKFLOW_TASK_STATE_STARTED {
		return true, nil // A query would wait for the task. If its worker is dead, the task times out in seconds.
	}
	timeout := answerTimeout
	if workers > 1 {
		timeout += stickyTimeout
	}
	asked, cancel := context.WithTimeout(ctx, timeout+time.Second) // Temporal gives up a little early.
	defer cancel()
	began := time.Now()
	if _, err := c.temporal.QueryWorkflow(asked, why.Session, "", api.QueryStatus); err == nil || time.Since(began) < timeout-time.Second {
		return true, ctx.Err() // Even a refusal shows that a worker has had the workflow.
	}
	_, since, err := c.pollers(ctx, why.TaskQueue)
	return since.After(polled), err
}

func hasFreshHeartbeat(activity *workflow.PendingActivityInfo) bool {
	return time.Since(timeOf(activity.GetLastHeartbeatTime())) < answerTimeout/2
}

// pollers counts the workers that may be polling a task queue, and says when one last did.
func (c *Client) pollers(ctx context.Context, queue string) (workers int, last time.Time, _ error) {
	answer, err := c.temporal.DescribeTaskQueue(ctx, queue, enums.TASK_QUEUE_TYPE_WORKFLOW)
	if err != nil {
		return 0, last, fmt.Errorf("look up task queue %q: %w", queue, err)
	}
	for _, poller := range answer.GetPollers() {
		at := timeOf(poller.GetLastAccessTime())
		if time.Since(at) < pollerLife {
			workers++
		}
		if at.After(last) {
			last = at
		}
	}
	return workers, last, nil
}

// timeOf returns the zero time for an absent one.
func timeOf(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}
