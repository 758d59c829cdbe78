package starter

import (
	"context"
	"errors"
	"fmt"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"

	"github.com/dormouse/dormouse/api"
)

// Turn is a handle on one turn. The turn goes on whether or not anybody holds it.
type Turn struct {
	client  *Client
	session string
	run     string
	// seen is the last event that is not this handle's to follow.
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
	if turn.run, _, err = c.describe(ctx, session); err == nil && turn.run == "" {
		return nil, fmt.Errorf("session %q: %w", session, ErrNoTurn)
	}
	return turn, err
}

// describe returns the session's latest run. The status is unspecified if there has been none.
func (c *Client) describe(ctx context.Context, session string) (run string, _ enums.WorkflowExecutionStatus, _ error) {
	if c.temporal == nil {
		return "", 0, errNoTemporal
	}
	description, err := c.temporal.DescribeWorkflowExecution(ctx, session, "")
	if err != nil && !notFound(err) {
		return "", 0, fmt.Errorf("look up session %q: %w", session, err)
	}
	info := description.GetWorkflowExecutionInfo()
	if info.GetType().GetName() != api.WorkflowAgentTurn {
		return "", enums.WORKFLOW_EXECUTION_STATUS_UNSPECIFIED, nil
	}
	return info.GetExecution().GetRunId(), info.GetStatus(), nil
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
	if err := t.client.temporal.CancelWorkflow(ctx, t.session, ""); err != nil && !notFound(err) {
		return fmt.Errorf("cancel session %q: %w", t.session, err)
	}
	return nil
}

// Result waits for the turn to end, through all its sleeps. For a turn that failed or was cancelled
// it returns both the result and a [*TurnError]. Any other error means that the end was not seen.
func (t *Turn) Result(ctx context.Context) (api.TurnResult, error) {
	result := api.TurnResult{Session: t.session, Said: []string{}, Files: []string{}}
	err := t.client.temporal.GetWorkflow(ctx, t.session, t.run).Get(ctx, &result)
	ended, ok := errors.AsType[*temporal.WorkflowExecutionError](err)
	switch {
	case err == nil:
		return result, nil
	case ctx.Err() != nil:
		return result, ctx.Err()
	case !ok:
		return result, fmt.Errorf("wait for session %q: %w", t.session, err)
	}

	// Details are missing only if the workflow did not get to settle.
	switch cause := ended.Unwrap().(type) { //nolint:errorlint // The workflow's own error, not one inside it.
	case *temporal.CanceledError:
		result.Status = api.StatusCancelled
		_ = cause.Details(&result)
		return result, &TurnError{Message: "the turn was cancelled"}
	case *temporal.TerminatedError:
		result.Status = api.StatusCancelled
		return result, &TurnError{Message: "the turn was terminated"}
	case *temporal.ApplicationError:
		result.Status = api.StatusFailed
		_ = cause.Details(&result)
		return result, &TurnError{Type: cause.Type(), Message: cause.Message()}
	default:
		result.Status = api.StatusFailed
		return result, &TurnError{Message: cause.Error()}
	}
}
