package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
)

func (a *cli) wakeCommand() *cobra.Command {
	var (
		wake  = api.Wake{Turn: new(api.TurnInput)}
		model localFlags
	)
	cmd := &cobra.Command{
		Use:   "wake SESSION [TEXT]",
		Short: "Send an agent a message, and wake it",
		Long: "Send an agent a message. One that is asleep wakes, one that is working reads it at its next step,\n" +
			"and one that is not running starts. A TEXT of \"-\" is read from standard input.",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: a.completeSession,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if wake.Text, err = a.readText(strings.Join(args[1:], "")); err != nil {
				return err
			}
			return blame(args[0], a.wake(cmd.Context(), args[0], model, wake))
		},
	}
	cmd.Flags().BoolVar(&wake.Interrupt, "interrupt", false, "end the model call or cell under way first")
	a.bindSettings(cmd, wake.Turn)
	model.bind(cmd)
	return cmd
}

func (a *cli) wake(ctx context.Context, session string, model localFlags, wake api.Wake) error {
	c, err := a.connectFor(ctx, session, model, wake.Turn)
	if err != nil {
		return err
	}
	defer c.Close()
	_, missing := c.Store.Session(ctx, session)
	turn, err := c.starter().Wake(ctx, session, wake)
	if err != nil {
		return err
	}
	if errors.Is(missing, store.ErrNotFound) { // The name may be a slip of the hand.
		render.Note(a.stderr, "there was no session %s, so this starts one", render.Quote(session))
	}
	a.noteLong(wake.Text)
	return a.leave(ctx, c, turn, "woke "+render.Quote(session))
}
