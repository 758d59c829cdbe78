package workflows

import (
	"fmt"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/errand"
	"github.com/dormouse/dormouse/store"
)

// mailbox follows prompts and wakes from the signal channel to the store's inbox.
type mailbox struct {
	signals  workflow.ReceiveChannel
	verdicts verdicts
	received int
	// queue holds the letters that are not in the inbox yet.
	queue []agent.Letter
	// unread is the inbox's newest letter, or 0 if the model has been shown them all.
	unread int64
	// interrupted means that an unread wake asked to end the step under way.
	interrupted bool
}

func (m *mailbox) woken() bool { return m.unread > 0 }

func (m *mailbox) signalled() bool { return m.signals.Len() > 0 || m.verdicts.waiting() }

// remind queues a reminder to finish or to speak, if the turn is due one.
func (t *turn) remind() bool {
	letter := agent.Letter{Source: store.SourceReminder}
	switch {
	case t.Finished || t.Steps == 0 || t.StepsLeft == 0:
		return false
	case t.session.Typed && !t.Reminded:
		t.Reminded, letter.Text = true, agent.FinishReminder
	case t.nudges() && !t.Spoke && !t.Nudged:
		t.Nudged, letter.Text = true, agent.SpeakReminder(t.Prose)
	default:
		return false
	}
	t.enqueue(t.key(fmt.Sprint("reminder/", t.Steps)), letter)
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
		in := agent.DeliverInput{Letters: t.queue}
		t.queue = nil
		var inbox agent.DeliverResult
		if err := workflow.ExecuteLocalActivity(t.books, agentActivities.Deliver, in).Get(t.books, &inbox); err != nil {
			// Delivery is retried for a year. Failing the task, not the workflow, keeps the wakes.
			panic(fmt.Errorf("deliver wakes: %w", err))
		}
		// After a reset, this is where a run that replayed its way into an old wait finds out.
		t.unread, t.opened = inbox.Unread, t.opened && inbox.Owned
	}
}

// receiveWakes empties the signal channel into the queue, without blocking.
func (t *turn) receiveWakes() {
	var raw converter.RawValue
	for t.signals.ReceiveAsync(&raw) {
		t.received++
		wake := api.ParseWake(asJSON(raw.Payload()))
		key := t.key(fmt.Sprint("wake/", t.received))
		if wake.ID != "" {
			key = "id/" + wake.ID
		}
		letter := agent.Letter{Source: store.SourceSignal, Text: wake.Text, Blob: wake.TextBlob}
		switch {
		case wake.Turn != nil:
			t.configure(*wake.Turn)
			t.queuePrompt(key, *wake.Turn)
		case wake.Errand != "":
			t.Spoke = t.Spoke || errand.IsSpeech(wake.Errand) // A nudge would have it say that again.
			t.enqueue(key, agent.Letter{Source: store.SourceErrand})
		case wake.Schedule != "":
			letter.Source, letter.From = store.SourceSchedule, wake.Schedule
			fallthrough
		default:
			t.enqueue(key, letter)
		}
		t.interrupted = t.interrupted || wake.Interrupt
		raw = converter.RawValue{}
	}
}

func (t *turn) queuePrompt(key string, in api.TurnInput) {
	if in.Prompt != "" || in.PromptBlob != "" || in.FilesBlob != "" {
		t.Prompted, t.Prose = true, ""
		t.enqueue(key, agent.Letter{Source: store.SourcePrompt, Text: in.Prompt, Blob: in.PromptBlob, FilesBlob: in.FilesBlob})
	}
}

// key names a letter by the original run, which a reset keeps: the signals that the reset applies
// again are then not delivered twice.
func (t *turn) key(name string) string { return workflow.GetInfo(t.books).OriginalRunID + "/" + name }

func (t *turn) enqueue(key string, letter agent.Letter) {
	letter.Key, letter.At = key, workflow.Now(t.books)
	t.queue = append(t.queue, letter)
}
