// Package followup carries out what a session asks for that goes on outside its turn: a hold that waits
// for a person, a child, or a delivery to a webhook. A follow-up is filed, that is stored, in the commit of the
// cell that asked for it. A workflow of its own then works on it, and its outcome comes back as a wake. Every
// method may be called again after a crash. The package may not import Temporal.
package followup

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/budget"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/store"
)

// ErrRemoved means that a follow-up was removed with its session.
var ErrRemoved error = job.SupersededError("there is no such follow-up: its session may have been removed")

// errUnchanged ends an update that has nothing to write.
var errUnchanged = errors.New("unchanged")

// The ids of follow-ups start with these and an underscore. A child agent's starts with its parent's name instead.
const (
	SpeechPrefix = "say"
	CallPrefix   = "call"
	ChainPrefix  = "chain"
)

var (
	holdKinds     = []store.FollowUpKind{store.FollowUpSpeech, store.FollowUpCall}
	childKinds    = []store.FollowUpKind{store.FollowUpAgent, store.FollowUpChain}
	deliveryKinds = []store.FollowUpKind{store.FollowUpDelivery}
	unfinished    = []store.Stage{store.StageFiled, store.StageStarted}
)

// Workflows starts, signals and inspects the workflows of follow-ups and sessions. Each method is safe to repeat.
type Workflows interface {
	// Start makes sure that a hold's workflow, or a delivery's outbox, is running.
	Start(ctx context.Context, f store.FollowUp) error
	// Signal sends a verdict to a hold's workflow, which it starts if need be.
	Signal(ctx context.Context, hold store.FollowUp, approve bool, verdict api.Verdict) error
	// Wake tells the follow-up's session of its outcome, if a turn is open.
	Wake(ctx context.Context, f store.FollowUp) (open bool, _ error)
	// WakeOrStart is Wake, but starts a turn if none is open.
	WakeOrStart(ctx context.Context, f store.FollowUp, in api.TurnInput) error
	// Cancel cancels a workflow, if it is open.
	Cancel(ctx context.Context, id string) (open bool, _ error)
	// Cancelling reports whether a workflow has been cancelled, and has yet to end.
	Cancelling(ctx context.Context, id string) (bool, error)
	// Ended returns how a workflow ended, or nil if it is not known to have.
	Ended(ctx context.Context, id string) (*store.Outcome, error)
}

// Manager carries out the follow-ups of any number of sessions.
type Manager struct {
	Store     store.Store
	Workflows Workflows
	Meter     *budget.Meter
	// Queue is the task queue that new follow-ups are for.
	Queue    string
	Webhooks map[string]delivery.Webhook
	// HoldLink, if set, returns the address of a page on which a person can decide a hold.
	HoldLink func(ctx context.Context, id string) (string, error)
	// Tools returns a profile's toolbox, and what it may use of that. An error is worth a retry.
	Tools func(ctx context.Context, agent string) (*toolbox.Box, toolbox.Grant, error)
	// PrepareInstall prepares a session's call of runtime.install. An error is worth a retry.
	PrepareInstall func(ctx context.Context, row store.Session, arguments json.RawMessage) (*toolbox.Call, error)
	Now            func() time.Time
	Logger         *slog.Logger
}

// New returns a follow-up with the fields that all kinds share. The caller adds those of its kind, and files it.
func (m *Manager) New(kind store.FollowUpKind, id, session, execution string) store.FollowUp {
	return store.FollowUp{ID: id, Session: session, Kind: kind, Stage: store.StageFiled, Queue: m.Queue, ExecutionID: execution, CreatedAt: m.Now().UTC()}
}

// Dispatch starts the holds and deliveries among some follow-ups that have just been filed. It need not
// succeed, as [Manager.Watch] finds what it leaves. Only their parent's workflow can start children.
func (m *Manager) Dispatch(ctx context.Context, followUps []store.FollowUp) {
	for _, f := range followUps {
		if slices.Contains(childKinds, f.Kind) {
			continue
		}
		if err := m.start(ctx, f); err != nil {
			if ctx.Err() == nil {
				m.Logger.Warn("could not start a follow-up yet", "session", f.Session, "id", f.ID, "error", err)
			}
			return
		}
	}
}

