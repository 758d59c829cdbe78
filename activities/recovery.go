package activities

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

const (
	recoveryInterval = 2 * time.Second
	// visibilityLag is how long Temporal may take to list a run as closed.
	visibilityLag = time.Minute
	// listTimeout is how long a turn that is opening waits for that list.
	listTimeout = 5 * time.Second
	// serverIdentity is who terminates a run that has outgrown one of Temporal's limits.
	serverIdentity = "history-service"
)

// Recovery stores the prompts and wakes that Temporal accepted for a turn, and that it closed before the
// workflow could: by a terminate, a timeout, or a history at its limit. It also ends such a turn's jobs.
type Recovery struct {
	Client client.Client
	Store  store.Store
	Queue  string
	Logger *slog.Logger
	// Agent returns the latest one.
	Agent func() *agent.Agent

	mu sync.Mutex
	// sweptAt is when the last sweep that left nothing undone began.
	sweptAt time.Time
}

// Watch recovers each such run, until ctx ends.
func (r *Recovery) Watch(ctx context.Context) {
	var seen map[string]bool
	job.Poll(ctx, recoveryInterval, r.Logger, "could not recover the wakes of terminated turns, or end their jobs, yet", func(ctx context.Context) (err error) {
		seen, err = r.sweep(ctx, seen)
		return err
	})
}

// sweep skips the runs that the last sweep recovered, and returns those that are recovered now.
func (r *Recovery) sweep(ctx context.Context, seen map[string]bool) (map[string]bool, error) {
	began, done := time.Now(), map[string]bool{}
	runs, err := r.closedSince(ctx, r.swept())
	sessions := map[string]bool{}
	for _, run := range runs {
		var failure error
		if !seen[run.GetRunId()] {
			failure = r.recover(ctx, run)
			sessions[run.GetWorkflowId()] = true
		}
		done[run.GetRunId()] = failure == nil
		err = cmp.Or(err, failure)
	}
	if len(sessions) > 0 {
		if failure := r.Agent().ReapTerminated(ctx, sessions, r.hasTurn); failure != nil {
			return seen, failure
		}
	}
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sweptAt = began
	}
	return done, err
}

func (r *Recovery) hasTurn(ctx context.Context, session string) (bool, error) {
	latest, err := r.Client.DescribeWorkflowExecution(ctx, session, "")
	_, err = found(err)
	return latest.GetWorkflowExecutionInfo().GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING, err
}

func (r *Recovery) swept() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sweptAt
}

// Before recovers what a turn that is opening must not miss. The session's last run is known from the
// store. Any that no worker saw is listed only if the sweeps are behind, as when the worker has just started.
// What fails here is left to a later sweep, which wakes the turn.
func (r *Recovery) Before(ctx context.Context, session, last string) {
	var runs []*common.WorkflowExecution
	if last != "" {
		runs = append(runs, &common.WorkflowExecution{WorkflowId: session, RunId: last})
	}
	if swept := r.swept(); time.Since(swept) > 2*recoveryInterval {
		listing, cancel := context.WithTimeout(ctx, listTimeout)
		defer cancel()
		listed, _ := r.closedSince(listing, swept)
		runs = append(runs, listed...)
	}
	for _, run := range runs {
		if run.GetWorkflowId() == session {
			_ = r.recover(ctx, run)
		}
	}
}

func (r *Recovery) closedSince(ctx context.Context, since time.Time) (runs []*common.WorkflowExecution, _ error) {
	request := &workflowservice.ListWorkflowExecutionsRequest{
		Query: "WorkflowType = '" + api.WorkflowAgentTurn + "' AND ExecutionStatus IN ('Terminated', 'TimedOut')",
	}
	if !since.IsZero() {
		request.Query += " AND CloseTime > '" + since.Add(-visibilityLag).UTC().Format(time.RFC3339) + "'"
	}
	for {
		page, err := r.Client.ListWorkflow(ctx, request)
		if err != nil {
			return runs, fmt.Errorf("list closed turns: %w", err)
		}
		for _, info := range page.GetExecutions() {
			if info.GetTaskQueue() == r.Queue {
				runs = append(runs, info.GetExecution())
			}
		}
		request.NextPageToken = page.GetNextPageToken()
		if len(request.NextPageToken) == 0 {
			return runs, nil
		}
	}
}

