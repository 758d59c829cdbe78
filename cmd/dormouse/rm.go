package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/engine"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/workbench"
)

func (a *app) rmCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "rm SESSION|ID",
		Short:             "Remove a session or a ReAct run for good",
		Long:              "End a session's turn, schedules, holds, deliveries and children, and delete its transcript, its\nvariables and its workspace. Or end a ReAct run, and delete it.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeSession,
		RunE:              func(cmd *cobra.Command, args []string) error { return blame(args[0], a.remove(cmd.Context(), args[0])) },
	}
}

func (a *app) remove(ctx context.Context, session string) error {
	c, err := a.reachErrands(ctx, session, func(row store.Session) bool {
		return hasOpenTurn(row) || engine.MayHaveSchedules(ctx, a.settings.DataDir) // A schedule would bring it back.
	})
	if err != nil {
		return err
	}
	defer c.Close()
	row, err := c.Store.Session(ctx, session)
	if err != nil && !errors.Is(err, store.ErrNotFound) { // An inbox can be there without a row.
		return err
	}
	if err := c.starter().Remove(ctx, session); errors.Is(err, store.ErrNotFound) {
		return a.removeTrajectory(ctx, c, session)
	} else if err != nil {
		return err
	}
	if row.ID != "" {
		bench, err := workbench.New(workbench.Config{Dir: a.settings.DataDir})
		if err != nil {
			return err
		}
		if err := errors.Join(bench.Remove(ctx, row.ID), bench.Close()); err != nil {
			return err
		}
	}
	return a.report("removed "+render.Quote(session), map[string]any{"session": session, "removed": true})
}
