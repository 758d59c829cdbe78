package workflows

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"slices"
	"unicode/utf8"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
)

// asJSON reads a payload of any encoding. Text that is not JSON becomes a string, and so do bytes,
// in base64.
func asJSON(payload *common.Payload) []byte {
	data := payload.GetData()
	switch {
	case len(data) == 0:
		return []byte("null")
	case json.Valid(data):
		return data
	case utf8.Valid(data):
		data, _ = json.Marshal(string(data)) // Any string can be marshalled.
		return data
	default:
		return []byte(`"base64:` + base64.StdEncoding.EncodeToString(data) + `"`)
	}
}

// decode leaves value as it is if there is no payload.
func decode(raw converter.RawValue, value any) error {
	return json.Unmarshal(asJSON(raw.Payload()), value)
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
		items := make([][]byte, len(payloads))
		for i, payload := range payloads {
			items[i] = asJSON(payload)
		}
		in.Arg = &common.Payloads{Payloads: []*common.Payload{{
			Metadata: map[string][]byte{converter.MetadataEncoding: []byte(converter.MetadataEncodingJSON)},
			Data:     slices.Concat([]byte("["), bytes.Join(items, []byte(", ")), []byte("]")),
		}}}
	}
	return j.Next.HandleSignal(ctx, in)
}
