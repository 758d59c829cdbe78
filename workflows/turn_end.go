package workflows

import (
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
)

// settle records how the turn ended, and sums it up.
func (t *turn) settle(status api.Status, cause error) api.TurnResult {
	state := api.State{Status: status, Step: t.Steps}
	if cause != nil && status != api.StatusCancelled {
		state.Reason = errorMessage(cause)
	}
	t.enter(state)
	result := api.TurnResult{Session: workflow.GetInfo(t.books).WorkflowExecution.ID, Status: status, Steps: t.Steps, Said: []string{}, Files: []string{}}
	if t.Start == nil {
		t.queue = nil // The session never opened, so its prompt was not accepted.
	} else if err := t.recordEnd(&result); err != nil {
		workflow.GetLogger(t.books).Warn("could not settle the session", "error", err)
	}
	return result
}

// end returns what the workflow is to return.
func (t *turn) end(result api.TurnResult, cause error) (api.TurnResult, error) {
	result.Unread = t.woken()
	switch result.Status {
	case api.StatusCancelled:
		return result, temporal.NewCanceledError(result)
	case api.StatusFailed:
		return result, temporal.NewNonRetryableApplicationError(t.state.Reason, errorType(cause), nil, result)
	default:
		return result, nil
	}
}

func (t *turn) recordEnd(result *api.TurnResult) error {
	for {
		err := t.keepBooks(false, func(tended bool) error {
			in := agent.SettleInput{State: t.state, Start: *t.Start, Saved: tended}
			return workflow.ExecuteLocalActivity(t.books, agentActivities.Settle, in).Get(t.books, result)
		})
		if !t.lostSession(err) {
			return err
		}
		if err := t.open(); err != nil {
			return err
		}
	}
}

// goesOn reports whether a wake or a prompt that came while the turn settled undoes its end.
func (t *turn) goesOn(status api.Status) bool {
	return t.woken() && (status == api.StatusCompleted || status == api.StatusExhausted && t.StepsLeft > 0)
}

// refuse fails a turn whose input is bad. Wakes that came with it wait for the next turn.
func (t *turn) refuse(cause error) (api.TurnResult, error) {
	cause = invalidInput(cause)
	result := t.settle(api.StatusFailed, cause)
	t.collectWakes()
	return t.end(result, cause)
}

func (t *turn) continueAsNew(ctx workflow.Context) error {
	return workflow.NewContinueAsNewError(ctx, api.WorkflowAgentTurn, t.given, t.progress)
}
