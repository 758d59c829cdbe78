package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app/backend"
	"github.com/dormouse/dormouse/internal/data/retention"
	"github.com/dormouse/dormouse/internal/engine"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
)

func (a *cli) rmCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "rm SESSION|ID",
		Short:             "Remove a session or a ReAct run for good",
		Long:              "End a session's turn, schedules, holds, deliveries and children, and delete its transcript, its\nvariables, its workspace, its histories and its children. Its forks stay. Or end a ReAct run, and delete it.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeSession,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withRoom(func() error { return blame(args[0], a.remove(cmd.Context(), args[0])) })
		},
	}
}

// withRoom runs a command that deletes. On a full disk the store would not even open without it.
func (a *cli) withRoom(remove func() error) error {
	return kernel.LendBallast(a.settings.DataDir, remove)
}

func (a *cli) remove(ctx context.Context, session string) error {
	if err := a.prepareToRemove(ctx, session); err != nil {
		return err
	}
	c, err := a.reachFollowUps(ctx, session, func(row store.Session) bool {
		return hasOpenTurn(row) || engine.MayHaveSchedules(ctx, a.settings.DataDir) // A schedule would bring it back.
	})
	if err != nil {
		return err
	}
	defer c.Close()
	if _, err := c.Store.Session(ctx, session); err == nil {
		c = a.reachHistories(ctx, c)
		defer c.Close()
	}
	if err := a.app.Keeper(c.Conn).RemoveSession(ctx, session); errors.Is(err, store.ErrNotFound) {
		return a.removeTrajectory(ctx, c, session)
	} else if err != nil {
		return err
	}
	if err := backend.Shrink(ctx, c.Store); err != nil {
		a.notef("warning: the store keeps its room until `dormouse prune` gives it back to the disk: %v", err)
	}
	return a.report("removed "+render.Quote(session), map[string]any{"session": session, "removed": true})
}

// prepareToRemove checks that the session may be removed from here. On a full disk it makes room for that.
func (a *cli) prepareToRemove(ctx context.Context, session string) error {
	if err := a.app.CheckNoOutsideWorker(ctx); err != nil {
		return err
	}
	if !retention.TooFullToRemove(a.settings.DataDir) {
		return nil
	}
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	return a.app.Keeper(c.Conn).RemoveFolders(ctx, session)
}
