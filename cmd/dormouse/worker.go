package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

func (a *cli) workerCommand() *cobra.Command {
	var d door
	cmd := &cobra.Command{
		Use:   "worker --address HOST:PORT",
		Short: "Run a worker alone, for an outside Temporal",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.settings.FollowTemporalCLI(); err != nil {
				return usageError{err}
			}
			if err := a.checkDoor(&d); err != nil {
				return err
			}
			return a.work(cmd.Context(), &d)
		},
	}
	d.bind(cmd)
	return cmd
}

// work runs a worker until ctx ends. Its kernels outlive it, for the worker that comes next.
func (a *cli) work(ctx context.Context, d *door) (err error) {
	if a.settings.Address == "" {
		return usagef("a worker joins an outside Temporal: name it with --address or --profile, or run `dormouse serve` to embed one")
	}
	if err := a.openDoor(ctx, d); err != nil {
		return err
	}
	defer d.close()
	store, err := a.openStore(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()

	c, err := a.dialPatiently(ctx, a.settings.Address, store)
	if err != nil {
		return err
	}
	defer c.Close()
	a.warnOfPeers(ctx, c, store)

	stopPruning, err := a.retain(ctx, c, store)
	if err != nil {
		return err
	}
	defer stopPruning()

	w, err := a.startWorker(ctx, c, store)
	if err != nil {
		return err
	}
	defer w.Stop()

	running, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() { end(untilRefused(running, w)) }()
	if err := a.answerDoor(running, d, c, store, a.settings.Address, ""); err != nil || ctx.Err() != nil {
		return err
	}
	return context.Cause(running)
}

// untilRefused returns once Temporal has refused a worker for good, or with nil when ctx ends. The SDK then
// polls no more, and a process that stayed would hold its lease and look well to its supervisor.
func untilRefused(ctx context.Context, w *worker.Worker) error {
	for {
		if err := w.Polling(); err != nil {
			return fmt.Errorf("the worker has stopped, as Temporal refuses it: %w: check the namespace, and start the worker again", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
	}
}

func (a *cli) startWorker(ctx context.Context, c client.Client, s store.Store) (*worker.Worker, error) {
	options, err := a.workerOptions()
	if err != nil {
		return nil, err
	}
	if c, err = a.metered(ctx, c, s); err != nil {
		return nil, err
	}
	w, err := worker.New(c, s, worker.Config{
		DataDir:       a.settings.DataDir,
		TaskQueue:     a.settings.TaskQueue,
		Model:         a.settings.Model,
		Python:        a.settings.Python,
		Sandbox:       a.settings.Sandbox(),
		MaxKernels:    a.settings.MaxKernels,
		MinFreeMemory: a.settings.MinFreeMemory(),
		Cluster:       a.settings.Address != "",
		Drain:         a.settings.Drain,
		Logger:        a.logger(),

		ResultModules: a.settings.ResultModules,
		ResultPath:    a.resultPath(),
		Scheduler:     &a.settings.Scheduler,
	}, append(options, a.observer.options...)...)
	if errors.As(err, new(*job.InputError)) || errors.As(err, new(*kernel.SandboxError)) {
		return nil, usageError{err}
	} else if err != nil {
		return nil, err
	}
	a.observer.watch(c, a.settings.Namespace, s, w)
	return w, w.Start()
}

// reportReady prints the line that scripts wait for.
func (a *cli) reportReady(address, uiURL, listenURL string) error {
	line := fmt.Sprintf("ready: Temporal at %s, namespace %s, task queue %s", address, a.settings.Namespace, a.settings.TaskQueue)
	if uiURL != "" {
		line += ", Web UI at " + uiURL
	}
	if listenURL != "" {
		line += ", HTTP API at " + listenURL
	}
	return a.report(line, struct {
		Status    string `json:"status"`
		PID       int    `json:"pid"`
		Address   string `json:"address"`
		Namespace string `json:"namespace"`
		TaskQueue string `json:"task_queue"`
		UIURL     string `json:"ui_url,omitempty"`
		ListenURL string `json:"listen_url,omitempty"`
	}{"ready", os.Getpid(), address, a.settings.Namespace, a.settings.TaskQueue, uiURL, listenURL})
}
