package starter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"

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
	AwaitsPerson       Awaited = "person"
	AwaitsChildren     Awaited = "children"
	AwaitsModel        Awaited = "model"         // a request is under way
	AwaitsCell         Awaited = "cell"          // a cell is running
	AwaitsStep         Awaited = "step"          // a worker is between those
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

// Stall reports whether something is wrong, and so holds up a turn that would go on.
func (a Awaited) Stall() bool {
	return slices.Contains([]Awaited{AwaitsProvider, AwaitsRetry, AwaitsWorkflowTask, AwaitsWorker}, a)
}

// Explanation says what a session waits for. Where that is several things, WaitingFor is the one that
// stands in the way first, and the other fields still tell of the rest.
type Explanation struct {
	Session string `json:"session"`
	api.State
	WaitingFor Awaited `json:"waiting_for"`
	// TaskQueue is the open turn's.
	TaskQueue string `json:"task_queue,omitempty"`
	// OtherStore means that a worker has taken the turn, and does not write to this client's store.
	OtherStore bool `json:"other_store,omitempty"`
	// Since is when the model call or cell under way began.
	Since time.Time `json:"since,omitzero"`
	// Every is how often the condition is checked.
	Every api.Duration `json:"every,omitempty"`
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
}

// Failure is the last failure of work that Temporal tries again.
type Failure struct {
	Error string `json:"error"`
	// Attempts counts those that have failed. It is 0 if that is not known.
	Attempts int `json:"attempts,omitempty"`
	// RetryAt is zero if the next attempt is under way, or its time is not known.
	RetryAt time.Time `json:"retry_at,omitzero"`
}

// waitEvents is how far back in a transcript a sleeper's wait is looked for.
const waitEvents = 100

// Why explains what a session waits for, or returns an error that wraps [store.ErrNotFound]. It makes
// no agent act. It takes a few seconds to be sure that a worker which polled lately is gone.
func (c *Client) Why(ctx context.Context, session string) (Explanation, error) {
	turn, err := c.openTurn(ctx, session)
	if err != nil {
		return Explanation{}, err
	}
	row, err := c.Session(ctx, session)
	if err != nil && (turn == nil || !errors.Is(err, store.ErrNotFound)) {
		return Explanation{}, err
	}
	why := Explanation{Session: session, State: row.State}
	if err := c.addFollowUps(ctx, &why); err != nil {
		return why, err
	}
	spends, err := c.Spend(ctx, row)
	if err != nil {
		return why, err
	}
	why.Budget = spends[session].Budget

	switch {
	case turn != nil:
		err = c.explainOpen(ctx, &why, row, turn)
	case !row.Status.Open():
		why.WaitingFor = why.afterTurn()
	case c.temporal == nil:
		why.WaitingFor = AwaitsEngine
	default: // A turn has begun this moment.
		why.WaitingFor = AwaitsStep
	}
	return why, err
}

// openTurn describes the session's open turn, or returns nil.
func (c *Client) openTurn(ctx context.Context, session string) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	if c.temporal == nil {
		return nil, nil
	}
	turn, err := c.temporal.DescribeWorkflowExecution(ctx, session, "")
	if err != nil && !notFound(err) {
		return nil, fmt.Errorf("look up session %q: %w", session, explainID(err))
	}
	if info := turn.GetWorkflowExecutionInfo(); info.GetType().GetName() != api.WorkflowAgentTurn || info.GetStatus() != enums.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return nil, nil
	}
	return turn, nil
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

func (c *Client) explainOpen(ctx context.Context, why *Explanation, row store.Session, turn *workflowservice.DescribeWorkflowExecutionResponse) error {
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
	if why.WaitingFor != "" {
		return nil
	}
	events, err := c.store.Events(ctx, row.Name, max(0, row.Head-waitEvents), waitEvents)
	why.Every = lastWait(events).Every
	switch {
	case len(why.Holds) > 0:
		why.WaitingFor = AwaitsPerson
	case len(why.Children) > 0:
		why.WaitingFor = AwaitsChildren
	case why.Every > 0:
		why.WaitingFor = AwaitsCondition
	case !why.WakeAt.IsZero():
		why.WaitingFor = AwaitsTimer
	default:
		why.WaitingFor = AwaitsWake
	}
	return err
}

// opensElsewhere reports whether a worker has had the turn, and the store shows no sign of that.
func (c *Client) opensElsewhere(ctx context.Context, turn *workflowservice.DescribeWorkflowExecutionResponse) bool {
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
