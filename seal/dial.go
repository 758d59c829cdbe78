package seal

import (
	"context"
	"fmt"
	"time"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/failure/v1"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/api/proxy"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
)

// errorNoKey is the type of the failure with which a task is handed back.
const errorNoKey = "PayloadKey"

// DialOption makes a Temporal client seal what it sends, and open what it gets. Put it in
// ConnectionOptions.DialOptions.
//
// A call whose answer cannot be opened fails, and says which key it needs. So a worker never sees a
// task that it could only misread: the task goes back to Temporal, for a worker that has the key.
//
// Temporal cuts a long failure of an activity that it is retrying. Such a failure can no longer be
// opened, and reads only "Encoded failure".
func (k Keys) DialOption() grpc.DialOption { return grpc.WithChainUnaryInterceptor(k.intercept) }

func (k Keys) intercept(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if message, ok := request.(proto.Message); ok && len(k.keys) > 0 {
		message = proto.Clone(message) // The SDK sends the original again when it retries.
		if err := k.sealAll(ctx, message); err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
		}
		request = message
	}
	err := invoke(ctx, method, request, reply, conn, options...)
	message, ok := reply.(proto.Message)
	if err != nil || !ok {
		return err
	}
	err = k.openAll(ctx, message)
	if err == nil {
		return nil
	}
	if method, refusal, receipt := handBack(request, reply, err); refusal != nil {
		_ = invoke(ctx, method, refusal, receipt, conn, options...) // Failing that, the task times out.
	}
	// The SDK neither retries a call on this code, nor stops a worker for it.
	return status.Error(codes.FailedPrecondition, err.Error())
}

func (k Keys) sealAll(ctx context.Context, message proto.Message) error {
	err := visitFailures(ctx, message, func(f *failure.Failure) error {
		if f.GetEncodedAttributes() != nil { // The client's own failure converter has done this.
			return nil
		}
		return converter.EncodeCommonFailureAttributes(converter.GetDefaultDataConverter(), f)
	})
	if err != nil {
		return err
	}
	return visitPayloads(ctx, message, k.Encode)
}

func (k Keys) openAll(ctx context.Context, message proto.Message) error {
	decode := k.Decode
	switch message := message.(type) {
	case *workflowservice.ListWorkflowExecutionsResponse:
		decode = k.decodeKnown // One memo under a key that is gone must not hide all other workflows.
	case *workflowservice.ListSchedulesResponse: // It fails whole, or prune would take a scheduled session for idle.
		for _, entry := range message.GetSchedules() {
			if err := visitPayloads(ctx, entry, decode); err != nil {
				return fmt.Errorf("schedule %[1]q: %[2]w; if the key is lost, run `temporal schedule delete --schedule-id %[1]q`", entry.GetScheduleId(), err)
			}
		}
		return nil
	case *workflowservice.GetWorkflowExecutionHistoryResponse:
		for _, batch := range message.GetRawHistory() {
			if err := k.openRaw(ctx, batch); err != nil {
				return err
			}
		}
	}
	if err := visitPayloads(ctx, message, decode); err != nil || len(k.keys) == 0 {
		return err
	}
	return visitFailures(ctx, message, func(f *failure.Failure) error {
		before := f.GetMessage()
		converter.DecodeCommonFailureAttributes(converter.GetDefaultDataConverter(), f)
		if f.GetMessage() != before {
			f.EncodedAttributes = nil // Or, sent on as a cause, it would pass for encoded and keep its message.
		}
		return nil
	})
}

// openRaw opens a batch of events that is still serialized, as a server with frontend.sendRawWorkflowHistory sends it.
func (k Keys) openRaw(ctx context.Context, batch *common.DataBlob) (err error) {
	if batch.GetEncodingType() != enums.ENCODING_TYPE_PROTO3 { // The server stores no other.
		return nil
	}
	events := new(history.History)
	if err := proto.Unmarshal(batch.GetData(), events); err != nil {
		return fmt.Errorf("read a raw history: %w", err)
	}
	if err := k.openAll(ctx, events); err != nil {
		return err
	}
	batch.Data, err = proto.Marshal(events)
	return err
}

// decodeKnown is [Keys.Decode] that leaves the payloads sealed if it cannot open them.
func (k Keys) decodeKnown(payloads []*common.Payload) ([]*common.Payload, error) {
	if opened, err := k.Decode(payloads); err == nil {
		return opened, nil
	}
	return payloads, nil
}

func visitPayloads(ctx context.Context, message proto.Message, change func([]*common.Payload) ([]*common.Payload, error)) error {
	return proxy.VisitPayloads(ctx, message, proxy.VisitPayloadsOptions{
		SkipSearchAttributes: true, // Temporal has to index them.
		Visitor: func(_ *proxy.VisitPayloadsContext, payloads []*common.Payload) ([]*common.Payload, error) {
			return change(payloads)
		},
	})
}

func visitFailures(ctx context.Context, message proto.Message, change func(*failure.Failure) error) error {
	return proxy.VisitFailures(ctx, message, proxy.VisitFailuresOptions{
		Visitor: func(_ *proxy.VisitFailuresContext, f *failure.Failure) error { return change(f) },
	})
}

// handBack returns the call that frees a polled task at once, and leaves the reason where anybody can
// read it. The request is nil if there is no such call.
func handBack(poll, task any, reason error) (method string, request, reply proto.Message) {
	info := &failure.ApplicationFailureInfo{Type: errorNoKey, NextRetryDelay: durationpb.New(time.Second)}
	why := &failure.Failure{Message: "a worker could not read its task: " + reason.Error(), FailureInfo: &failure.Failure_ApplicationFailureInfo{ApplicationFailureInfo: info}}
	poller, ok := poll.(interface {
		GetNamespace() string
		GetIdentity() string
	})
	if !ok {
		return "", nil, nil
	}
	switch task := task.(type) {
	case *workflowservice.PollActivityTaskQueueResponse:
		return workflowservice.WorkflowService_RespondActivityTaskFailed_FullMethodName, &workflowservice.RespondActivityTaskFailedRequest{
			Namespace: poller.GetNamespace(), Identity: poller.GetIdentity(), TaskToken: task.GetTaskToken(), Failure: why,
		}, new(workflowservice.RespondActivityTaskFailedResponse)
	case *workflowservice.PollWorkflowTaskQueueResponse:
		// A later attempt is left to time out, as the SDK does, or it would come back with no pause.
		if task.GetQuery() == nil && task.GetAttempt() <= 1 {
			return workflowservice.WorkflowService_RespondWorkflowTaskFailed_FullMethodName, &workflowservice.RespondWorkflowTaskFailedRequest{
				Namespace: poller.GetNamespace(), Identity: poller.GetIdentity(), TaskToken: task.GetTaskToken(), Failure: why,
				Cause: enums.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE,
			}, new(workflowservice.RespondWorkflowTaskFailedResponse)
		}
	}
	return "", nil, nil
}
