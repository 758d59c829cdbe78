package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/dormouse/dormouse/api"
)

// Turn is a handle on one turn. The turn goes on without its handle.
type Turn struct {
	client  *Client
	session string
	run     string
	// seen is the Seq of the event after which Follow begins.
	seen int64
}

// TurnError is why a turn failed or was cancelled.
type TurnError struct {
	// Type is one of the Error constants in package api, or empty.
	Type    string
	Message string
}

func (e *TurnError) Error() string { return e.Message }

// Attach returns the session's latest turn, whether it is open or has ended, to be followed from
// now on. It returns [ErrNoTurn] if Temporal knows of none.
func (c *Client) Attach(ctx context.Context, session string) (*Turn, error) {
	turn, err := c.prepare(ctx, session, new(api.TurnInput))
	if err != nil {
		return nil, err
	}
	latest, err := c.latestTurn(ctx, session)
	switch {
	case err != nil:
		return nil, err
	case latest == nil:
		return nil, fmt.Errorf("session %q: %w", session, ErrNoTurn)
	}
	turn.run = latest.GetWorkflowExecutionInfo().GetExecution().GetRunId()
	return turn, nil
}

// FindTurn returns the session's turn that a run belongs to, or with "" its latest, and reports whether that is
// open. It returns [ErrNoTurn] if Temporal knows of none.
func (c *Client) FindTurn(ctx context.Context, session, runID string) (_ *Turn, open bool, _ error) {
	latest, err := c.latestTurn(ctx, session)
	if err != nil {
		return nil, false, err
	}
	found := latest
	if latest != nil && runID != "" {
		found, err = c.temporal.DescribeWorkflowExecution(ctx, session, runID)
	}
	switch {
	case latest == nil || notFound(err) || errors.As(err, new(*serviceerror.InvalidArgument)):
		return nil, false, fmt.Errorf("session %q: %w", session, ErrNoTurn)
	case err != nil:
		return nil, false, fmt.Errorf("look up session %q: %w", session, err)
	}
	// A long turn continues as new, and all its runs have the same first.
	continued := found.GetWorkflowExecutionInfo().GetFirstRunId() == latest.GetWorkflowExecutionInfo().GetFirstRunId()
	turn := &Turn{client: c, session: session, run: found.GetWorkflowExecutionInfo().GetExecution().GetRunId()}
	return turn, isRunning(found) || continued && isRunning(latest), nil
}

// description is what Temporal says of a workflow's latest run.
type description = workflowservice.DescribeWorkflowExecutionResponse

func isRunning(workflow *description) bool {
	return workflow.GetWorkflowExecutionInfo().GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING
}

// latestTurn describes the session's latest turn, or returns nil if Temporal knows of none.
func (c *Client) latestTurn(ctx context.Context, session string) (*description, error) {
	if c.temporal == nil {
		return nil, errNoTemporal
	}
	latest, err := c.temporal.DescribeWorkflowExecution(ctx, session, "")
	if err != nil && !notFound(err) {
		return nil, fmt.Errorf("look up session %q: %w", session, explainID(err))
	}
	if latest.GetWorkflowExecutionInfo().GetType().GetName() != api.WorkflowAgentTurn {
		return nil, nil
	}
	return latest, nil
}

// Session is the name of the turn's session.
func (t *Turn) Session() string { return t.session }

// RunID is the Temporal run that the turn was in when this handle was made.
func (t *Turn) RunID() string { return t.run }

// After returns a handle that follows the turn from the event after the one whose Seq is seq.
func (t *Turn) After(seq int64) *Turn {
	return &Turn{client: t.client, session: t.session, run: t.run, seen: seq}
}

// State asks the workflow where the session's turn stands. It needs a worker to answer.
func (t *Turn) State(ctx context.Context) (state api.State, _ error) {
	answer, err := t.client.temporal.QueryWorkflow(ctx, t.session, "", api.QueryStatus)
	if err != nil {
		return state, fmt.Errorf("query session %q: %w", t.session, err)
	}
	err = answer.Get(&state)
	return state, err
}

// Cancel stops the model call or cell under way, and ends the turn. It does not wait for that:
// [Turn.Result] does.
func (t *Turn) Cancel(ctx context.Context) error {
	if err := ignoreNotFound(t.client.temporal.CancelWorkflow(ctx, t.session, "")); err != nil {
		return fmt.Errorf("cancel session %q: %w", t.session, err)
	}
	return nil
}

// Result waits for the turn to end, through all its sleeps. For a turn that failed or was cancelled
// it returns both the result and a [*TurnError]. Any other error means that the end was not seen.
func (t *Turn) Result(ctx context.Context) (api.TurnResult, error) {
	result := api.TurnResult{Session: t.session, Said: []string{}, Files: []string{}}
	status, err := awaitEnd(ctx, t.client.temporal.GetWorkflow(ctx, t.session, t.run), "session", "turn", &result)
	if failure, ok := errors.AsType[*RunError](err); ok {
		result.Status = cmp.Or(result.Status, status)
		return result, (*TurnError)(failure)
	}
	return result, err
}
