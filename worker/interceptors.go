package worker

import (
	"context"
	"errors"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/seal"
)

// sealGuard keeps encrypted payloads from the workflows of a worker that was dialled with no [seal.Keys.DialOption].
// Workflows read raw payloads, and would take ciphertext for bad input or for a wake's text.
type sealGuard struct {
	interceptor.WorkerInterceptorBase
}

func (*sealGuard) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	return &inboundSealGuard{interceptor.WorkflowInboundInterceptorBase{Next: next}}
}

type inboundSealGuard struct {
	interceptor.WorkflowInboundInterceptorBase
}

func (g *inboundSealGuard) ExecuteWorkflow(ctx workflow.Context, in *interceptor.ExecuteWorkflowInput) (any, error) {
	for _, arg := range in.Args {
		if raw, ok := arg.(converter.RawValue); ok {
			refuseSealed(raw.Payload())
		}
	}
	return g.Next.ExecuteWorkflow(ctx, in)
}

func (g *inboundSealGuard) HandleSignal(ctx workflow.Context, in *interceptor.HandleSignalInput) error {
	refuseSealed(in.Arg.GetPayloads()...)
	return g.Next.HandleSignal(ctx, in)
}

// refuseSealed panics if a payload is encrypted, since that fails only the workflow's task. An error would end the workflow.
func refuseSealed(payloads ...*common.Payload) {
	if _, err := (seal.Keys{}).Decode(payloads); err != nil {
		panic(err)
	}
}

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
