package activities

import (
	"context"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/dormouse/dormouse/internal/agent"
)

// HeartbeatInterval is how often a long activity reports to Temporal. Cancellation comes back with
// a heartbeat, so this is also how long an interrupt can take to arrive.
const HeartbeatInterval = 250 * time.Millisecond

// heartbeat beats until stop is called. The context that it returns has the cause [agent.ErrStop]
// only if the workflow cancelled the activity: ctx also ends when the worker shuts down or a
// heartbeat fails, and a cell must outlive those.
func heartbeat(ctx context.Context) (_ context.Context, stop func()) {
	work, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	var beater sync.WaitGroup
	beater.Go(func() {
		ticker := time.NewTicker(HeartbeatInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				activity.RecordHeartbeat(ctx)
			case <-work.Done():
				return
			case <-ctx.Done():
				cause := context.Cause(ctx)
				if temporal.IsCanceledError(cause) {
					cause = agent.ErrStop
				}
				cancel(cause)
				return
			}
		}
	})
	return work, func() {
		cancel(nil)
		beater.Wait()
	}
}
