package worker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.temporal.io/api/serviceerror"
	temporal "go.temporal.io/sdk/worker"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/lease"
)

const (
	// handover is how long the cells that outlast Stop wait for a next worker on their data folder.
	handover = time.Minute
	// stickyTimeout is how long a workflow waits for the worker that has it in memory, which may be dead.
	stickyTimeout = 2 * time.Second
)

// host is a worker's part in a cluster: its lease, and the task queue for its own kernels.
type host struct {
	member   *lease.Member
	temporal temporal.Worker
	release  func() // stops renewing the lease
}

func (w *Worker) newHost(options temporal.Options) (*host, error) {
	agents := w.agent()
	name, err := agents.Workbench.Host()
	if err != nil {
		return nil, fmt.Errorf("name the data folder: %w", err)
	}
	agents.Member = &lease.Member{Config: lease.Config{
		Store: w.store, Host: name, Queue: w.config.TaskQueue, Logger: w.config.Logger,
		Room: func() int { return w.agent().Workbench.Room() },
		Reachable: func(ctx context.Context) error {
			_, err := w.client.CheckHealth(ctx, nil)
			if ctx.Err() != nil || errors.As(err, new(*serviceerror.Unavailable)) {
				return err
			}
			return nil // A proxy may refuse this call, and pass all others.
		},
	}}
	options.DisableWorkflowWorker = true
	h := &host{member: agents.Member, temporal: temporal.New(w.client, lease.Queue(w.config.TaskQueue, name), options), release: func() {}}
	h.temporal.RegisterActivity(w.turns)
	return h, nil
}

func (h *host) start(agents *agent.Agent) (err error) {
	agents.StoreID, err = agents.Store.Identity(context.Background())
	if err != nil {
		return fmt.Errorf("read the store's identity: %w", err)
	}
	if err := h.member.Renew(context.Background(), lease.Term); err != nil {
		return fmt.Errorf("take this host's lease: %w", err)
	}
	h.release = inBackground(h.member.Keep, agents.ReapKernels)
	return h.temporal.Start()
}

// drain stops polling, and has the other hosts take the sessions that can move.
func (h *host) drain() {
	h.member.Drain()
	var telling sync.WaitGroup
	telling.Go(func() { _ = h.member.Renew(context.Background(), lease.Term) }) // The next renewal says the same.
	h.temporal.Stop()
	telling.Wait()
}

// leave lets the lease run out, but later if kernels are left for the next worker on this data folder.
func (h *host) leave(kernels int) {
	h.release()
	if kernels == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), endTimeout)
	defer cancel()
	if err := h.member.Renew(ctx, handover); err != nil {
		h.member.Logger.Warn("could not extend the lease for the cells that still run", "error", err)
	}
}