func (m *Manager) start(ctx context.Context, f store.FollowUp) error {
	if err := m.Workflows.Start(ctx, f); err != nil {
		return err
	}
	return m.advance(ctx, f.ID, store.StageStarted)
}

// advance moves a follow-up to a stage, unless it is done.
func (m *Manager) advance(ctx context.Context, id string, stage store.Stage) error {
	_, err := m.update(ctx, id, func(f *store.FollowUp) bool {
		moves := f.Stage != stage && f.Stage != store.StageDone
		if moves {
			f.Stage = stage
		}
		return moves
	})
	return err
}

// update applies change, which reports whether it has altered anything, and returns the follow-up as it then stands.
func (m *Manager) update(ctx context.Context, id string, change func(*store.FollowUp) bool) (store.FollowUp, error) {
	var seen store.FollowUp
	f, err := m.Store.UpdateFollowUp(ctx, id, func(f *store.FollowUp) error {
		seen = *f
		if !change(f) {
			return errUnchanged
		}
		return nil
	})
	if errors.Is(err, errUnchanged) {
		return seen, nil
	}
	return f, removed(err)
}

// removed turns the store's "not found" into [ErrRemoved].
func removed(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return ErrRemoved
	}
	return err
}

// setOutcome gives a follow-up its outcome, unless it has one, and returns the follow-up as it then stands.
func (m *Manager) setOutcome(ctx context.Context, id string, outcome store.Outcome) (store.FollowUp, error) {
	outcome.At = m.Now().UTC()
	return m.update(ctx, id, func(f *store.FollowUp) bool {
		first := f.Outcome == nil
		if first {
			f.Outcome = &outcome
		}
		return first
	})
}

// conclude gives a hold or a child its outcome, unless it has one, and tells its session.
func (m *Manager) conclude(ctx context.Context, id string, outcome store.Outcome) (store.FollowUp, error) {
	f, err := m.setOutcome(ctx, id, outcome)
	if err != nil || f.Stage == store.StageDone {
		return f, err
	}
	crashpoint.Pass(crashpoint.Concluded, f.Session)
	if err := m.notify(ctx, f); err != nil {
		return f, removed(err)
	}
	return f, m.advance(ctx, id, store.StageDone)
}

// notify puts an outcome in the session's inbox, and wakes the session unless it has read it since.
func (m *Manager) notify(ctx context.Context, f store.FollowUp) error {
	if _, err := m.Store.Deliver(ctx, f.Session, []store.InboxMessage{outcomeMessage(f)}); err != nil {
		return err
	}
	unread, err := m.Store.Inbox(ctx, f.Session)
	if err != nil || !slices.ContainsFunc(unread, func(message store.InboxMessage) bool { return message.From == f.ID }) {
		return err
	}
	if f.Verdict != nil && f.Verdict.Cancelled { // The session's turn is ending, and a wake could make it go on.
		return nil
	}
	if open, err := m.Workflows.Wake(ctx, f); open || err != nil {
		return err
	}
	return m.startTurn(ctx, f)
}

// startTurn starts a turn for an outcome, in a session that has none open. A session that has failed or has spent its
// budget gets one only if a person has acted. One that was cancelled never does, nor does a child that stopped short.
func (m *Manager) startTurn(ctx context.Context, f store.FollowUp) error {
	row, err := m.Store.Session(ctx, f.Session)
	if err != nil {
		return err
	}
	var in api.TurnInput
	switch {
	case row.Status == api.StatusCancelled, row.Parent != "" && row.Status != api.StatusCompleted:
		return nil
	case f.Verdict != nil && !f.Verdict.Expired:
		if row.Settings.Given && row.Settings.Budget.Per == 0 {
			in.Budget = row.Settings.Budget
		}
	case row.Status == api.StatusCompleted && row.Parent == "":
		in.SameBudget = true // Otherwise an agent could lift its own limit, by finishing ahead of a child.
	default:
		return nil
	}
	return m.Workflows.WakeOrStart(ctx, f, in)
}
