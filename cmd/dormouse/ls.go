package main

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
)

func (a *app) lsCommand() *cobra.Command {
	var react bool
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the sessions",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.list(cmd.Context(), react) },
	}
	cmd.Flags().BoolVar(&react, "react", false, "list the ReAct runs instead")
	return cmd
}

func (a *app) list(ctx context.Context, react bool) error {
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if react {
		return a.listTrajectories(ctx, c)
	}
	rows, err := c.starter().Sessions(ctx)
	switch {
	case err != nil:
		return err
	case a.settings.JSON:
		return render.JSON(a.stdout, append([]store.Session{}, rows...))
	case len(rows) == 0:
		render.Note(a.stderr, "no sessions yet: start one with `dormouse run`, or try `dormouse demo`")
		return nil
	}
	render.Sessions(a.stdout, rows, time.Now())
	if c.Temporal == nil && slices.ContainsFunc(rows, hasOpenTurn) {
		a.noteNoEngine()
	}
	return nil
}

func (a *app) noteNoEngine() {
	render.Note(a.stderr, "no engine is running, so open turns stand still: `dormouse serve` starts one")
}
