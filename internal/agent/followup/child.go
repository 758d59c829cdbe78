package followup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/approval"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

var childKinds = []store.FollowUpKind{store.FollowUpAgent, store.FollowUpChain}

func isChild(e store.FollowUp) bool { return slices.Contains(childKinds, e.Kind) }

// Children returns those of a session's children that have yet to end.
func (m *Manager) Children(ctx context.Context, session string) ([]store.FollowUp, error) {
	return m.open(ctx, session, childKinds)
}

// Holds returns those of a session's holds that have yet to end.
func (m *Manager) Holds(ctx context.Context, session string) ([]store.FollowUp, error) {
	return m.open(ctx, session, []store.FollowUpKind{store.FollowUpSpeech, store.FollowUpCall})
}

// open returns the follow-ups that have no outcome. Each of the others has its own in the inbox or the
// transcript when it returns.
func (m *Manager) open(ctx context.Context, session string, kinds []store.FollowUpKind) (open []store.FollowUp, _ error) {
	followUps, err := m.Store.FollowUps(ctx, store.FollowUpFilter{Session: session, Kinds: kinds, Stages: unfinished})
	if err != nil {
		return nil, err
	}
	for _, e := range followUps {
		if e.Outcome == nil {
			open = append(open, e)
		} else if _, err := m.Store.Deliver(ctx, session, []store.InboxMessage{message(e)}); err != nil {
			return nil, err
		}
	}
	return open, nil
}

// Started records that a child's workflow has started.
func (m *Manager) Started(ctx context.Context, id string) error {
	return m.advance(ctx, id, store.StageStarted)
}

// Cancel rejects the holds of a session and of its descendants, and cancels its open children, which
// cancel theirs.
func (m *Manager) Cancel(ctx context.Context, session string) error {
	holds, err := approval.CancelHolds(ctx, m.Store, session, m.Now())
	if err != nil {
		return err
	}
	for _, hold := range holds {
		// The workflow hears first: once the hold is done, nothing would end one that a crash had left waiting.
		if _, err := m.Workflows.Cancel(ctx, hold.ID); err != nil {
			return err
		}
		if _, err := m.conclude(ctx, hold.ID, store.Outcome{Status: statusRejected}); err != nil && !errors.Is(err, ErrRemoved) {
			return err
		}
	}
	children, err := m.Children(ctx, session)
	if err != nil {
		return err
	}
	for _, child := range children {
		open, err := m.Workflows.Cancel(ctx, child.ID)
		if err == nil && !open {
			err = m.Report(ctx, child.ID, store.Outcome{Status: string(api.StatusCancelled)})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Parent returns the session that spawned one of this name, if any did.
func (m *Manager) Parent(ctx context.Context, session string) (string, error) {
	e, err := m.Store.FollowUp(ctx, session)
	if errors.Is(err, store.ErrNotFound) || err == nil && (e.Kind != store.FollowUpAgent || e.Outcome != nil) {
		return "", nil
	}
	return e.Session, err
}

// Report tells a child's parent how it ended, if the parent is still there to hear.
func (m *Manager) Report(ctx context.Context, id string, outcome store.Outcome) error {
	if _, err := m.conclude(ctx, id, outcome); !errors.Is(err, ErrRemoved) {
		return err
	}
	return nil
}

// PermitChain says whether a chain's run may ask a model, as [budget.Meter.Permit] does. Only a run
// that a session started is ever refused.
func (m *Manager) PermitChain(ctx context.Context, id, model string) (bounded bool, _ error) {
	_, lineage, err := m.chargeChain(ctx, id)
	if err != nil {
		return false, err
	}
	return m.Meter.Permit(ctx, lineage, model)
}

// PermitTools refuses a run the MCP tools that the session which started it could not call itself, or
// not without approval. A chain cannot wait for a person.
func (m *Manager) PermitTools(ctx context.Context, id string, names []string) error {
	_, lineage, err := m.chargeChain(ctx, id)
	if err != nil || len(lineage) == 0 {
		return err
	}
	for _, name := range names {
		if !m.Toolbox.AllowsWithoutApproval(m.Grant(lineage[0].Agent), name) {
			return &job.InputError{Key: "mcp_tools", Problem: fmt.Sprintf(
				"a chain that an agent starts has only that agent's rights: put %s in its tools, with no approval on that server", name)}
		}
	}
	return nil
}

// ChainEnded reports a run to the session that started it, if one did.
func (m *Manager) ChainEnded(ctx context.Context, ended api.Chain) error {
	run, lineage, err := m.chargeChain(ctx, ended.ID)
	if err != nil || len(lineage) == 0 {
		return err
	}
	outcome := store.Outcome{Status: string(ended.Status), Error: ended.Error, Output: run.Output, Usage: run.Usage}
	if len(outcome.Output) > maxOutputBytes {
		outcome.Output, outcome.Error = nil, "its output is over 1 MiB, and is left out: `dormouse chain show` has it"
	}
	return m.Report(ctx, ended.ID, outcome)
}

// maxOutputBytes is the most of a chain's output that a cell is given.
const maxOutputBytes = 1 << 20

// chargeChain returns a run with the lineage of the session that started it, or with none.
func (m *Manager) chargeChain(ctx context.Context, id string) (run api.Chain, lineage []store.Session, _ error) {
	if !strings.HasPrefix(id, ChainPrefix+"_") {
		return run, nil, nil
	}
	e, err := m.Store.FollowUp(ctx, id)
	var parent store.Session
	if err == nil {
		parent, err = m.Store.Session(ctx, e.Session)
	}
	if errors.Is(err, store.ErrNotFound) {
		return run, nil, nil
	}
	if err == nil {
		lineage, err = m.Meter.Lineage(ctx, parent)
	}
	if err != nil {
		return run, nil, err
	}
	stored, err := m.Store.Run(ctx, store.RunKey{ID: id})
	if err != nil && !errors.Is(err, store.ErrNotFound) { // One that could not open has no record.
		return run, nil, err
	}
	return stored.Chain, lineage, m.Meter.Charge(ctx, lineage, id, stored.Chain.Usage)
}
