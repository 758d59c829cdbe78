package workflows

import (
	"fmt"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/store"
)

// mailbox follows prompts and wakes from the signal channel to the store's inbox.
type mailbox struct {
	signals  workflow.ReceiveChannel
	verdicts verdicts
	received int
	// queue holds the messages that are not in the inbox yet.
	queue []inbox.Message
	// interrupts holds the keys of those that are to interrupt, if the inbox has not had them before.
	interrupts []string
	// shown is the newest message that the step under way reads, or 0.
	shown int64
	// unread is the inbox's newest message, or 0 if the model has been shown them all.
	unread int64
	// interrupted means that an unread wake asked to end the step under way.
	interrupted bool
}

func (m *mailbox) woken() bool { return m.unread > 0 }

func (m *mailbox) signalled() bool { return m.signals.Len() > 0 || m.verdicts.waiting() }

// remind queues a reminder to finish or to speak, if the turn is due one.
func (t *turn) remind() bool {
	message := inbox.Message{Key: t.origin().Key(fmt.Sprint("reminder/", t.Steps)), Source: store.SourceReminder}
	switch {
	case t.Finished || t.Steps == 0 || t.StepsLeft == 0:
		return false
	case t.session.Typed && !t.Reminded:
		t.Reminded, message.Text = true, agent.FinishReminder
	case t.nudges() && !t.Spoke && !t.Nudged:
		t.Nudged, message.Text = true, agent.SpeakReminder(t.Prose)
	default:
		return false
	}
	t.enqueue(message)
	t.collectWakes()
	return true
}

// nudges reports whether the turn is one to remind if it has said nothing.
func (t *turn) nudges() bool {
	switch {
	case t.given.Nudge || t.session.Defaults.Nudge:
		return true
	case t.given.NoNudge:
		return false
	default:
		return t.session.Nudge == agent.NudgeAlways || t.session.Nudge == agent.NudgePrompted && t.Prompted && t.Prose != ""
	}
}

// collectWakes puts every wake so far in the inbox. It returns with the signal channels empty.
func (t *turn) collectWakes() {
	for t.receiveWakes(); len(t.queue) > 0 || t.verdicts.waiting(); t.receiveWakes() {
		if t.forwardVerdicts(); len(t.queue) == 0 {
			continue
		}
		in := agent.DeliverInput{Messages: t.queue, Interrupts: t.interrupts}
		t.queue, t.interrupts = nil, nil
		var stored agent.DeliverResult
		if err := workflow.ExecuteLocalActivity(t.books, agentActivities.Deliver, in).Get(t.books, &stored); err != nil {
			// Delivery is retried for a year. Failing the task, not the workflow, keeps the wakes.
			panic(fmt.Errorf("deliver wakes: %w", err))
		}
		// After a reset, this is where a run that replayed its way into an old wait finds out.
		t.unread, t.opened = stored.Unread, t.opened && stored.Owned
		t.interrupted = t.interrupted || stored.Interrupt > t.shown
	}
}

// receiveWakes empties the signal channel into the queue, without blocking.
func (t *turn) receiveWakes() {
	for raw := new(converter.RawValue); t.signals.ReceiveAsync(raw); raw = new(converter.RawValue) {
		t.received++
		wake := api.ParseWake(inbox.JSON(raw.Payload()))
		if wake.Turn != nil {
			t.configure(*wake.Turn)
		}
		t.Spoke = t.Spoke || followup.IsSpeech(wake.FollowUp) // A nudge would have it say that again.
		message, ok := t.origin().Wake(t.received, wake)
		if message.Late = true; ok { // Any client may have stored one of its own since this was sent.
			t.enqueue(message)
		}
		switch {
		case !wake.Interrupt:
		case ok && wake.ID != "" && workflow.GetVersion(t.books, "interrupt-once", workflow.DefaultVersion, 1) == 1:
			t.interrupts = append(t.interrupts, message.Key)
		default:
			t.interrupted = true
		}
	}
}

func (t *turn) origin() inbox.Origin { return inbox.Origin(workflow.GetInfo(t.books).OriginalRunID) }

func (t *turn) enqueue(message inbox.Message) {
	if message.Source == store.SourcePrompt {
		t.Prompted, t.Prose = true, ""
	}
	message.At = workflow.Now(t.books)
	t.queue = append(t.queue, message)
}
