package activities

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/budget"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/temporal/wire"
	"github.com/dormouse/dormouse/internal/toolbox/program"
	"github.com/dormouse/dormouse/store"
)

// errorDetached is the type of an attempt that gave up through no fault of its work.
const errorDetached = "Detached"

// failure tells Temporal what to do about err. What it does not know, such as a full disk, is
// retried for as long as it takes.
func failure(ctx context.Context, err error) error {
	var (
		input      *job.InputError
		model      *job.ModelError
		dependency *job.DependencyError
		superseded job.SupersededError
		result     *chain.ResultError
		elsewhere  *agent.ElsewhereError
		spent      *budget.SpentError
		down       *program.DownError
	)
	switch {
	case err == nil:
		return nil
	case errors.Is(context.Cause(ctx), job.ErrStop):
		return temporal.NewCanceledError()
	case errors.As(err, &input):
		return final(input.Error(), api.ErrorInvalidInput)
	case errors.As(err, &superseded):
		return final(superseded.Error(), api.ErrorSuperseded)
	case errors.As(err, &result):
		return final(result.Error(), api.ErrorResult)
	case errors.As(err, &elsewhere):
		return temporal.NewApplicationErrorWithOptions(elsewhere.Error(), wire.ErrorElsewhere, temporal.ApplicationErrorOptions{
			NonRetryable: true, Details: []any{elsewhere.Host}, Category: temporal.ApplicationErrorCategoryBenign,
		})
	case errors.As(err, &spent):
		return final(spent.Error(), api.ErrorBudget)
	case errors.Is(err, agent.ErrRemoved):
		return final(agent.ErrRemoved.Error(), api.ErrorRemoved)
	case ctx.Err() != nil:
		return retry("the attempt was given up: "+context.Cause(ctx).Error(), errorDetached, 100*time.Millisecond)
	case errors.Is(err, kernel.ErrLate):
		return retry("this host's lease had run out", errorDetached, 500*time.Millisecond)
	case errors.Is(err, store.ErrConflict):
		return retry(err.Error(), errorDetached, 100*time.Millisecond)
	case errors.As(err, &down):
		return programFailure(ctx, down)
	case errors.As(err, &model):
		return modelFailure(ctx, model)
	case errors.As(err, &dependency):
		return dependencyFailure(ctx, dependency)
	}
	return err
}

// ModelFailure is the details of an [api.ErrorModel] that is final.
type ModelFailure struct {
	// Unavailable means that any other request would have failed too.
	Unavailable bool `json:"unavailable"`
}

func modelFailure(ctx context.Context, err *job.ModelError) error {
	// The count may take in an earlier turn's failures, and the attempt those of other kinds.
	err.Count = min(err.Count, int(activity.GetInfo(ctx).Attempt))
	if err.Final() {
		return temporal.NewNonRetryableApplicationError(err.Error(), api.ErrorModel, nil, ModelFailure{Unavailable: err.Unavailable()})
	}
	return retry(err.Error(), api.ErrorModel, err.Cause.RetryAfter)
}

func dependencyFailure(ctx context.Context, err *job.DependencyError) error {
	err.Count = cmp.Or(err.Count, int(activity.GetInfo(ctx).Attempt))
	if err.Final() {
		return final(err.Error(), api.ErrorDependency)
	}
	return retry(err.Error(), api.ErrorDependency, time.Duration(err.Count)*time.Second)
}

// A wait for a program is a retry, and so costs no history. Each delay is a little longer than the last.
const (
	programDelayStep = 250 * time.Millisecond
	maxProgramDelay  = 30 * time.Second
)

func programFailure(ctx context.Context, err *program.DownError) error {
	return temporal.NewApplicationErrorWithOptions(err.Error(), api.ErrorProgramDown, temporal.ApplicationErrorOptions{
		NextRetryDelay: min(time.Duration(activity.GetInfo(ctx).Attempt)*programDelayStep, maxProgramDelay),
		Category:       temporal.ApplicationErrorCategoryBenign,
	})
}

// checkOpen fails with superseded unless the activity's workflow is open. A worker that was paused
// can still be running the code of one that has since ended.
func checkOpen(ctx context.Context, superseded error) error {
	execution := activity.GetInfo(ctx).WorkflowExecution
	description, err := activity.GetClient(ctx).DescribeWorkflowExecution(ctx, execution.ID, execution.RunID)
	if err != nil {
		return fmt.Errorf("look up the run: %w", err)
	}
	if description.GetWorkflowExecutionInfo().GetStatus() != enums.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return failure(ctx, superseded)
	}
	return nil
}

func final(message, errorType string) error {
	return temporal.NewNonRetryableApplicationError(message, errorType, nil)
}

// retry with no delay follows the retry policy.
func retry(message, errorType string, delay time.Duration) error {
	return temporal.NewApplicationErrorWithOptions(message, errorType, temporal.ApplicationErrorOptions{NextRetryDelay: delay})
}
