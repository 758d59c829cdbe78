package engine

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

func TestNoReplyLeavesAheadOfItsCommit(t *testing.T) {
	var committed, onDisk atomic.Int64
	b := &barrier{sync: func() error {
		onDisk.Store(committed.Load())
		return nil
	}}
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for range 500 {
				reply, err := b.intercept(t.Context(), nil, nil, func(context.Context, any) (any, error) { return committed.Add(1), nil })
				assert.NoError(t, err)
				assert.GreaterOrEqual(t, onDisk.Load(), reply)
			}
		})
	}
	callers.Wait()
}

func TestNothingSucceedsAfterAFailedSync(t *testing.T) {
	b := new(barrier)
	for _, outcome := range []error{errDisk, nil} {
		b.sync = func() error { return outcome }
		reply, err := b.intercept(t.Context(), nil, nil, func(context.Context, any) (any, error) { return "started", nil })
		assert.Nil(t, reply)
		assert.ErrorAs(t, err, new(*serviceerror.Unavailable))
	}
}

// SQLite keeps the log that it has open, so a folder in its place stops the barrier alone.
func TestTheServerAnswersOnlyThroughTheBarrier(t *testing.T) {
	cfg := newConfig(t)
	_, c := start(t, cfg)
	log := filepath.Join(cfg.DataDir, databaseFile+"-wal")
	require.NoError(t, os.Rename(log, log+".aside"))
	require.NoError(t, os.Mkdir(log, 0o700))
	err := probe(t.Context(), cfg)
	require.NoError(t, errors.Join(os.Remove(log), os.Rename(log+".aside", log)))
	assert.ErrorContains(t, err, log)

	_, err = c.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{TaskQueue: "test"}, steps, 0)
	assert.NoError(t, err)
}

// probe makes one call, with none of the SDK's retries.
func probe(ctx context.Context, cfg Config) error {
	conn, err := grpc.NewClient(cfg.Address(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = workflowservice.NewWorkflowServiceClient(conn).DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: cfg.Namespace})
	return err
}
