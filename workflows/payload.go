package workflows

import (
	"encoding/json"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/inbox"
)

// decode leaves value as it is if there is no payload.
func decode(raw converter.RawValue, value any) error {
	return json.Unmarshal(inbox.JSON(raw.Payload()), value)
}

// Interceptor lets a workflow see every payload of a wake. A signal channel gives only the first,
// so the interceptor joins several into one JSON array.
func Interceptor() interceptor.WorkerInterceptor { return &wakeJoiner{} }

type wakeJoiner struct {
	interceptor.WorkerInterceptorBase
}

func (*wakeJoiner) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	return &inboundWakeJoiner{interceptor.WorkflowInboundInterceptorBase{Next: next}}
}

type inboundWakeJoiner struct {
	interceptor.WorkflowInboundInterceptorBase
}

func (j *inboundWakeJoiner) HandleSignal(ctx workflow.Context, in *interceptor.HandleSignalInput) error {
	if payloads := in.Arg.GetPayloads(); in.SignalName == api.SignalWake && len(payloads) > 1 {
		in.Arg = &common.Payloads{Payloads: []*common.Payload{{
			Metadata: map[string][]byte{converter.MetadataEncoding: []byte(converter.MetadataEncodingJSON)},
			Data:     inbox.JSON(payloads...),
		}}}
	}
	return j.Next.HandleSignal(ctx, in)
}
