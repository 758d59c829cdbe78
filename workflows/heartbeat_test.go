package workflows_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/worker"
)

func TestSlowOrRefusedHeartbeatDoesNotRepeatAModelRequest(t *testing.T) {
	const delay = 1200 * time.Millisecond // The SDK's own timeout is a second.
	var beats atomic.Int32
	survived := make(chan struct{})
	r := newRig(t, func(modeltest.Request) modeltest.Reply {
		return modeltest.Reply{Content: "Done.", Hang: true, Release: survived}
	})
	falter := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if _, is := request.(*workflowservice.RecordActivityTaskHeartbeatRequest); is {
			switch beats.Add(1) {
			case 1:
				deadline, _ := ctx.Deadline()
				assert.Greater(t, time.Until(deadline), 3*time.Second, "Temporal would wait 5 s for this beat")
				time.Sleep(delay)
			case 2:
				return status.Error(codes.Unavailable, "the server is starting")
			case 3:
				close(survived)
			}
		}
		return invoke(ctx, method, request, reply, conn, options...)
	}
	slow, err := client.Dial(client.Options{
		HostPort: temporalAddress, Logger: testenv.Silent,
		ConnectionOptions: client.ConnectionOptions{DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(falter)}},
	})
	require.NoError(t, err)
	defer slow.Close()
	r.worker.Stop()
	r.worker, err = worker.New(slow, r.store, r.config, r.options...)
	require.NoError(t, err)
	require.NoError(t, r.worker.Start())
	defer r.worker.Stop()

	r.completes(r.prompt())
	assert.Len(t, r.model.Requests(), 1)
}
