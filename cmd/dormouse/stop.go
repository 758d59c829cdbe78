package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/kernel"
)

func (a *cli) stopCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "stop",
		Short: "End the data folder's engine",
		Long: "End the data folder's engine. Sleeping agents wake when an engine runs again. A cell that is\n" +
			"running goes on to its end or its budget, and that engine collects its result.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.stop(cmd.Context()) },
	}
}

func (a *cli) stop(ctx context.Context) error {
	if a.settings.GivenAsFlag("address") {
		return usagef("stop ends only the embedded engine, never an outside Temporal: drop --address")
	}
	state, err := a.folder().Stop(ctx)
	stopped := err == nil
	if !stopped && !errors.Is(err, daemon.ErrNoEngine) {
		return err
	}
	if err := a.tidyAfterCrash(ctx); err != nil {
		return err
	}
	if !stopped {
		return a.report("no engine is running on "+a.settings.DataDir, map[string]any{"stopped": false})
	}
	return a.report(
		fmt.Sprintf("stopped the engine (pid %d); sleeping agents wake when one runs again", state.PID),
		map[string]any{"stopped": true, "pid": state.PID},
	)
}

// tidyAfterCrash ends the saved kernels that a killed engine left for its successor.
func (a *cli) tidyAfterCrash(ctx context.Context) error {
	if !a.folder().Abandoned() {
		return nil
	}
	claim, err := a.folder().Claim(daemon.State{})
	if err != nil {
		return err
	}
	return errors.Join(a.endKernels(ctx, (*kernel.Workbench).Hibernate), claim.Release())
}
