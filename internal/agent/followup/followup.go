// Package followup sees to what a session has asked for that goes on outside its turn: a hold that waits
// for a person, a child, or a delivery to a webhook. A follow-up commits with the cell that asked for it,
// a workflow of its own carries it out, and its outcome comes back as a wake. Every method may be
// called again after a crash. The package knows nothing of Temporal.
package followup

import (
	"context"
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

// ErrRemoved means that a follow-up went with its session.
var ErrRemoved error = job.SupersededError("there is no such follow-up: its session may have been removed")

// errUnchanged ends an update that has nothing to write.
var errUnchanged = errors.New("unchanged")

// Workflows starts and reaches workflows. Each method is safe to repeat.
type Workflows interface {
	// Start sees to it that a hold's workflow, or a delivery's outbox, is running.
	Start(ctx context.Context, e store.FollowUp) error
	// Signal sends a verdict to a hold's workflow, which it starts if need be.
	Signal(ctx context.Context, hold store.FollowUp, approve bool, verdict api.Verdict) error
	// Wake tells the follow-up's session of its outcome, if a turn is open.
	Wake(ctx context.Context, e store.FollowUp) (open bool, _ error)
	// WakeOrStart is Wake, but starts a turn if none is open.
	WakeOrStart(ctx context.Context, e store.FollowUp, in api.TurnInput) error
	// Cancel cancels a workflow, if it is open.
	Cancel(ctx context.Context, id string) (open bool, _ error)
	// Cancelling reports whether a workflow has been cancelled, and has yet to end.
	Cancelling(ctx context.Context, id string) (bool, error)
	// Ended returns how a workflow ended, or nil if it is not known to have.
	Ended(ctx context.Context, id string) (*store.Outcome, error)
}

// Manager sees to the follow-ups of any number of sessions.
type Manager struct {
	Store     store.Store
	Workflows Workflows
	Meter     *budget.Meter
	// Queue is the task queue that new follow-ups are for.
	Queue    string
	Webhooks map[string]delivery.Webhook
	Toolbox  *toolbox.Box
	// Grant returns the tools of a profile.
	Grant  func(agent string) toolbox.Grant
	Now    func() time.Time
	Logger *slog.Logger
}

// New returns a follow-up that is ready to be filed, but for what its kind needs.
func (m *Manager) New(kind store.FollowUpKind, id, session, execution string) store.FollowUp {
	return store.FollowUp{ID: id, Session: session, Kind: kind, Stage: store.StageFiled, Queue: m.Queue, ExecutionID: execution, CreatedAt: m.Now().UTC()}
}

// Dispatch starts the holds and deliveries among some follow-ups that have just been filed. It need not
// succeed, as [Manager.Sweep] finds what it leaves. Only their parent's workflow can start children.
func (m *Manager) Dispatch(ctx context.Context, followUps []store.FollowUp) {
	for _, e := range followUps {
		if isChild(e) {
			continue
		}
		if err := m.start(ctx, e); err != nil {
			if ctx.Err() == nil {
				m.Logger.Warn("could not start a follow-up yet", "session", e.Session, "id", e.ID, "error", err)
			}
			return
		}
	}
}

func (m *Manager) start(ctx context.Context, e store.FollowUp) error {
	if err := m.Workflows.Start(ctx, e); err != nil {
		return err
	}
	return m.advance(ctx, e.ID, store.StageStarted)
}

// advance never moves a follow-up back.
func (m *Manager) advance(ctx context.Context, id string, stage store.Stage) error {
	_, err := m.update(ctx, id, func(e *store.FollowUp) bool {
		moves := e.Stage != stage && e.Stage != store.StageDone
		if moves {
			e.Stage = stage
		}
		return moves
	})
	return err
}

// update returns the follow-up as it stands, whether or not change says that it altered it.
func (m *Manager) update(ctx context.Context, id string, change func(*store.FollowUp) bool) (store.FollowUp, error) {
	var seen store.FollowUp
	e, err := m.Store.UpdateFollowUp(ctx, id, func(e *store.FollowUp) error {
		if seen = *e; !change(e) {
			return errUnchanged
		}
		return nil
	})
	if errors.Is(err, errUnchanged) {
		return seen, nil
	}
	return e, removed(err)
}

func removed(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return ErrRemoved
	}
	return err
}

// conclude gives a hold or a child its outcome, unless it has one, and tells its session.
func (m *Manager) conclude(ctx context.Context, id string, outcome store.Outcome) (store.FollowUp, error) {
	outcome.At = m.Now().UTC()
	e, err := m.update(ctx, id, func(e *store.FollowUp) bool {
		first := e.Outcome == nil
		if first {
			e.Outcome = &outcome
		}
		return first
	})
	if err != nil || e.Stage == store.StageDone {
		return e, err
	}
	crashpoint.Pass(crashpoint.Concluded, e.Session)
	if err := m.tell(ctx, e); err != nil {
		return e, removed(err)
	}
	return e, m.advance(ctx, id, store.StageDone)
}

// tell puts an outcome in the session's inbox, and wakes the session unless it has read it since.
func (m *Manager) tell(ctx context.Context, e store.FollowUp) error {
	if _, err := m.Store.Deliver(ctx, e.Session, []store.InboxMessage{message(e)}); err != nil {
		return err
	}
	unread, err := m.Store.Inbox(ctx, e.Session)
	if err != nil || !slices.ContainsFunc(unread, func(l store.InboxMessage) bool { return l.From == e.ID }) {
		return err
	}
	if e.Verdict != nil && e.Verdict.Cancelled { // Its turn is ending, and a wake could keep that from it.
		return nil
	}
	if open, err := m.Workflows.Wake(ctx, e); open || err != nil {
		return err
	}
	// A turn that has failed or has spent its budget stays so, unless a person acts. One that was cancelled
	// stays so regardless, as does a child that stopped short.
	row, err := m.Store.Session(ctx, e.Session)
	if err != nil {
		return err
	}
	var in api.TurnInput
	switch {
	case row.Status == api.StatusCancelled, row.Parent != "" && row.Status != api.StatusCompleted:
		return nil
	case e.Verdict != nil && !e.Verdict.Expired:
		if row.Settings.Given && row.Settings.Budget.Per == 0 {
			in.Budget = row.Settings.Budget
		}
	case row.Status == api.StatusCompleted && row.Parent == "":
		in.SameBudget = true // Or an agent could lift its own limit, by finishing ahead of a child.
	default:
		return nil
	}
	return m.Workflows.WakeOrStart(ctx, e, in)
}
