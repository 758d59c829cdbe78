package activities

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// errorDetached is the type of an attempt that gave up through no fault of its work.
const errorDetached = "Detached"

// How often a model call may fail in one way. With the workflow's back-off, the first comes to about six
// minutes and the second to an hour and a half, unless the provider asks for other delays.
const (
	transientAttempts   = 12
	rateLimitedAttempts = 100
	// A server that cannot be reached at a turn's first step is most likely a wrong address.
	firstContactAttempts = 3
)

// failure tells Temporal what to do about err. What it does not know, such as a full disk, is
// retried for as long as it takes.
func failure(ctx context.Context, err error) error {
	var input *agent.InputError
	switch {
	case err == nil:
		return nil
	case errors.Is(context.Cause(ctx), agent.ErrStop):
		return temporal.NewCanceledError()
	case errors.As(err, &input):
		return final(input.Error(), api.ErrorInvalidInput)
	case errors.Is(err, agent.ErrSuperseded):
		return final(agent.ErrSuperseded.Error(), api.ErrorSuperseded)
	case errors.Is(err, agent.ErrRemoved):
		return final(agent.ErrRemoved.Error(), api.ErrorRemoved)
	case ctx.Err() != nil:
		return retry("the attempt was given up: "+context.Cause(ctx).Error(), errorDetached, 100*time.Millisecond)
	case errors.Is(err, store.ErrConflict):
		return retry(err.Error(), errorDetached, 100*time.Millisecond)
	}
	return err
}

// modelFailure is [failure] for an activity that calls a provider.
func modelFailure(ctx context.Context, err error, firstContact bool) error {
	failed, ok := errors.AsType[*agent.ModelError](err)
	if !ok || ctx.Err() != nil {
		return failure(ctx, err)
	}
	attempts := transientAttempts
	switch {
	case !failed.Cause.Retryable():
		return final(failed.Error(), api.ErrorModel)
	case failed.Cause.Kind == llm.RateLimited:
		attempts = rateLimitedAttempts
	case failed.Cause.Kind == llm.Unreachable && firstContact:
		attempts = firstContactAttempts
	}
	// The count may take in an earlier turn's failures, and the attempt those of other kinds.
	if count := min(failed.Count, int(activity.GetInfo(ctx).Attempt)); count >= attempts {
		return final(fmt.Sprintf("gave up after %d attempts: %s", count, failed), api.ErrorModel)
	}
	return retry(failed.Error(), api.ErrorModel, failed.Cause.RetryAfter)
}

func final(message, errorType string) error {
	return temporal.NewNonRetryableApplicationError(message, errorType, nil)
}

// retry with no delay follows the retry policy.
func retry(message, errorType string, delay time.Duration) error {
	return temporal.NewApplicationErrorWithOptions(message, errorType, temporal.ApplicationErrorOptions{NextRetryDelay: delay})
}
