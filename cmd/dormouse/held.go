package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
)

func (a *cli) heldCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "held [SESSION]",
		Short:             "List the messages and tool calls that wait for a person",
		Long:              "Print, whole and oldest first, each message and tool call that waits for `dormouse approve` or\n`dormouse reject`: one session's, or those of all.",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeSession,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return a.held(cmd.Context(), "")
			}
			if err := limits.CheckName(args[0]); err != nil {
				return usageError{err}
			}
			return blame(args[0], a.held(cmd.Context(), args[0]))
		},
	}
}

func (a *cli) held(ctx context.Context, session string) error {
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if session != "" {
		if _, err := c.Store.Session(ctx, session); err != nil {
			return err
		}
	}
	holds, err := c.starter().Held(ctx, session)
	switch {
	case err != nil:
		return err
	case a.settings.JSON:
		return render.JSON(a.stdout, append([]store.FollowUp{}, holds...))
	case len(holds) == 0:
		render.Note(a.stderr, "nothing waits for a person")
		return nil
	}
	render.Holds(a.stdout, holds, time.Now())
	render.Note(a.stderr, "to decide: dormouse approve ID [--text …], or dormouse reject ID [--reason …]")
	return nil
}
