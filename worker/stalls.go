package worker

import (
	"context"
	"errors"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"
)

// stallLog logs each failure of a local activity that will be retried. The SDK logs only those of other
// activities, so a full disk could otherwise stall every turn at its start or its end with no word of why.
type stallLog struct {
	interceptor.WorkerInterceptorBase
}

func (*stallLog) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	return &inboundStallLog{interceptor.ActivityInboundInterceptorBase{Next: next}}
}

type inboundStallLog struct {
	interceptor.ActivityInboundInterceptorBase
}

func (l *inboundStallLog) ExecuteActivity(ctx context.Context, in *interceptor.ExecuteActivityInput) (any, error) {
	result, err := l.Next.ExecuteActivity(ctx, in)
	if err == nil || ctx.Err() != nil || !activity.GetInfo(ctx).IsLocalActivity {
		return result, err
	}
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); !ok || !failure.NonRetryable() {
		activity.GetLogger(ctx).Error("a local activity failed, and will be retried", "Error", err)
	}
	return result, err
}
