package activities

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/dormouse/dormouse/internal/job"
)

// HeartbeatInterval is how often a long activity reports to Temporal. Cancellation comes back with
// a heartbeat, so this is also how long an interrupt can take to arrive.
const HeartbeatInterval = 250 * time.Millisecond

// slowHeartbeat only shows that the worker lives, well within the 5 seconds that Temporal waits.
const slowHeartbeat = 2 * time.Second

// beating counts this process's long activities. Each heartbeat is a write to Temporal's database,
// so many of them beat more slowly, down to once a second.
var beating atomic.Int64

func nextBeat() time.Duration {
	return min(max(time.Duration(beating.Load())*10*time.Millisecond, HeartbeatInterval), time.Second)
}

// heartbeat beats until stop is called. The context that it returns has the cause [job.ErrStop]
// only if the workflow cancelled the activity: ctx also ends when the worker shuts down or a
// heartbeat fails, and a cell must outlive those.
func heartbeat(ctx context.Context, interval func() time.Duration) (_ context.Context, stop func()) {
	work, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	attempt, end := context.WithCancel(ctx)
	var beater sync.WaitGroup
	beater.Go(func() {
		for {
			select {
			case <-time.After(interval()):
				if !beat(attempt) && attempt.Err() == nil {
					activity.RecordHeartbeat(ctx) // The SDK meets the same cancel or failure, and ends ctx.
				}
			case <-attempt.Done():
				cause := context.Cause(attempt)
				if temporal.IsCanceledError(cause) {
					cause = job.ErrStop
				}
				cancel(cause)
				return
			}
		}
	})
	return work, func() {
		end()
		beater.Wait()
	}
}

// beat tries for as long as Temporal would wait for it, and reports whether the attempt may go on.
// [activity.RecordHeartbeat] gives the attempt up after one second, and a busy server would then have a
// model's answer paid for twice.
func beat(ctx context.Context) bool {
	info, service := activity.GetInfo(ctx), activity.GetClient(ctx).WorkflowService()
	ctx, cancel := context.WithTimeout(ctx, info.HeartbeatTimeout)
	defer cancel()
	request := &workflowservice.RecordActivityTaskHeartbeatRequest{Namespace: info.Namespace, TaskToken: info.TaskToken}
	for {
		reply, err := service.RecordActivityTaskHeartbeat(ctx, request)
		switch {
		case err == nil:
			return !reply.GetCancelRequested() && !reply.GetActivityPaused() && !reply.GetActivityReset()
		case errors.As(err, new(*serviceerror.NotFound)):
			return false
		}
		select {
		case <-time.After(HeartbeatInterval):
		case <-ctx.Done():
			return false
		}
	}
}
