package worker

import (
	"go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/seal"
)

// sealGuard is for a worker whose client was dialled with no [seal.Keys.DialOption], among others that
// encrypt. Its workflows read raw payloads, and would take ciphertext for bad input or a wake's text.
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

// refuseSealed panics, since that fails only the workflow's task. An error would end the workflow.
func refuseSealed(payloads ...*common.Payload) {
	if _, err := (seal.Keys{}).Decode(payloads); err != nil {
		panic(err)
	}
}
