package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
)

func (a *app) showCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "show SESSION|ID",
		Short:             "Print a session's transcript, or a ReAct run",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeSession,
		RunE:              func(cmd *cobra.Command, args []string) error { return blame(args[0], a.show(cmd.Context(), args[0])) },
	}
}

// transcript is the document of show --json.
type transcript struct {
	store.Session
	Events []store.Event `json:"events"`
	// Inbox holds the prompts and wakes that the model has yet to see.
	Inbox []store.Letter `json:"inbox,omitempty"`
}

func (a *app) show(ctx context.Context, session string) error {
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	t := transcript{Events: []store.Event{}}
	if t.Session, err = c.starter().Session(ctx, session); errors.Is(err, store.ErrNotFound) {
		return a.showTrajectory(ctx, c, session)
	} else if err != nil {
		return err
	}
	for event, err := range c.starter().Events(ctx, session, 0) {
		if err != nil {
			return err
		}
		t.Events = append(t.Events, event)
	}
	if t.Inbox, err = c.Store.Inbox(ctx, session); err != nil {
		return err
	}
	if a.settings.JSON {
		return render.JSON(a.stdout, t)
	}
	if c.Temporal == nil && t.Status.Open() {
		defer a.noteNoEngine()
	}
	return a.printTranscript(t)
}

func (a *app) printTranscript(t transcript) error {
	stream := render.NewStream(a.stdout)
	stream.Full = true
	for _, event := range t.Events {
		stream.Event(event)
	}
	if err := stream.Close(); err != nil {
		return err
	}
	fmt.Fprintln(a.stdout)
	for _, letter := range t.Inbox {
		render.Note(a.stdout, "not yet seen by the model (%s): %s", letter.Source, render.Line(letter.Text, 200))
	}
	render.Sessions(a.stdout, []store.Session{t.Session}, time.Now())
	return nil
}
