package retention

import (
	"context"
	"errors"
	"fmt"

	"go.temporal.io/api/enums/v1"
)

// ErrOutsideWorker says that the store belongs with another Temporal than the embedded one.
var ErrOutsideWorker = errors.New("a worker of an outside Temporal uses the store, or did a few seconds ago")

// Guard comes before any deletion. It returns [ErrOutsideWorker] if the Keeper would ask the embedded
// Temporal, which knows nothing of the turns and schedules that another has for the same store.
func (k Keeper) Guard(ctx context.Context) error {
	if !k.Embedded {
		return nil
	}
	leases, err := k.Store.Leases(ctx)
	if err != nil {
		return err
	}
	for _, lease := range leases {
		if lease.Left <= 0 || lease.Room < 0 { // Its worker is gone, or going.
			continue
		}
		if k.Temporal == nil {
			return ErrOutsideWorker
		}
		// A worker that has joined the embedded engine holds a lease too.
		queue, err := k.Temporal.DescribeTaskQueue(ctx, lease.Host, enums.TASK_QUEUE_TYPE_ACTIVITY)
		if err != nil {
			return fmt.Errorf("look up task queue %q: %w", lease.Host, err)
		}
		if len(queue.GetPollers()) == 0 {
			return ErrOutsideWorker
		}
	}
	return nil
}
