package workflows

import (
	"cmp"
	"fmt"
	"strings"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/activities"
	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

// followUpActivities is nil, and serves only to name its methods.
var followUpActivities *activities.FollowUps

// runHold waits for a person's verdict on one message or tool call, and then acts on it.
func runHold(ctx workflow.Context) (outcome store.Outcome, _ error) {
	books, verdicts := bookkeeping(ctx), newVerdicts(ctx)
	var hold followup.Hold
	if err := workflow.ExecuteLocalActivity(books, followUpActivities.OpenHold).Get(books, &hold); err != nil {
		return outcome, err
	}
	var expiry workflow.Future
	waiting, stopWaiting := workflow.WithCancel(books)
	if !hold.ExpiresAt.IsZero() && !hold.Decided {
		expiry = workflow.NewTimerWithOptions(waiting, max(0, hold.ExpiresAt.Sub(workflow.Now(ctx))), workflow.TimerOptions{Summary: "the hold expires"})
	}
	for !hold.Decided {
		workflow.SetCurrentDetails(ctx, describeHold(hold))
		verdict, err := awaitVerdict(ctx, verdicts, expiry)
		if err != nil {
			hold.Refusal = err.Error()
			continue
		}
		verdict.At = workflow.Now(ctx).UTC()
		var decided followup.Hold
		if err := workflow.ExecuteLocalActivity(books, followUpActivities.Decide, verdict).Get(books, &decided); err != nil {
			return outcome, err
		}
		hold = decided
	}
	stopWaiting()
	err := workflow.ExecuteActivity(withActivity(books, "act on the verdict", attemptTimeout), followUpActivities.Fulfil).Get(books, &outcome)
	return outcome, err
}

// awaitVerdict errs on the side of no: a cancel rejects, and the expiry beats a signal that came with it.
func awaitVerdict(ctx workflow.Context, verdicts verdicts, expiry workflow.Future) (store.Verdict, error) {
	_ = workflow.Await(ctx, func() bool { return verdicts.waiting() || fired(expiry) }) // It fails only for a cancel.
	switch {
	case fired(expiry):
		return store.Verdict{Expired: true}, nil
	case ctx.Err() != nil:
		return store.Verdict{Reason: "the hold was cancelled", By: "Temporal"}, nil //nolint:nilerr // A cancel is a verdict.
	}
	got, err := verdicts.receive()
	v, own := got.Verdict, workflow.GetInfo(ctx).WorkflowExecution.ID
	switch {
	case !got.Approve && (err != nil || v.ID != "" && v.ID != own):
		return store.Verdict{Reason: v.ID, By: "signal"}, nil //nolint:nilerr // A no stands, however it is put.
	case err != nil:
		return store.Verdict{}, err
	case v.ID != "" && v.ID != own:
		return store.Verdict{}, fmt.Errorf("id: got %.60q, and this hold is %s", v.ID, own)
	case !got.Approve:
		v.Text = ""
	}
	return store.Verdict{Approved: got.Approve, Text: v.Text, Reason: v.Reason, By: cmp.Or(v.By, "signal"), Token: v.Token}, nil
}

// describeHold is for the Web UI. Its lines are indented, so that Markdown shows them as they are.
func describeHold(hold followup.Hold) string {
	text := "session " + hold.Session + " waits for approve or reject:\n\n" + hold.What
	if hold.Refusal != "" {
		text += "\n\nThe last verdict did not count: " + hold.Refusal
	}
	return "    " + strings.NewReplacer("\n", "\n    ", "\r", " ").Replace(text)
}

// verdicts are the signals that decide a hold.
type verdicts struct{ approvals, rejections workflow.ReceiveChannel }

func newVerdicts(ctx workflow.Context) verdicts {
	return verdicts{workflow.GetSignalChannel(ctx, api.SignalApprove), workflow.GetSignalChannel(ctx, api.SignalReject)}
}

func (v verdicts) waiting() bool { return v.approvals.Len()+v.rejections.Len() > 0 }

// receive takes one that is waiting. Of two that came together, it takes the rejection first.
func (v verdicts) receive() (got followup.Forwarding, _ error) {
	var raw converter.RawValue
	if got.Approve = !v.rejections.ReceiveAsync(&raw); got.Approve {
		v.approvals.ReceiveAsync(&raw)
	}
	if err := decode(raw, &got.Verdict); err != nil {
		return followup.Forwarding{Approve: got.Approve}, err
	}
	got.Verdict.ID = job.Clip(got.Verdict.ID, job.SmallPreviewBytes)
	return got, nil
}

// forwardVerdicts passes those that were sent to the session on to their holds.
func (t *turn) forwardVerdicts() {
	for t.verdicts.waiting() {
		got, err := t.verdicts.receive()
		if err == nil {
			err = workflow.ExecuteLocalActivity(t.books, followUpActivities.Forward, got).Get(t.books, nil)
		}
		if err != nil {
			workflow.GetLogger(t.books).Warn("a verdict did not count", "error", errorMessage(err))
		}
	}
}
