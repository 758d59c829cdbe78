package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

func (a *cli) showCommand() *cobra.Command {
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
	listing
	Events []store.Event `json:"events"`
	// Inbox holds the prompts and wakes that the model has yet to see.
	Inbox []store.InboxMessage `json:"inbox,omitempty"`
	// These hold the follow-ups that have ended too.
	Holds      []store.FollowUp `json:"holds"`
	Children   []store.FollowUp `json:"children"`
	Deliveries []store.FollowUp `json:"deliveries"`
}

func (t *transcript) add(followUp store.FollowUp) {
	switch {
	case followUp.IsHold():
		t.Holds = append(t.Holds, followUp)
	case followUp.Kind == store.FollowUpDelivery:
		t.Deliveries = append(t.Deliveries, followUp)
	default:
		t.Children = append(t.Children, followUp)
	}
}

func (a *cli) show(ctx context.Context, session string) error {
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	row, err := c.starter().Session(ctx, session)
	if errors.Is(err, store.ErrNotFound) {
		return a.showTrajectory(ctx, c, session)
	} else if err != nil {
		return err
	}
	spends, err := c.starter().Spend(ctx, row)
	if err != nil {
		return err
	}
	followUps, err := c.starter().FollowUps(ctx, session)
	if err != nil {
		return err
	}
	none := []store.FollowUp{}
	t := transcript{listing: newListing(row, spends), Events: []store.Event{}, Holds: none, Children: none, Deliveries: none}
	for _, followUp := range followUps {
		t.add(followUp)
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

func (a *cli) printTranscript(t transcript) error {
	stream := render.NewStream(a.stdout)
	stream.Full, stream.Number, stream.Session = true, true, t.Name
	for _, event := range t.Events {
		stream.Event(event)
	}
	if err := stream.Close(); err != nil {
		return err
	}
	fmt.Fprintln(a.stdout)
	for _, message := range t.Inbox {
		render.Note(a.stdout, "not yet seen by the model (%s): %s", message.Source, render.Line(message.Text, 200))
	}
	a.printFollowUps(t)
	if t.Parent != "" {
		render.Note(a.stdout, "spawned by %s", t.Parent)
	}
	render.Note(a.stdout, "%s", render.Spend(t.Usage, t.Spend, time.Now()))
	render.Sessions(a.stdout, []store.Session{t.Session}, map[string]starter.Spend{t.Name: t.Spend}, time.Now())
	return nil
}

// printFollowUps tells of what the transcript does not: the follow-ups that are open, and the deliveries.
func (a *cli) printFollowUps(t transcript) {
	for _, hold := range t.Holds {
		if hold.Verdict == nil {
			render.Note(a.stdout, "waits for a person: %s", render.HowToDecide(hold.ID))
		}
	}
	for _, child := range t.Children {
		if child.Outcome == nil {
			render.Note(a.stdout, "a child has yet to end: %s %s", child.Kind, child.ID)
		}
	}
	delivered := 0
	for _, followUp := range t.Deliveries {
		switch d := followUp.Delivery; {
		case followUp.Outcome == nil && d.LastError == "":
			render.Note(a.stdout, "not yet delivered to webhook %s: %s", d.Webhook, d.Event)
		case followUp.Outcome == nil:
			render.Note(a.stdout, "not yet delivered to webhook %s: %s, after %s: %s", d.Webhook, d.Event, render.Count(d.Attempts, "attempt"), d.LastError)
		case followUp.Outcome.Status == "delivered":
			delivered++
		default:
			render.Note(a.stdout, "never delivered to webhook %s: %s: %s", d.Webhook, d.Event, cmp.Or(followUp.Outcome.Error, d.LastError))
		}
	}
	if delivered > 0 {
		render.Note(a.stdout, "delivered %s to webhooks", render.Count(delivered, "event"))
	}
}
