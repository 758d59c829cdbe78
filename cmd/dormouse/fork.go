package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
)

func (a *cli) forkCommand() *cobra.Command {
	var options starter.ForkOptions
	cmd := &cobra.Command{
		Use:   "fork SESSION NEW",
		Short: "Copy a session, at its end or at an earlier step",
		Long: "Make a new session from another's transcript, variables and files, at its end or as they were after\n" +
			"an earlier step. SESSION may be running. NEW rests until `dormouse run --session NEW` or `dormouse wake NEW`.",
		Example:           "  dormouse fork alice bob\n  dormouse fork alice retry --step 3\n  dormouse run -s retry \"Try the other supplier instead\"",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: a.completeSession,
		RunE: func(cmd *cobra.Command, args []string) error {
			step, at := cmd.Flags().Changed("step"), cmd.Flags().Changed("at")
			switch {
			case step && at:
				return usagef("--step and --at both say where to fork: drop one")
			case step && options.Step < 1, at && options.At < 1:
				return usagef("steps and events count from 1: `dormouse show %s --json` has their numbers", render.Quote(args[0]))
			}
			return blame(args[0], a.fork(cmd.Context(), args[0], args[1], options))
		},
	}
	cmd.Flags().IntVar(&options.Step, "step", 0, "fork after the latest step numbered `N`; each turn counts from 1")
	cmd.Flags().Int64Var(&options.At, "at", 0, "fork after the event with this `SEQ`, or after its step")
	cmd.Flags().BoolVar(&options.Nearest, "nearest", false, "if that step's snapshot is not kept, take the nearest earlier one, or none")
	return cmd
}

func (a *cli) fork(ctx context.Context, source, name string, options starter.ForkOptions) error {
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	fork, err := c.starter().Fork(ctx, source, name, options)
	if err != nil {
		return err
	}
	if fork.LeftOut > 0 && options.Step == 0 && options.At == 0 {
		a.notef("the fork lacks the last %s of %s, where a step has yet to end or to be saved", render.Count(int(fork.LeftOut), "event"), render.Quote(source))
	}
	if fork.Stale {
		a.notef("no whole snapshot of that step is kept: the fork has older variables and files, or none, and its model will be told")
	}
	render.Note(a.stderr, "to go on with it: dormouse run --session %s", render.Quote(name))
	line := fmt.Sprintf("forked %s from %s at step %d (event %d)", render.Quote(name), render.Quote(source), fork.Step, fork.Seq)
	if err := a.report(line, fork); err != nil {
		return err
	}
	files, err := c.starter().Files(ctx, name)
	if err != nil || !slices.ContainsFunc(files.LeftOut, workspace.HoldsData) {
		return err
	}
	a.complain("left out", files.LeftOut)
	return fmt.Errorf("the fork is made, but lacks what is named above, which no snapshot holds: `dormouse cp %s DIR` copies a workspace past a snapshot's limits",
		render.Quote(source+":."))
}
