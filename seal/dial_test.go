package seal_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/failure/v1"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/api/schedule/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"
)

// wire stands where the network would. It keeps what was sent, and gives each call of the right type its answer.
type wire struct {
	answer proto.Message
	sent   []any
}

func (w *wire) client(t *testing.T, keys string) workflowservice.WorkflowServiceClient {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///nowhere", grpc.WithTransportCredentials(insecure.NewCredentials()), parse(t, keys).DialOption(),
		grpc.WithChainUnaryInterceptor(func(_ context.Context, _ string, request, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, _ ...grpc.CallOption) error {
			w.sent = append(w.sent, request)
			if reply, ok := reply.(proto.Message); ok && proto.MessageName(reply) == proto.MessageName(w.answer) {
				proto.Merge(reply, w.answer)
			}
			return nil
		}))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return workflowservice.NewWorkflowServiceClient(conn)
}

func TestAFailureIsSealedWithItsCausesAndOpensFromARawHistory(t *testing.T) {
	ours := &failure.Failure{Message: "hello", Cause: &failure.Failure{Message: "hello cause", StackTrace: "hello trace"}}
	var w wire
	temporal := w.client(t, current)
	_, err := temporal.RespondActivityTaskFailed(t.Context(), &workflowservice.RespondActivityTaskFailedRequest{Failure: ours})
	require.NoError(t, err)
	stored := w.sent[0].(*workflowservice.RespondActivityTaskFailedRequest).GetFailure()

	batch, err := proto.Marshal(&history.History{Events: []*history.HistoryEvent{{
		Attributes: &history.HistoryEvent_ActivityTaskFailedEventAttributes{
			ActivityTaskFailedEventAttributes: &history.ActivityTaskFailedEventAttributes{Failure: stored},
		},
	}}})
	require.NoError(t, err)
	assert.NotContains(t, string(batch), "hello")

	w.answer = &workflowservice.GetWorkflowExecutionHistoryResponse{RawHistory: []*common.DataBlob{{EncodingType: enums.ENCODING_TYPE_PROTO3, Data: batch}}}
	response, err := temporal.GetWorkflowExecutionHistory(t.Context(), new(workflowservice.GetWorkflowExecutionHistoryRequest))
	require.NoError(t, err)
	var opened history.History
	require.NoError(t, proto.Unmarshal(response.GetRawHistory()[0].GetData(), &opened))
	got := opened.GetEvents()[0].GetActivityTaskFailedEventAttributes().GetFailure()
	assert.True(t, proto.Equal(ours, got), got)
}

func TestAnActivityThatCannotBeReadIsHandedBackToBeRetried(t *testing.T) {
	w := wire{answer: &workflowservice.PollActivityTaskQueueResponse{
		TaskToken: []byte("token"), Input: &common.Payloads{Payloads: []*common.Payload{sealed(t, current)}},
	}}
	_, err := w.client(t, old).PollActivityTaskQueue(t.Context(), new(workflowservice.PollActivityTaskQueueRequest))
	require.ErrorContains(t, err, "which this process lacks")
	require.Len(t, w.sent, 2)
	back := w.sent[1].(*workflowservice.RespondActivityTaskFailedRequest)
	assert.Equal(t, "token", string(back.GetTaskToken()))
	assert.Contains(t, back.GetFailure().GetMessage(), parse(t, current).IDs()[0])
	assert.False(t, back.GetFailure().GetApplicationFailureInfo().GetNonRetryable())
}

func TestAListNamesTheScheduleThatCannotBeRead(t *testing.T) {
	entry := func(id, key string) *schedule.ScheduleListEntry {
		return &schedule.ScheduleListEntry{ScheduleId: id, Memo: &common.Memo{Fields: map[string]*common.Payload{"session": sealed(t, key)}}}
	}
	w := wire{answer: &workflowservice.ListSchedulesResponse{Schedules: []*schedule.ScheduleListEntry{entry("hourly", current), entry("nightly", old)}}}
	_, err := w.client(t, current).ListSchedules(t.Context(), new(workflowservice.ListSchedulesRequest))
	require.ErrorContains(t, err, `temporal schedule delete --schedule-id "nightly"`)

	list, err := w.client(t, current+","+old).ListSchedules(t.Context(), new(workflowservice.ListSchedulesRequest))
	require.NoError(t, err)
	assert.Contains(t, string(list.GetSchedules()[1].GetMemo().GetFields()["session"].GetData()), "hello")
}
