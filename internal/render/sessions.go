package render

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

var statusStyles = map[api.Status]style{
	api.StatusRunning:   cyan,
	api.StatusYielded:   magenta,
	api.StatusCompleted: green,
	api.StatusExhausted: yellow,
	api.StatusTimeout:   yellow,
	api.StatusCut:       yellow,
	api.StatusRefused:   red,
	api.StatusCancelled: yellow,
	api.StatusFailed:    red,
}

// Sessions writes a table of sessions, with times as seen from now. Tokens and cost include the children's.
// The columns for agents and costs are there only if some session has one.
func Sessions(w io.Writer, listings []sessions.Listing, now time.Time) {
	rows := [][]entry{heading("SESSION", "STATUS", "STEP", "AGENT", "MODEL", "TOKENS", "COST", "UPDATED", "WAITING FOR")}
	for _, s := range listings {
		usage, cost := s.Usage, "-"
		usage.Merge(s.Spend.Children)
		if usage.USD > 0 {
			cost = dollars(usage.USD)
		}
		rows = append(rows, []entry{
			{Line(s.Name, 0), bold}, // The name is never cut, as the next command needs it.
			{Line(string(s.Status), 0), statusStyles[s.Status]},
			{strconv.Itoa(s.Step), plain},
			{cmp.Or(Line(s.Agent, 40), "-"), plain},
			{cmp.Or(Line(s.Model, 40), "-"), plain},
			{spentTokens(usage), plain},
			{cost, plain},
			{relative(s.UpdatedAt, now), plain},
			{waitingFor(s, now), plain},
		})
	}
	dropIfBlank(rows, "AGENT")
	dropIfBlank(rows, "COST")
	writeTable(w, rows)
}

func waitingFor(s sessions.Listing, now time.Time) string {
	state := s.State
	reason := Line(cmp.Or(state.Reason, "wait"), 40)
	switch {
	case state.Status != api.StatusYielded:
		return ""
	case s.ForJobs:
		return reason + " (until its job ends)"
	case state.WakeAt.IsZero():
		return reason + " (until woken)"
	case state.WakeAt.After(now):
		return fmt.Sprintf("%s (wakes %s)", reason, relative(state.WakeAt, now))
	}
	return fmt.Sprintf("%s (due %s)", reason, relative(state.WakeAt, now))
}

// spendLine says what a session and its children have used, and how much of its budget that leaves.
func spendLine(own api.Usage, spend starter.Spend, now time.Time) string {
	own.Merge(spend.Children)
	text := "spent " + cost(own)
	if spend.Children.Requests > 0 {
		text += ", of which its children " + cost(spend.Children)
	}
	budget := spend.Budget
	if budget == nil {
		return text
	}
	var used []string
	if budget.Limit.Tokens > 0 {
		used = append(used, fmt.Sprintf("%s of %s tokens", humanize.Comma(budget.SpentTokens), humanize.Comma(budget.Limit.Tokens)))
	}
	if budget.Limit.USD > 0 {
		used = append(used, dollars(budget.SpentUSD)+" of "+dollars(budget.Limit.USD))
	}
	text += " · budget: " + strings.Join(used, " and ") + " used"
	switch {
	case budget.Limit.Per == 0:
		return text + " in the turn"
	case budget.RenewsAt.IsZero():
		return text + ", per " + budget.Limit.Per.String()
	}
	return text + ", renews " + relative(budget.RenewsAt, now)
}

// Transcript writes a whole session, and then what its events do not tell: what is still open, and what it has spent.
func Transcript(w io.Writer, t sessions.Transcript, now time.Time) error {
	if t.Pruned > 0 {
		Note(w, "%s", prunedNote(t.Pruned))
	}
	if t.LeftOut > 0 {
		Note(w, "--tail leaves out %s", phrase.Count(int(t.LeftOut), "earlier event"))
	}
	stream := NewStream(w)
	stream.Full, stream.Number, stream.Session = true, true, t.Name
	for _, event := range t.Events {
		stream.Event(event)
	}
	if err := stream.Close(); err != nil {
		return err
	}
	fmt.Fprintln(w)
	for _, message := range t.Inbox {
		Note(w, "not yet seen by the model (%s): %s", message.Source, Line(message.Text, 200))
	}
	for _, hold := range t.Holds {
		if hold.Verdict == nil {
			Note(w, "waits for a person: %s", howToDecide(hold.ID))
		}
	}
	for _, child := range t.Children {
		if child.Outcome == nil {
			Note(w, "a child has yet to end: %s %s", child.Kind, child.ID)
		}
	}
	for _, job := range t.Jobs {
		Note(w, "still running: %s", describeJob(job, now))
	}
	noteDeliveries(w, t.Deliveries)
	if !t.Context.IsEmpty() {
		Note(w, "its context: %s", t.Context)
	}
	if t.Parent != "" {
		Note(w, "spawned by %s", t.Parent)
	}
	Note(w, "%s", spendLine(t.Usage, t.Spend, now))
	Sessions(w, []sessions.Listing{t.Listing}, now)
	return nil
}

func describeJob(job store.Job, now time.Time) string {
	return fmt.Sprintf("`%s` (process %d, begun %s)", Line(job.Command, 80), job.PID, relative(job.Began, now))
}

func noteDeliveries(w io.Writer, deliveries []store.FollowUp) {
	delivered := 0
	for _, followUp := range deliveries {
		switch d := followUp.Delivery; {
		case followUp.Outcome == nil && d.LastError == "":
			Note(w, "not yet delivered to webhook %s: %s", d.Webhook, d.Event)
		case followUp.Outcome == nil:
			Note(w, "not yet delivered to webhook %s: %s, after %s: %s", d.Webhook, d.Event, phrase.Count(d.Attempts, "attempt"), d.LastError)
		case followUp.Outcome.Status == "delivered":
			delivered++
		default:
			Note(w, "never delivered to webhook %s: %s: %s", d.Webhook, d.Event, cmp.Or(followUp.Outcome.Error, d.LastError))
		}
	}
	if delivered > 0 {
		Note(w, "delivered %s to webhooks", phrase.Count(delivered, "event"))
	}
}

// Cancellation says in one line what a cancel has ended.
func Cancellation(c sessions.Cancellation) string {
	name := phrase.Quote(c.Session)
	switch {
	case c.Status == api.StatusCancelled:
		return "cancelled " + name
	case len(c.Children) > 0:
		return fmt.Sprintf("cancelled the children of %s: %s", name, Line(strings.Join(c.Children, ", "), 0))
	case len(c.Holds) > 0:
		return fmt.Sprintf("cancelled the holds of %s: %s", name, Line(strings.Join(c.Holds, ", "), 0))
	}
	return fmt.Sprintf("%s has no turn to cancel: its status is %s", name, c.Status)
}
