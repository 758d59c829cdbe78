package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// cancelPatience is how long cancel waits for a worker to end the turn.
const cancelPatience = 30 * time.Second

func (a *cli) cancelCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "cancel SESSION",
		Short:             "Cancel a session's turn",
		Long:              "Stop a session's model call, cell or wait, and end its turn and its children. What they have\nwaiting for approval is rejected. The session stays, and can go on.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeSession,
		RunE:              func(cmd *cobra.Command, args []string) error { return blame(args[0], a.cancel(cmd.Context(), args[0])) },
	}
}

func (a *cli) cancel(ctx context.Context, session string) error {
	c, err := a.reachFollowUps(ctx, session, hasOpenTurn, store.FollowUpAgent, store.FollowUpChain, store.FollowUpSpeech, store.FollowUpCall)
	if err != nil {
		return err
	}
	defer c.Close()
	holds, err := c.starter().CancelHolds(ctx, session) // First, as an approval may be on its way.
	if err != nil {
		return err
	}
	status, err := c.cancel(ctx, session)
	if err != nil {
		return err
	}
	children := []string{}
	if c.Temporal != nil {
		cancelled, err := c.starter().CancelChildren(ctx, session)
		if err != nil {
			return err
		}
		children = append(children, cancelled...)
	}
	line := "cancelled " + render.Quote(session)
	switch {
	case status == api.StatusCancelled:
	case len(children) > 0:
		line = fmt.Sprintf("cancelled the children of %s: %s", render.Quote(session), render.Line(strings.Join(children, ", "), 0))
	case len(holds) > 0:
		line = fmt.Sprintf("cancelled the holds of %s: %s", render.Quote(session), render.Line(strings.Join(holds, ", "), 0))
	default:
		line = fmt.Sprintf("%s has no turn to cancel: its status is %s", render.Quote(session), status)
	}
	return a.report(line, map[string]any{"session": session, "status": status, "children": children, "holds": append([]string{}, holds...)})
}

// cancel returns the status that the session is left with.
func (c *connection) cancel(ctx context.Context, session string) (api.Status, error) {
	turn, err := c.attach(ctx, session)
	if errors.Is(err, starter.ErrNoTurn) {
		row, err := c.Store.Session(ctx, session)
		return row.Status, err
	} else if err != nil {
		return "", err
	}
	if err := turn.Cancel(ctx); err != nil {
		return "", err
	}
	ctx, stop := context.WithTimeout(ctx, cancelPatience)
	defer stop()
	result, err := turn.Result(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return "", errors.New("the cancellation is recorded, but no worker has acted on it yet: see that one is running")
	} else if err != nil && !errors.As(err, new(*starter.TurnError)) {
		return "", err
	}
	return result.Status, nil
}
