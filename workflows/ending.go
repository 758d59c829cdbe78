package workflows

import (
	"errors"
	"fmt"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain"
)

func invalidInput(cause error) error {
	return temporal.NewNonRetryableApplicationError(fmt.Sprintf("invalid input: %s", cause), api.ErrorInvalidInput, nil)
}

// ending says how work that returned err has ended.
func ending(own chain.Ownership, err error) chain.Ending {
	switch {
	case err == nil:
		return chain.Ending{Ownership: own, Status: api.StatusCompleted}
	case temporal.IsCanceledError(err):
		return chain.Ending{Ownership: own, Status: api.StatusCancelled}
	default:
		return chain.Ending{Ownership: own, Status: api.StatusFailed, Error: errorMessage(err)}
	}
}

// finish has a local activity record an ending. If the finalizers keep failing it records it
// regardless, as a failure if it was none. It returns the ending that stands, and its cause.
func finish(books workflow.Context, record any, end chain.Ending, cause error, result any) (chain.Ending, error) {
	err := workflow.ExecuteLocalActivity(books, record, end).Get(books, result)
	if err == nil {
		return end, cause
	}
	if cause == nil {
		end.Status, end.Error, cause = api.StatusFailed, errorMessage(err), err
	}
	end.Regardless = true
	if err := workflow.ExecuteLocalActivity(books, record, end).Get(books, result); err != nil {
		workflow.GetLogger(books).Warn("could not record the end", "error", err)
	}
	return end, cause
}

// outcome is the error that a workflow ends with. It carries the result, as far as there is one.
func outcome(end chain.Ending, cause error, result any) error {
	switch end.Status {
	case api.StatusCancelled:
		return temporal.NewCanceledError(result)
	case api.StatusFailed:
		return temporal.NewNonRetryableApplicationError(end.Error, errorType(cause), nil, result)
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
