package errand

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/attachment"
	"github.com/dormouse/dormouse/internal/crashpoint"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/toolbox"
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

func holdOf(e store.Errand) Hold {
	return Hold{Session: e.Session, What: job.Clip(heldText(e), job.PreviewBytes), ExpiresAt: e.ExpiresAt, Decided: e.Verdict != nil}
}

// heldText is what a person is asked to approve.
func heldText(e store.Errand) string {
	if e.Call != nil {
		return "tools." + e.Call.Name + " " + string(e.Call.Arguments)
	}
	return e.Text
}

func (d *Desk) hold(ctx context.Context, id string) (store.Errand, error) {
	e, err := d.Store.Errand(ctx, id)
	if err == nil && !e.IsHold() {
		err = store.ErrNotFound
	}
	return e, removed(err)
}

// OpenHold returns where a hold stands.
func (d *Desk) OpenHold(ctx context.Context, id string) (Hold, error) {
	e, err := d.hold(ctx, id)
	return holdOf(e), err
}

// Decide records a verdict, unless the hold has one, or the verdict's edit could not be carried out.
func (d *Desk) Decide(ctx context.Context, id string, verdict store.Verdict) (Hold, error) {
	e, err := d.hold(ctx, id)
	if err != nil {
		return Hold{}, err
	}
	if !e.ExpiresAt.IsZero() && verdict.At.After(e.ExpiresAt) { // It came with the overdue timer, after downtime.
		verdict = store.Verdict{Expired: true, At: verdict.At}
	}
	refusal, err := d.checkEdit(ctx, e, verdict.Text)
	if err != nil {
		return Hold{}, err
	}
	e, err = d.update(ctx, id, func(e *store.Errand) bool {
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

// checkEdit says what is wrong with new arguments for a held call, while the person can still mend them.
func (d *Desk) checkEdit(ctx context.Context, e store.Errand, edit string) (refusal string, _ error) {
	if e.Call == nil || edit == "" {
		return "", nil
	}
	var arguments map[string]json.RawMessage
	if json.Unmarshal([]byte(edit), &arguments) != nil || arguments == nil {
		return "the edit of a tool call must be a JSON object of its arguments", nil //nolint:nilerr // It is the person's to hear.
	}
	row, err := d.Store.Session(ctx, e.Session)
	if err != nil {
		return "", removed(err)
	}
	if _, err := d.Toolbox.Prepare(ctx, row.Name, d.Grant(row.Agent), e.Call.Name, nil, json.RawMessage(edit)); err != nil {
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
func (d *Desk) Forward(ctx context.Context, session string, f Forwarding) error {
	e, err := d.hold(ctx, f.Verdict.ID)
	switch {
	case errors.Is(err, ErrRemoved), err == nil && e.Session != session:
		return &job.InputError{Key: "id", Problem: "the session has no such hold: `dormouse held` lists them"}
	case err != nil || e.Verdict != nil:
		return err
	}
	return d.Engine.Signal(ctx, e, f.Approve, f.Verdict)
}

// Fulfil acts on a hold's verdict: it delivers the speech or makes the call, at most once, and wakes the
// session. What it returns is a preview.
func (d *Desk) Fulfil(ctx context.Context, id string) (store.Outcome, error) {
	e, err := d.hold(ctx, id)
	if err != nil {
		return store.Outcome{}, err
	}
	outcome, err := d.act(ctx, e)
	if err != nil {
		return store.Outcome{}, removed(err)
	}
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	if e, err = d.conclude(ctx, id, outcome); err != nil {
		return store.Outcome{}, err
	}
	return store.Outcome{Status: e.Outcome.Status, Error: job.Clip(e.Outcome.Error, job.PreviewBytes), At: e.Outcome.At}, nil
}

func (d *Desk) act(ctx context.Context, e store.Errand) (store.Outcome, error) {
	switch {
	case e.Outcome != nil:
		return *e.Outcome, nil
	case e.Verdict.Expired:
		return store.Outcome{Status: statusExpired}, nil
	case !e.Verdict.Approved:
		return store.Outcome{Status: statusRejected}, nil
	}
	row, err := d.Store.Session(ctx, e.Session)
	if err != nil {
		return store.Outcome{}, err
	}
	if e.Call != nil {
		return d.call(ctx, row, e)
	}
	speech := store.Delivery{Event: delivery.EventSpeech, About: e.ID, Text: cmp.Or(e.Verdict.Text, e.Text), Files: e.Files, By: e.Verdict.By}
	return store.Outcome{Status: string(store.SpeechConfirmed)}, d.Announce(ctx, row, e.ID, speech)
}

// call returns an error only if the tool has not run, or may run again.
func (d *Desk) call(ctx context.Context, row store.Session, e store.Errand) (store.Outcome, error) {
	call, failure := d.Toolbox.Prepare(ctx, row.Name, d.Grant(row.Agent), e.Call.Name, nil, approvedArguments(e))
	if ctx.Err() != nil {
		return store.Outcome{}, ctx.Err()
	}
	if failure != nil || !call.Repeatable { // Even a failure must not speak for an attempt that got further.
		token := rand.Text()
		marked, err := d.update(ctx, e.ID, func(e *store.Errand) bool {
			first := e.Call.StartedBy == ""
			if first {
				e.Call.StartedBy = token
			}
			return first
		})
		if err != nil || marked.Call.StartedBy != token {
			return store.Outcome{Status: string(store.CallUnknown), Error: job.CallerStopped}, err
		}
	}
	var value json.RawMessage
	var collected attachment.Collector
	if failure == nil {
		crashpoint.Pass(crashpoint.ApprovedMarked, row.Name)
		value, failure = Traced(call)(collected.Watch(ctx))
		crashpoint.Pass(crashpoint.ApprovedEnded, row.Name)
		if failure != nil && call.Repeatable && ctx.Err() != nil {
			return store.Outcome{}, ctx.Err()
		}
	}
	outcome := Called(value, failure)
	if err := d.keepPictures(ctx, row.Name, collected, &outcome); err != nil { // The call has run, and its outcome counts for more.
		d.Logger.Warn("could not store the pictures of a tool's result", "session", row.Name, "error", err)
	}
	return outcome, nil
}

// keepPictures stores those of a tool's result, for the model to see and for the workspace.
func (d *Desk) keepPictures(ctx context.Context, session string, collected attachment.Collector, outcome *store.Outcome) (err error) {
	for i, data := range collected.Originals {
		file := store.File{Path: collected.Prepared[i].Name, Mode: 0o644, Size: int64(len(data)), ModTime: d.Now().UTC()}
		if file, err = store.PutFile(ctx, d.Store, session, file, bytes.NewReader(data)); err != nil {
			return err
		}
		outcome.Files = append(outcome.Files, file)
	}
	outcome.Attachments, err = attachment.Put(ctx, d.Store, session, collected.Prepared...)
	return err
}

// Called is the outcome of a tool call that returned these.
func Called(value json.RawMessage, err error) store.Outcome {
	switch {
	case err == nil:
		return store.Outcome{Status: string(store.CallCompleted), Output: value}
	case errors.Is(err, toolbox.ErrUnknown):
		return store.Outcome{Status: string(store.CallUnknown), Error: job.Clip(err.Error(), job.PreviewBytes)}
	}
	return store.Outcome{Status: string(store.CallError), Error: job.Clip(err.Error(), job.PreviewBytes)}
}

func approvedArguments(e store.Errand) json.RawMessage {
	if e.Verdict.Text != "" {
		return json.RawMessage(e.Verdict.Text)
	}
	return e.Call.Arguments
}

// IsSpeech reports whether an errand's id is that of held speech.
func IsSpeech(id string) bool { return strings.HasPrefix(id, SpeechPrefix+"_") }

// The ids of errands start with these and an underscore. A child agent's starts with its parent's name.
const (
	SpeechPrefix = "say"
	CallPrefix   = "call"
	ChainPrefix  = "chain"
)
