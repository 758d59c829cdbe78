package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/engine"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/engine/loopback"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/store"
)

func (a *cli) serveCommand() *cobra.Command {
	var (
		background bool
		d          door
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the embedded engine, its Web UI and a worker",
		Long: "Run the embedded Temporal, its Web UI and a worker, until Ctrl-C or `dormouse stop`.\n" +
			"With --address nothing is embedded, and serve is the same as worker.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if background { // A variable that was meant for serve must not have `run` open a port.
				d = door{}
				a.settings.Encoding = textfile.UTF8 // It was one command's, and is not that of later ones' prompts.
			}
			if err := a.checkDoor(&d); err != nil {
				return err
			}
			if a.settings.Address != "" {
				return a.work(cmd.Context(), &d)
			}
			return a.serve(cmd.Context(), background, &d)
		},
	}
	cmd.Flags().BoolVar(&background, "background", false, "exit when idle, as the engine that a command starts does")
	cmd.Flag("background").Hidden = true
	d.bind(cmd)
	return cmd
}

// serve is an engine's whole life. What it starts, it ends in the reverse order.
func (a *cli) serve(ctx context.Context, background bool, d *door) (err error) {
	tidy := func(end func() error) { err = errors.Join(err, end()) }
	cfg := engine.Config{
		DataDir: a.settings.DataDir, Port: a.settings.Port, UIPort: a.settings.UIPort,
		Namespace: a.settings.Namespace, Users: a.admitted(), Overrides: a.settings.Engine, Logger: a.logger(),
	}

	claim, err := a.folder().Claim(a.describe(cfg, background))
	if err != nil {
		return err
	}
	defer tidy(claim.Release)
	if err := a.openDoor(ctx, d); err != nil {
		return err
	}
	defer d.close()
	a.confideStore(claim)
	if !a.folder().Private() {
		a.notef("warning: other users can enter the data folder: run chmod 700 %s", cfg.DataDir)
	}

	store, err := a.openStore(ctx)
	if err != nil {
		return err
	}
	defer tidy(store.Close)

	temporal, err := engine.Start(ctx, cfg)
	if errors.As(err, new(*engine.OverrideError)) {
		return usageError{err}
	} else if err != nil {
		return err
	}
	defer tidy(temporal.Stop)

	c, err := a.dialPatiently(ctx, cfg.Address(), store)
	if err != nil {
		return err
	}
	defer c.Close()

	stopPruning, err := a.retain(ctx, c, store)
	if err != nil {
		return err
	}
	defer stopPruning()

	w, err := a.startWorker(ctx, c, store)
	if err != nil {
		return err
	}
	defer tidy(func() error { return a.endKernels(ctx, (*kernel.Workbench).Hibernate) })
	defer w.Stop()

	if err := claim.Publish(daemon.Ready); err != nil {
		return err
	}
	defer tidy(func() error { return claim.Publish(daemon.Stopping) })

	running, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() { end(temporal.Wait(running)) }()
	if background {
		busy := func(ctx context.Context) bool {
			return time.Since(temporal.LastVisit()) < a.settings.IdleExit || hasOpenWork(ctx, c, store)
		}
		if err := a.reportReady(cfg.Address(), cfg.UIURL(), ""); err != nil {
			return err
		}
		end(claim.WaitIdle(running, a.settings.IdleExit, busy))
	} else if err := a.answerDoor(running, d, c, store, cfg.Address(), cfg.UIURL()); err != nil {
		return err
	}
	<-running.Done()
	if cause := context.Cause(running); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil // A signal and idleness are both good ends.
}

// admitted returns the users who may connect to a port that has no login.
func (a *cli) admitted() loopback.Users {
	if owner, ok := a.folder().Owner(); ok {
		return a.settings.AllowUsers.With(owner)
	}
	return a.settings.AllowUsers
}

// hasOpenWork reports whether a chain is pending, or any workflow or schedule is open. An idle
// scheduler is not work. In doubt it says yes, since an engine that left too soon would let an agent
// oversleep.
func hasOpenWork(ctx context.Context, c client.Client, s store.Runs) bool {
	if pending, err := s.Runs(ctx, api.StatusPending, 1); err != nil || len(pending) > 0 {
		return true
	}
	open, err := c.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{
		Query: fmt.Sprintf(`ExecutionStatus = "Running" AND WorkflowType != %q`, api.WorkflowScheduler), PageSize: 1,
	})
	if err != nil || len(open.GetExecutions()) > 0 {
		return true
	}
	schedules, err := c.ScheduleClient().List(ctx, client.ScheduleListOptions{PageSize: 1})
	return err != nil || schedules.HasNext()
}

// endKernels ends the data folder's kernels in the given way, even after Ctrl-C.
func (a *cli) endKernels(ctx context.Context, end func(*kernel.Workbench, context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	bench, err := kernel.New(kernel.Config{Dir: a.settings.DataDir})
	if err == nil {
		err = errors.Join(end(bench, ctx), bench.Close())
	}
	if err != nil {
		return fmt.Errorf("end the kernels: %w", err)
	}
	return nil
}
