package workflows

import (
	"fmt"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/store"
)

// wakes follows a turn's prompts, wakes and reminders on their way to the session's inbox.
type wakes struct {
	signals  workflow.ReceiveChannel
	verdicts verdicts
	// received counts this run's wake signals. A wake with no id is known by that number.
	received int
	// queue has the messages that are not in the inbox yet.
	queue []inbox.Message
	// interrupts has the keys of the queued messages that are to interrupt, if they are new to the inbox.
	interrupts []string
	// shown is the Seq of the newest message that the step under way reads, or 0.
	shown int64
	// unread is the Seq of the inbox's newest message, or 0 if the model has been shown them all.
	unread int64
	// interrupted means that an unread wake asked to end the step under way.
	interrupted bool
}

func (w *wakes) woken() bool { return w.unread > 0 }

func (w *wakes) signalled() bool { return w.signals.Len() > 0 || w.verdicts.waiting() }

// readWakes stores the wakes so far. One that interrupts, or that comes when the model is done,
// renews the steps, as if it had come a moment later and started a turn of its own.
func (t *turn) readWakes() {
	t.collectWakes()
	if t.interrupted || t.woken() && !t.ResultPending {
		t.renewSteps()
	}
}

// collectWakes puts every wake so far in the inbox, and passes verdicts on to their holds. It returns
// with the signal channels empty.
func (t *turn) collectWakes() {
	t.receiveWakes()
	for t.queued() || t.verdicts.waiting() {
		t.forwardVerdicts()
		if t.queued() {
			t.storeQueue()
		}
		t.receiveWakes()
	}
}

// queued reports whether something has come that the store does not have yet.
func (t *turn) queued() bool { return len(t.queue) > 0 || t.input.Packages != "" }

// receiveWakes empties the signal channel into the queue, without blocking.
func (t *turn) receiveWakes() {
	for {
		var raw converter.RawValue
		if !t.signals.ReceiveAsync(&raw) {
			return
		}
		t.receive(inbox.ParseWake(inbox.JSON(raw.Payload())))
	}
}

func (t *turn) receive(wake api.Wake) {
	t.received++
	if wake.Turn != nil {
		t.configure(*wake.Turn)
	}
	if followup.IsSpeech(wake.FollowUp) {
		t.Spoke = true // A reminder would have the model repeat the speech that was held.
	}
	message, ok := t.origin().Wake(t.received, wake)
	if ok {
		message.Late = true // A client may have stored a message of its own since this one was sent.
		t.enqueue(message)
	}
	switch {
	case !wake.Interrupt:
	case ok && wake.ID != "" && workflow.GetVersion(t.disconnected, "interrupt-once", workflow.DefaultVersion, 1) == 1:
		t.interrupts = append(t.interrupts, message.Key)
	default:
		t.interrupted = true
	}
}

func (t *turn) enqueue(message inbox.Message) {
	if message.Source == store.SourcePrompt {
		t.Prompted = true
		t.Prose = ""
	}
	message.At = workflow.Now(t.disconnected)
	t.queue = append(t.queue, message)
}

func (t *turn) storeQueue() {
	in := agent.DeliverInput{Messages: t.queue, Interrupts: t.interrupts, Packages: t.input.Packages}
	t.queue, t.interrupts = nil, nil
	t.input.Packages = ""
	t.session.Packages = t.session.Packages || in.Packages != ""
	var stored agent.DeliverResult
	if err := runLocal(t.disconnected, &stored, agentActivities.Deliver, in); err != nil {
		// The activity is retried for a year. Failing the workflow task, not the workflow, keeps the wakes.
		panic(fmt.Errorf("deliver wakes: %w", err))
	}
	t.unread = stored.Unread
	if stored.Interrupt > t.shown {
		t.interrupted = true
	}
	if !stored.Owned { // A reset run that replayed its way into an old wait finds that out here.
		t.opened = false
	}
}

func (t *turn) origin() inbox.Origin {
	return inbox.Origin(workflow.GetInfo(t.disconnected).OriginalRunID)
}

// reminderDue reports whether an idle turn gets one more step, to finish or to speak.
func (t *turn) reminderDue() bool {
	return !t.Finished && t.Steps > 0 && t.StepsLeft != 0 && (t.owesOutput() || t.owesSpeech())
}

func (t *turn) owesOutput() bool { return t.session.Typed && !t.ToldToFinish }

func (t *turn) owesSpeech() bool {
	switch {
	case t.Spoke || t.ToldToSpeak:
		return false
	case t.input.Nudge || t.session.Defaults.Nudge:
		return true
	case t.input.NoNudge:
		return false
	default:
		return t.session.Nudge == agent.NudgeAlways || t.session.Nudge == agent.NudgePrompted && t.Prompted && t.Prose != ""
	}
}

// remind stores the reminder that is due.
func (t *turn) remind() {
	message := inbox.Message{Key: t.origin().Key(fmt.Sprint("reminder/", t.Steps)), Source: store.SourceReminder}
	if t.owesOutput() {
		message.Text = agent.FinishReminder
		t.ToldToFinish = true
	} else {
		message.Text = agent.SpeakReminder(t.Prose)
		t.ToldToSpeak = true
	}
	t.enqueue(message)
	t.collectWakes()
}

// Interceptor lets a workflow see every payload of a wake. A signal channel gives only the first,
// so the interceptor joins several into one JSON array.
func Interceptor() interceptor.WorkerInterceptor { return &wakeJoiner{} }

type wakeJoiner struct {
	interceptor.WorkerInterceptorBase
}

func (*wakeJoiner) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	return &inboundWakeJoiner{interceptor.WorkflowInboundInterceptorBase{Next: next}}
}

type inboundWakeJoiner struct {
	interceptor.WorkflowInboundInterceptorBase
}

func (j *inboundWakeJoiner) HandleSignal(ctx workflow.Context, in *interceptor.HandleSignalInput) error {
	if payloads := in.Arg.GetPayloads(); in.SignalName == api.SignalWake && len(payloads) > 1 {
		in.Arg = &common.Payloads{Payloads: []*common.Payload{{
			Metadata: map[string][]byte{converter.MetadataEncoding: []byte(converter.MetadataEncodingJSON)},
			Data:     inbox.JSON(payloads...),
		}}}
	}
	return j.Next.HandleSignal(ctx, in)
}
