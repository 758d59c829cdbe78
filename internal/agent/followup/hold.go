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

func holdOf(e store.FollowUp) Hold {
	return Hold{Session: e.Session, What: job.Clip(heldText(e), job.PreviewBytes), ExpiresAt: e.ExpiresAt, Decided: e.Verdict != nil}
}

// heldText is what a person is asked to approve.
func heldText(e store.FollowUp) string {
	if e.Call != nil {
		return "tools." + e.Call.Name + " " + string(e.Call.Arguments)
	}
	return e.Text
}

func (m *Manager) hold(ctx context.Context, id string) (store.FollowUp, error) {
	e, err := m.Store.FollowUp(ctx, id)
	if err == nil && !e.IsHold() {
		err = store.ErrNotFound
	}
	return e, removed(err)
}

// OpenHold returns where a hold stands.
func (m *Manager) OpenHold(ctx context.Context, id string) (Hold, error) {
	e, err := m.hold(ctx, id)
	return holdOf(e), err
}

// Decide records a verdict, unless the hold has one, or the verdict's edit could not be carried out.
func (m *Manager) Decide(ctx context.Context, id string, verdict store.Verdict) (Hold, error) {
	e, err := m.hold(ctx, id)
	if err != nil {
		return Hold{}, err
	}
	switch cancelled, err := m.cancelled(ctx, e.Session); {
	case err != nil:
		return Hold{}, removed(err)
	case cancelled:
		verdict = approval.CancelledAt(verdict.At)
	case !e.ExpiresAt.IsZero() && verdict.At.After(e.ExpiresAt): // It came with the overdue timer, after downtime.
		verdict = store.Verdict{Expired: true, At: verdict.At}
	}
	refusal, err := m.checkEdit(ctx, e, verdict.Text)
	if err != nil {
		return Hold{}, err
	}
	e, err = m.update(ctx, id, func(e *store.FollowUp) bool {
		switch {
		case e.Verdict != nil:
			return false
		case refusal != "":
			e.Call.Refused, e.Call.Refusal = verdict.Token, refusal
		default:
			e.Verdict = &verdict
		}
		return true
	})
	crashpoint.Pass(crashpoint.Decided, e.Session)
	hold := holdOf(e)
	hold.Refusal = refusal
	return hold, err
}

// cancelled reports whether a session's holds are about to be closed. A turn that is cancelled through
// Temporal closes them only once a worker has stopped its cell.
func (m *Manager) cancelled(ctx context.Context, session string) (bool, error) {
	row, err := m.Store.Session(ctx, session)
	if err != nil {
		return false, err
	}
	lineage, err := m.Meter.Lineage(ctx, row)
	if err != nil {
		return false, err
	}
	for _, row := range lineage {
		if ending, err := m.ending(ctx, row.Name); ending || err != nil {
			return ending, err
		}
	}
	return false, nil
}

// ending reports whether a session's turn is being cancelled, or is a terminated child that [Manager.Audit] has yet to find.
func (m *Manager) ending(ctx context.Context, session string) (bool, error) {
	if cancelling, err := m.Workflows.Cancelling(ctx, session); cancelling || err != nil {
		return cancelling, err
	}
	if parent, err := m.Parent(ctx, session); parent == "" {
		return false, err
	}
	outcome, err := m.Workflows.Ended(ctx, session)
	return outcome != nil, err
}

// checkEdit says what is wrong with new arguments for a held call, while the person can still mend them.
func (m *Manager) checkEdit(ctx context.Context, e store.FollowUp, edit string) (refusal string, _ error) {
	if e.Call == nil || edit == "" {
		return "", nil
	}
	var arguments map[string]json.RawMessage
	if json.Unmarshal([]byte(edit), &arguments) != nil || arguments == nil {
		return "the edit of a tool call must be a JSON object of its arguments", nil //nolint:nilerr // It is the person's to hear.
	}
	row, err := m.Store.Session(ctx, e.Session)
	if err != nil {
		return "", removed(err)
	}
	if _, err := m.Toolbox.Prepare(ctx, row.Name, m.Grant(row.Agent), e.Call.Name, nil, json.RawMessage(edit)); err != nil {
		return job.Clip(err.Error(), job.PreviewBytes), ctx.Err()
	}
	return "", nil
}

// Forwarding is a verdict that was sent to a session.
type Forwarding struct {
	Approve bool        `json:"approve"`
	Verdict api.Verdict `json:"verdict"`
}

// Forward passes a verdict on to the hold that it names, if that is the session's and still waits.
func (m *Manager) Forward(ctx context.Context, session string, f Forwarding) error {
	e, err := m.hold(ctx, f.Verdict.ID)
	switch {
	case errors.Is(err, ErrRemoved), err == nil && e.Session != session:
		return &job.InputError{Key: "id", Problem: "the session has no such hold: `dormouse held` lists them"}
	case err != nil || e.Verdict != nil:
		return err
	}
	return m.Workflows.Signal(ctx, e, f.Approve, f.Verdict)
}

// Fulfil acts on a hold's verdict: it delivers the speech or makes the call, at most once, and wakes the
// session. What it returns is a preview.
func (m *Manager) Fulfil(ctx context.Context, id string) (store.Outcome, error) {
	e, err := m.hold(ctx, id)
	if err != nil {
		return store.Outcome{}, err
	}
	outcome, err := m.act(ctx, e)
	if err != nil {
		return store.Outcome{}, removed(err)
	}
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	if e, err = m.conclude(ctx, id, outcome); err != nil {
		return store.Outcome{}, err
	}
	return store.Outcome{Status: e.Outcome.Status, Error: job.Clip(e.Outcome.Error, job.PreviewBytes), At: e.Outcome.At}, nil
}

func (m *Manager) act(ctx context.Context, e store.FollowUp) (store.Outcome, error) {
	switch {
	case e.Outcome != nil:
		return *e.Outcome, nil
	case e.Verdict.Expired:
		return store.Outcome{Status: statusExpired}, nil
	case !e.Verdict.Approved:
		return store.Outcome{Status: statusRejected}, nil
	}
	row, err := m.Store.Session(ctx, e.Session)
	if err != nil {
		return store.Outcome{}, err
	}
	if e.Call != nil {
		return m.call(ctx, row, e)
	}
	speech := store.Delivery{Event: delivery.EventSpeech, About: e.ID, Text: cmp.Or(e.Verdict.Text, e.Text), Files: e.Files, By: e.Verdict.By}
	return store.Outcome{Status: string(store.SpeechConfirmed)}, m.Announce(ctx, row, e.ID, speech)
}

func approvedArguments(e store.FollowUp) json.RawMessage {
	if e.Verdict.Text != "" {
		return json.RawMessage(e.Verdict.Text)
	}
	return e.Call.Arguments
}

// IsSpeech reports whether a follow-up's id is that of held speech.
func IsSpeech(id string) bool { return strings.HasPrefix(id, SpeechPrefix+"_") }

// The ids of follow-ups start with these and an underscore. A child agent's starts with its parent's name.
const (
	SpeechPrefix = "say"
	CallPrefix   = "call"
	ChainPrefix  = "chain"
)
