package workflows

import (
	"fmt"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/store"
)

// mailbox follows prompts and wakes from the signal channel to the store's inbox.
type mailbox struct {
	signals  workflow.ReceiveChannel
	received int
	// queue holds the letters that are not in the inbox yet.
	queue []agent.Letter
	// unread is the inbox's newest letter, or 0 if the model has been shown them all.
	unread int64
	// interrupted means that an unread wake asked to end the step under way.
	interrupted bool
}

func (m *mailbox) woken() bool { return m.unread > 0 }

// wait sleeps until the timer fires, a wake comes or the turn is cancelled.
func (t *turn) wait(ctx workflow.Context) {
	sleep := t.sleep
	t.sleep = nil
	defer t.renew()
	if t.collectWakes(); t.woken() || !t.opened {
		return
	}
	t.state = api.State{Status: api.StatusYielded, Reason: sleep.Reason, WakeAt: sleep.Until}
	summary := oneLine("waiting: " + sleep.Reason)
	workflow.SetCurrentDetails(ctx, "    "+summary) // Indented, so that Markdown shows it as it is.
	defer workflow.SetCurrentDetails(ctx, "")

	ctx, cancel := workflow.WithCancel(ctx)
	defer cancel() // A timer that lost the race must not end a later wait.
	var timer workflow.Future
	if !sleep.Until.IsZero() {
		timer = workflow.NewTimerWithOptions(ctx, max(0, sleep.Until.Sub(workflow.Now(ctx))), workflow.TimerOptions{Summary: summary})
	}
	for !t.woken() && t.opened {
		if workflow.Await(ctx, func() bool { return fired(timer) || t.signals.Len() > 0 }) != nil || ctx.Err() != nil {
			return
		}
		if fired(timer) {
			t.enqueue(sleep.Execution, agent.Letter{Source: store.SourceTimer, Text: sleep.Reason})
			break
		}
		t.collectWakes() // A signal that only brings settings wakes nobody.
	}
	t.state = api.State{Status: api.StatusRunning}
}

// nudge queues the reminder to speak, if the turn is due one.
func (t *turn) nudge() bool {
	if !t.settings.Nudge || t.Spoke || t.Nudged || t.Steps == 0 || t.StepsLeft == 0 {
		return false
	}
	t.Nudged = true
	t.enqueue(t.key(fmt.Sprint("reminder/", t.Steps)), agent.Letter{Source: store.SourceReminder})
	t.collectWakes()
	return true
}

// collectWakes puts every wake so far in the inbox. It returns with the signal channel empty.
func (t *turn) collectWakes() {
	for t.receiveWakes(); len(t.queue) > 0; t.receiveWakes() {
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
		if wake.Turn != nil {
			t.configure(*wake.Turn)
			t.queuePrompt(key, *wake.Turn)
		} else {
			t.enqueue(key, agent.Letter{Source: store.SourceSignal, Text: wake.Text, Blob: wake.TextBlob})
		}
		t.interrupted = t.interrupted || wake.Interrupt
		raw = converter.RawValue{}
	}
}

func (t *turn) queuePrompt(key string, in api.TurnInput) {
	if in.Prompt != "" || in.PromptBlob != "" || in.FilesBlob != "" {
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
