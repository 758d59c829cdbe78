package worker

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// TemporalAddress is where TestMain's engine listens.
var TemporalAddress string

func TestWorkerAddsTheSearchAttributesOrSaysHowTo(t *testing.T) {
	t.Parallel()
	dial := func(options ...grpc.DialOption) client.Client {
		c, err := client.Dial(client.Options{
			HostPort: TemporalAddress, Namespace: "bare", Logger: testenv.Silent, ConnectionOptions: client.ConnectionOptions{DialOptions: options},
		})
		require.NoError(t, err)
		t.Cleanup(c.Close)
		return c
	}
	operator := dial()
	guest := dial(grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if _, is := request.(*operatorservice.AddSearchAttributesRequest); is {
			return serviceerror.ToStatus(serviceerror.NewPermissionDenied("operators only", "")).Err()
		}
		return invoke(ctx, method, request, reply, conn, options...)
	}))
	_, err := operator.WorkflowService().RegisterNamespace(t.Context(), &workflowservice.RegisterNamespaceRequest{
		Namespace: "bare", WorkflowExecutionRetentionPeriod: durationpb.New(24 * time.Hour),
	})
	require.NoError(t, err)
	var log strings.Builder
	logger := slog.New(slog.NewTextHandler(&log, nil))

	assert.False(t, indexed(t.Context(), guest, logger))
	assert.Contains(t, log.String(), "temporal operator search-attribute create --namespace bare --name DormouseStatus --type Keyword")

	log.Reset()
	assert.True(t, indexed(t.Context(), operator, logger))
	assert.True(t, indexed(t.Context(), guest, logger), "attributes that are there need no rights")
	assert.Empty(t, log.String())
}
