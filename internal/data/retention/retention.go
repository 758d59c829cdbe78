// Package retention deletes data: all of one session, or whatever has ended long enough ago, and what
// nothing refers to. It deletes from the store, Temporal's histories and one host's data folder, and starts no engine.
package retention

import (
	"context"
	"errors"
	"fmt"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// A Deleter deletes from each place where data is kept.
type Deleter struct {
	Store store.Store
	// Temporal may be nil only if it has no schedule that would wake what is deleted. Histories then stay.
	Temporal  client.Client
	Namespace string
	DataDir   string
	// Embedded says that the user has named no Temporal, so that it is the data folder's own.
	Embedded bool
}

func (d Deleter) starter() *starter.Client {
	return starter.New(d.Temporal, d.Store, starter.Options{})
}

func (d Deleter) withWorkbench(use func(*kernel.Workbench) error) error {
	bench, err := kernel.New(kernel.Config{Dir: d.DataDir})
	if err != nil {
		return err
	}
	return errors.Join(use(bench), bench.Close())
}

// ignoreNotFound is for a deletion that somebody else may have made first.
func ignoreNotFound(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

// ErrOutsideWorker says that the store belongs with another Temporal than the embedded one.
var ErrOutsideWorker = errors.New("a worker of an outside Temporal uses the store, or did a few seconds ago")

// CheckWorkers must be called before any deletion. It returns [ErrOutsideWorker] if the Deleter would ask the embedded
// Temporal, which knows nothing of the turns and schedules that another has for the same store.
func (d Deleter) CheckWorkers(ctx context.Context) error {
	if !d.Embedded {
		return nil
	}
	leases, err := d.Store.Leases(ctx)
	if err != nil {
		return err
	}
	for _, lease := range leases {
		if lease.Left <= 0 || lease.Room < 0 { // The lease's worker has stopped, or is stopping.
			continue
		}
		if d.Temporal == nil {
			return ErrOutsideWorker
		}
		// A worker that has joined the embedded engine holds a lease too.
		queue, err := d.Temporal.DescribeTaskQueue(ctx, lease.Host, enums.TASK_QUEUE_TYPE_ACTIVITY)
		if err != nil {
			return fmt.Errorf("look up task queue %q: %w", lease.Host, err)
		}
		if len(queue.GetPollers()) == 0 {
			return ErrOutsideWorker
		}
	}
	return nil
}
