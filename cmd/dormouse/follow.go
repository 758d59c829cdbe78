package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// recapEvents is how far back follow looks for the start of the turn.
const recapEvents = 60

func (a *cli) followCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "follow SESSION",
		Short:             "Watch a session's turn until it ends",
		Long:              "Show the latest steps of a session's turn, and then the rest as they come. Ctrl-C only stops watching.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeSession,
		RunE:              func(cmd *cobra.Command, args []string) error { return blame(args[0], a.follow(cmd.Context(), args[0])) },
	}
}

func (a *cli) follow(ctx context.Context, session string) error {
	c, err := a.reach(ctx, session, func(store.Session) bool { return true })
	if err != nil {
		return err
	}
	defer c.Close()
	turn, err := c.attach(ctx, session)
	if err != nil {
		return err
	}
	from, err := c.recapStart(ctx, turn)
	if err != nil {
		return err
	}
	a.announce(c, turn)
	v := a.newView()
	result, err := v.watch(ctx, c, turn.After(from), v.show)
	if ctx.Err() != nil {
		_ = v.steps.Close() // Not pause: a reply that is under way is not discarded.
		return fmt.Errorf("stopped watching %s; its turn goes on", render.Quote(session))
	}
	return v.finish(result, err)
}

// attach returns the session's latest turn. If there is no such session, the error says that.
func (c *connection) attach(ctx context.Context, session string) (turn *starter.Turn, err error) {
	if err = starter.ErrNoTurn; c.Temporal != nil {
		turn, err = c.starter().Attach(ctx, session)
	}
	if errors.Is(err, starter.ErrNoTurn) {
		if _, missing := c.Store.Session(ctx, session); missing != nil {
			return nil, missing
		}
		return nil, fmt.Errorf("%w: `dormouse show %s` has its transcript", err, render.Quote(session))
	}
	return turn, err
}

// recapStart returns the Seq of the event before the turn's first, if that is recent.
func (c *connection) recapStart(ctx context.Context, turn *starter.Turn) (int64, error) {
	row, err := c.Store.Session(ctx, turn.Session())
	if errors.Is(err, store.ErrNotFound) {
		return 0, nil // No worker has opened it yet.
	} else if err != nil {
		return 0, err
	}
	if row.Owner != turn.RunID() {
		return row.Head, nil // All that is there is from earlier runs.
	}
	from := max(0, row.Head-recapEvents)
	events, err := c.Store.Events(ctx, row.Name, from, recapEvents)

	// A prompt or a wake may start a turn, so its start is found by the messages that step 1 read.
	step := row.Step
	for i := len(events) - 1; i > 0; i-- {
		if request, ok := events[i].Body.(store.RequestUsage); ok {
			step = request.Step
		}
		if step <= 1 && isMessage(events[i]) && !isMessage(events[i-1]) {
			return events[i-1].Seq, err
		}
	}
	return from, err
}

func isMessage(event store.Event) bool {
	_, ok := event.Body.(store.UserMessage)
	return ok
}
