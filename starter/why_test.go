package starter_test

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/starter"
)

func fullDisk(context.Context) error { return errors.New("no space left on device") }

func TestWhyFindsFailuresThatOnlyTemporalKnowsOf(t *testing.T) {
	t.Parallel()
	slowly := &temporal.RetryPolicy{InitialInterval: time.Hour}
	for name, tt := range map[string]struct {
		turn    func(workflow.Context) error
		want    starter.Awaited
		failure string
	}{
		"an activity that fails": {func(ctx workflow.Context) error {
			ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: time.Minute, RetryPolicy: slowly})
			return workflow.ExecuteActivity(ctx, fullDisk).Get(ctx, nil)
		}, starter.AwaitsRetry, "no space left on device"},
		"a local activity that fails": {func(ctx workflow.Context) error {
			ctx = workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{ScheduleToCloseTimeout: 24 * time.Hour, RetryPolicy: slowly})
			return workflow.ExecuteLocalActivity(ctx, fullDisk).Get(ctx, nil)
		}, starter.AwaitsRetry, "no space left on device"},
		"a workflow that panics": {func(workflow.Context) error { panic("a bug") }, starter.AwaitsWorkflowTask, "a bug"},
		"a worker with another store": {func(ctx workflow.Context) error {
			return workflow.Sleep(ctx, time.Hour)
		}, starter.AwaitsWorker, ""},
	} {
		t.Run(name, func(t *testing.T) {
			session := rand.Text()
			w := worker.New(temporalClient, session, worker.Options{})
			w.RegisterWorkflowWithOptions(tt.turn, workflow.RegisterOptions{Name: api.WorkflowAgentTurn})
			w.RegisterActivity(fullDisk)
			require.NoError(t, w.Start())
			defer w.Stop()
			_, err := temporalClient.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{ID: session, TaskQueue: session}, api.WorkflowAgentTurn)
			require.NoError(t, err)
			defer func() {
				assert.NoError(t, temporalClient.TerminateWorkflow(t.Context(), session, "", "the test is over"))
			}()

			require.EventuallyWithT(t, func(c *assert.CollectT) {
				why, err := shared.Why(t.Context(), session)
				require.NoError(c, err)
				require.Equal(c, tt.want, why.WaitingFor)
				require.Equal(c, tt.failure == "", why.OtherStore)
				if tt.failure != "" {
					assert.Equal(c, tt.failure, why.Failure.Error)
				}
			}, testenv.Timeout, 20*time.Millisecond)
		})
	}
}
