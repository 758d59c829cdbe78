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
	// What Stop may take beyond Config.Drain, which comes to 15 seconds.
	letGoTimeout = time.Second
	saveTimeout  = 10 * time.Second
	endTimeout   = 2 * time.Second // for the kernels, and again for the lease
	// handover is how long the cells that outlast Stop wait for a next worker on their data folder.
	handover = time.Minute
	// stickyTimeout is how long a workflow waits for the worker that has it in memory, which may be dead.
	stickyTimeout = 2 * time.Second
)

// host is a worker's part in a cluster: its lease, and the task queue for its own kernels.
type host struct {
	member   *lease.Member
	temporal temporal.Worker
	release  func()
}

func (w *Worker) newHost(cfg Config, options temporal.Options) (*host, error) {
	name, err := w.agents.Workbench.Host()
	if err != nil {
		return nil, fmt.Errorf("name the data folder: %w", err)
	}
	w.agents.Member = &lease.Member{Config: lease.Config{
		Store: w.agents.Store, Host: name, Queue: cfg.TaskQueue, Room: w.agents.Workbench.Room, Logger: cfg.Logger,
		Reachable: func(ctx context.Context) error {
			_, err := w.client.CheckHealth(ctx, nil)
			if ctx.Err() != nil || errors.As(err, new(*serviceerror.Unavailable)) {
				return err
			}
			return nil // A proxy may refuse this call, and pass all others.
		},
	}}
	options.DisableWorkflowWorker = true
	h := &host{member: w.agents.Member, temporal: temporal.New(w.client, lease.Queue(cfg.TaskQueue, name), options), release: func() {}}
	h.temporal.RegisterActivity(w.turns)
	return h, nil
}

func (h *host) start(agents *agent.Agent) (err error) {
	if agents.StoreID, err = agents.Store.Identity(context.Background()); err != nil {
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
	if h.release(); kernels == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), endTimeout)
	defer cancel()
	if err := h.member.Renew(ctx, handover); err != nil {
		h.member.Logger.Warn("could not extend the lease for the cells that still run", "error", err)
	}
}

// inBackground runs jobs until stop is called, which waits for them.
func inBackground(jobs ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, job := range jobs {
		running.Go(func() { job(ctx) })
	}
	return func() { cancel(); running.Wait() }
}

// within waits for a job, but no longer than limit.
func within(limit time.Duration, job func(context.Context)) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	go func() {
		defer cancel()
		job(ctx)
	}()
	<-ctx.Done()
}
