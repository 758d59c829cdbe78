package workflows

import (
	"cmp"
	"fmt"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

// runHold waits for a person's verdict on one message or tool call, and then acts on it.
func runHold(ctx workflow.Context) (outcome store.Outcome, _ error) {
	disconnected, verdicts := disconnect(ctx), newVerdicts(ctx)
	var hold followup.Hold
	if err := runLocal(disconnected, &hold, followUpActivities.OpenHold); err != nil {
		return outcome, err
	}
	var expiry workflow.Future
	waiting, stopWaiting := workflow.WithCancel(disconnected)
	if !hold.ExpiresAt.IsZero() && !hold.Decided {
		expiry = newTimer(waiting, hold.ExpiresAt.Sub(workflow.Now(ctx)), "the hold expires")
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
		if err := runLocal(disconnected, &decided, followUpActivities.Decide, verdict); err != nil {
			return outcome, err
		}
		hold = decided
	}
	stopWaiting()
	err := workflow.ExecuteActivity(withActivity(disconnected, "act on the verdict", 0), followUpActivities.Fulfil).Get(disconnected, &outcome)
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
		return store.Verdict{Reason: v.ID, By: "signal"}, nil //nolint:nilerr // A rejection counts, even if it is malformed.
	case err != nil:
		return store.Verdict{}, err
	case v.ID != "" && v.ID != own:
		return store.Verdict{}, fmt.Errorf("id: got %.60q, and this hold is %s", v.ID, own)
	case !got.Approve:
		v.Text = ""
	}
	return store.Verdict{Approved: got.Approve, Text: v.Text, Reason: v.Reason, By: cmp.Or(v.By, "signal"), Token: v.Token}, nil
}

// describeHold is for the Web UI.
func describeHold(hold followup.Hold) string {
	text := "session " + hold.Session + " waits for approve or reject:\n\n" + hold.What
	if hold.Refusal != "" {
		text += "\n\nThe last verdict did not count: " + hold.Refusal
	}
	return verbatim(text)
}

// verdicts are the signals that decide a hold.
type verdicts struct{ approvals, rejections workflow.ReceiveChannel }

func newVerdicts(ctx workflow.Context) verdicts {
	return verdicts{workflow.GetSignalChannel(ctx, api.SignalApprove), workflow.GetSignalChannel(ctx, api.SignalReject)}
}

func (v verdicts) waiting() bool { return v.approvals.Len()+v.rejections.Len() > 0 }

// receive takes a verdict that is waiting. Of two that came together, it takes the rejection first.
func (v verdicts) receive() (got followup.Forwarding, _ error) {
	var raw converter.RawValue
	got.Approve = !v.rejections.ReceiveAsync(&raw)
	if got.Approve {
		v.approvals.ReceiveAsync(&raw)
	}
	if err := decode(raw, &got.Verdict); err != nil {
		return followup.Forwarding{Approve: got.Approve}, err
	}
	got.Verdict.ID = job.Clip(got.Verdict.ID, job.SmallPreviewBytes)
	return got, nil
}

// forwardVerdicts passes the verdicts that were sent to the session on to their holds.
func (t *turn) forwardVerdicts() {
	for t.verdicts.waiting() {
		got, err := t.verdicts.receive()
		if err == nil {
			err = runLocal(t.disconnected, nil, followUpActivities.Forward, got)
		}
		if err != nil {
			workflow.GetLogger(t.disconnected).Warn("a verdict did not count", "error", errorMessage(err))
		}
	}
}
