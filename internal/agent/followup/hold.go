package followup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/agent/approval"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/store"
)

// The outcomes of a hold that was not approved.
const (
	statusRejected = "rejected"
	statusExpired  = "expired"
)

// Hold is where a hold stands. Its texts are previews.
type Hold struct {
	Session   string    `json:"session"`
	What      string    `json:"what"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	Decided   bool      `json:"decided,omitempty"`
	// Refusal says why the last verdict did not count.
	Refusal string `json:"refusal,omitempty"`
}

func holdOf(f store.FollowUp) Hold {
	return Hold{Session: f.Session, What: job.Clip(heldText(f), job.PreviewBytes), ExpiresAt: f.ExpiresAt, Decided: f.Verdict != nil}
}

// heldText is what a person is asked to approve.
func heldText(f store.FollowUp) string {
	if f.Call != nil {
		return f.Call.Written() + " " + string(f.Call.Arguments)
	}
	return f.Text
}

func (m *Manager) hold(ctx context.Context, id string) (store.FollowUp, error) {
	f, err := m.Store.FollowUp(ctx, id)
	if err == nil && !f.IsHold() {
		err = store.ErrNotFound
	}
	return f, removed(err)
}

// OpenHold returns where a hold stands.
func (m *Manager) OpenHold(ctx context.Context, id string) (Hold, error) {
	f, err := m.hold(ctx, id)
	return holdOf(f), err
}

// Decide records a verdict, unless the hold has one, or the verdict's edit could not be carried out.
func (m *Manager) Decide(ctx context.Context, id string, verdict store.Verdict) (Hold, error) {
	f, err := m.hold(ctx, id)
	if err != nil {
		return Hold{}, err
	}
	cancelled, err := m.aboutToBeCancelled(ctx, f.Session)
	switch {
	case err != nil:
		return Hold{}, removed(err)
	case cancelled:
		verdict = approval.CancelledAt(verdict.At)
	case !f.ExpiresAt.IsZero() && verdict.At.After(f.ExpiresAt): // After downtime, a late verdict can come ahead of the timer.
		verdict = store.Verdict{Expired: true, At: verdict.At}
	}
	refusal, err := m.checkEdit(ctx, f, verdict.Text)
	if err != nil {
		return Hold{}, err
	}
	f, err = m.update(ctx, id, func(f *store.FollowUp) bool {
		switch {
		case f.Verdict != nil:
			return false
		case refusal != "":
			f.Call.Refused, f.Call.Refusal = verdict.Token, refusal
		default:
			f.Verdict = &verdict
		}
		return true
	})
	crashpoint.Pass(crashpoint.Decided, f.Session)
	hold := holdOf(f)
	hold.Refusal = refusal
	return hold, err
}

// aboutToBeCancelled reports whether a session's holds are about to be closed. A turn that is cancelled through
// Temporal closes them only once a worker has stopped its cell.
func (m *Manager) aboutToBeCancelled(ctx context.Context, session string) (bool, error) {
	row, err := m.Store.Session(ctx, session)
	if err != nil {
		return false, err
	}
	lineage, err := m.Meter.Lineage(ctx, row)
	if err != nil {
		return false, err
	}
	for _, row := range lineage {
		if ending, err := m.isEnding(ctx, row.Name); ending || err != nil {
			return ending, err
		}
	}
	return false, nil
}

// isEnding reports whether a session's turn is being cancelled, or is a terminated child that [Manager.audit] has yet to find.
func (m *Manager) isEnding(ctx context.Context, session string) (bool, error) {
	if cancelling, err := m.Workflows.Cancelling(ctx, session); cancelling || err != nil {
		return cancelling, err
	}
	if parent, err := m.Parent(ctx, session); parent == "" {
		return false, err
	}
	outcome, err := m.Workflows.Ended(ctx, session)
	return outcome != nil, err
}

// checkEdit says what is wrong with new arguments for a held call, while the person can still correct them.
func (m *Manager) checkEdit(ctx context.Context, f store.FollowUp, edit string) (refusal string, _ error) {
	if f.Call == nil || edit == "" {
		return "", nil
	}
	var arguments map[string]json.RawMessage
	if json.Unmarshal([]byte(edit), &arguments) != nil || arguments == nil {
		return "the edit of a tool call must be a JSON object of its arguments", nil //nolint:nilerr // A refusal is for the person, and is no failure.
	}
	row, err := m.Store.Session(ctx, f.Session)
	if err != nil {
		return "", removed(err)
	}
	call, err := m.prepare(ctx, row, f, json.RawMessage(edit))
	if err != nil || call.Refusal == nil {
		return "", err
	}
	return job.Clip(call.Refusal.Error(), job.PreviewBytes), ctx.Err()
}

// Forwarding is a verdict that was sent to a session.
type Forwarding struct {
	Approve bool        `json:"approve"`
	Verdict api.Verdict `json:"verdict"`
}

// Forward passes a verdict on to the hold that it names, if that is the session's and still waits.
func (m *Manager) Forward(ctx context.Context, session string, in Forwarding) error {
	f, err := m.hold(ctx, in.Verdict.ID)
	switch {
	case errors.Is(err, ErrRemoved), err == nil && f.Session != session:
		return &job.InputError{Key: "id", Problem: "the session has no such hold: `dormouse held` lists them"}
	case err != nil || f.Verdict != nil:
		return err
	}
	return m.Workflows.Signal(ctx, f, in.Approve, in.Verdict)
}

// Fulfil acts on a hold's verdict: it delivers the speech or makes the call, at most once, and wakes the
// session. What it returns is a preview.
func (m *Manager) Fulfil(ctx context.Context, id string) (store.Outcome, error) {
	f, err := m.hold(ctx, id)
	if err != nil {
		return store.Outcome{}, err
	}
	outcome, err := m.act(ctx, f)
	if err != nil {
		return store.Outcome{}, removed(err)
	}
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	f, err = m.conclude(ctx, id, outcome)
	if err != nil {
		return store.Outcome{}, err
	}
	return store.Outcome{Status: f.Outcome.Status, Error: job.Clip(f.Outcome.Error, job.PreviewBytes), At: f.Outcome.At}, nil
}

// act carries out a hold's verdict, unless the hold has its outcome already.
func (m *Manager) act(ctx context.Context, f store.FollowUp) (store.Outcome, error) {
	switch {
	case f.Outcome != nil:
		return *f.Outcome, nil
	case f.Verdict.Expired:
		return store.Outcome{Status: statusExpired}, nil
	case !f.Verdict.Approved:
		return store.Outcome{Status: statusRejected}, nil
	}
	row, err := m.Store.Session(ctx, f.Session)
	if err != nil {
		return store.Outcome{}, err
	}
	if f.Call != nil {
		return m.makeApproved(ctx, row, f)
	}
	speech := store.Delivery{Event: delivery.EventSpeech, About: f.ID, Context: f.Context, Text: cmp.Or(f.Verdict.Text, f.Text), Files: f.Files, By: f.Verdict.By}
	return store.Outcome{Status: string(store.SpeechConfirmed)}, m.Announce(ctx, row, f.ID, speech)
}

func approvedArguments(f store.FollowUp) json.RawMessage {
	if f.Verdict.Text != "" {
		return json.RawMessage(f.Verdict.Text)
	}
	return f.Call.Arguments
}

// IsSpeech reports whether a follow-up's id is that of held speech.
func IsSpeech(id string) bool { return strings.HasPrefix(id, SpeechPrefix+"_") }