// recover may be repeated, by any worker: each message has the key that the workflow would have given it.
func (r *Recovery) recover(ctx context.Context, run *common.WorkflowExecution) error {
	session, done := run.GetWorkflowId(), "recovered/"+run.GetRunId()
	if had, err := r.Store.HasKey(ctx, session, done); had || err != nil {
		return err
	}
	closed, err := r.read(ctx, run)
	if known, err := found(err); !known || closed == nil {
		return err
	}
	if removed, err := r.removedSince(ctx, session, closed); removed || err != nil {
		return err
	}
	unread, err := inbox.Inbox{Store: r.Store, Session: session}.Put(ctx, closed.messages...)
	if err == nil {
		err = r.wake(ctx, run, closed, unread > 0)
	}
	if err != nil {
		return fmt.Errorf("session %q: %w", session, err)
	}
	return r.Store.CloseKey(ctx, session, done)
}

// removedSince reports whether the run's session is gone. Its wakes are then no other session's to read.
func (r *Recovery) removedSince(ctx context.Context, session string, closed *closedRun) (bool, error) {
	if closed.end.GetReason() == inbox.Removed {
		return true, nil
	}
	row, err := r.Store.Session(ctx, session)
	if errors.Is(err, store.ErrNotFound) {
		return closed.worked, nil
	}
	return closed.worked && row.CreatedAt.After(closed.at), err
}

// wake tells a later turn that is open. If it was Temporal that ended this one, and no person, it goes on.
func (r *Recovery) wake(ctx context.Context, run *common.WorkflowExecution, closed *closedRun, unread bool) error {
	session, wake := run.GetWorkflowId(), api.Wake{FollowUp: run.GetRunId()}
	latest, err := r.Client.DescribeWorkflowExecution(ctx, session, "")
	switch {
	case err != nil:
	case closed.end.GetIdentity() == serverIdentity && latest.GetWorkflowExecutionInfo().GetExecution().GetRunId() == run.GetRunId():
		options := client.StartWorkflowOptions{TaskQueue: r.Queue}
		_, err = r.Client.SignalWithStartWorkflow(ctx, session, api.SignalWake, wake, options, api.WorkflowAgentTurn, closed.nextInput())
	case unread && latest.GetWorkflowExecutionInfo().GetType().GetName() == api.WorkflowAgentTurn:
		err = r.Client.SignalWorkflow(ctx, session, "", api.SignalWake, wake)
	}
	_, err = found(err)
	return err
}

// closedRun is what the history of a run says, if Temporal closed it.
type closedRun struct {
	input    api.TurnInput
	messages []inbox.Message
	// worked means that a worker has had it, and so has opened its session.
	worked bool
	at     time.Time
	// end is nil for a timeout.
	end *history.WorkflowExecutionTerminatedEventAttributes
}

// nextInput is the input of a run that goes on with this one.
func (c *closedRun) nextInput() api.TurnInput {
	in := c.input
	in.Prompt, in.PromptID, in.PromptBlob, in.FilesBlob = "", "", "", ""
	if c.worked { // The session has these, or newer ones.
		in.Agent, in.Model, in.System, in.Budget, in.ResultSchema, in.SameBudget = "", "", "", api.Budget{}, "", true
	}
	return in
}

// read returns nil for a run that is open or ended by itself, and for one that a reset has replaced.
func (r *Recovery) read(ctx context.Context, run *common.WorkflowExecution) (*closedRun, error) {
	description, err := r.Client.DescribeWorkflowExecution(ctx, run.GetWorkflowId(), run.GetRunId())
	info := description.GetWorkflowExecutionInfo()
	cutShort := info.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_TERMINATED || info.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_TIMED_OUT
	if !cutShort || description.GetWorkflowExtendedInfo().GetResetRunId() != "" {
		return nil, err
	}
	closed := &closedRun{at: info.GetCloseTime().AsTime()}
	var origin inbox.Origin
	wakes := 0
	for events := r.Client.GetWorkflowHistory(ctx, run.GetWorkflowId(), run.GetRunId(), false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		if err != nil {
			return nil, err
		}
		keep := func(message inbox.Message, ok bool) {
			if ok {
				message.At = event.GetEventTime().AsTime()
				message.Late = true
				closed.messages = append(closed.messages, message)
			}
		}
		started, signal := event.GetWorkflowExecutionStartedEventAttributes(), event.GetWorkflowExecutionSignaledEventAttributes()
		switch {
		case started != nil:
			origin = inbox.Origin(started.GetOriginalExecutionRunId())
			closed.worked = started.GetContinuedExecutionRunId() != ""
			if inputs := started.GetInput().GetPayloads(); len(inputs) > 0 && json.Unmarshal(inbox.JSON(inputs[0]), &closed.input) == nil {
				keep(origin.Prompt(closed.input))
			}
		case signal.GetSignalName() == api.SignalWake:
			wakes++
			keep(origin.Wake(wakes, inbox.ParseWake(inbox.JSON(signal.GetInput().GetPayloads()...))))
		case event.GetEventType() == enums.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
			closed.worked = true
		}
		closed.end = event.GetWorkflowExecutionTerminatedEventAttributes()
	}
	return closed, nil
}
