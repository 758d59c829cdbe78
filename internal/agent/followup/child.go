package followup

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/approval"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

// Children returns those of a session's children that have yet to end.
func (m *Manager) Children(ctx context.Context, session string) ([]store.FollowUp, error) {
	return m.open(ctx, session, childKinds)
}

// Holds returns those of a session's holds that have yet to end.
func (m *Manager) Holds(ctx context.Context, session string) ([]store.FollowUp, error) {
	return m.open(ctx, session, holdKinds)
}

// open returns the follow-ups that have no outcome. It first makes sure that the outcomes of the others have reached
// the inbox, so that a caller which reads the inbox next misses none.
func (m *Manager) open(ctx context.Context, session string, kinds []store.FollowUpKind) (open []store.FollowUp, _ error) {
	followUps, err := m.Store.FollowUps(ctx, store.FollowUpFilter{Session: session, Kinds: kinds, Stages: unfinished})
	if err != nil {
		return nil, err
	}
	for _, f := range followUps {
		if f.Outcome == nil {
			open = append(open, f)
		} else if _, err := m.Store.Deliver(ctx, session, []store.InboxMessage{outcomeMessage(f)}); err != nil {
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
		// The workflow is cancelled first. Once the hold is done, nothing would end a workflow that a crash left waiting.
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

// Parent returns the session that has spawned this one and still waits for it, or "" if none does.
func (m *Manager) Parent(ctx context.Context, session string) (string, error) {
	f, err := m.Store.FollowUp(ctx, session)
	if errors.Is(err, store.ErrNotFound) || err == nil && (f.Kind != store.FollowUpAgent || f.Outcome != nil) {
		return "", nil
	}
	return f.Session, err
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
	box, grant, err := m.Tools(ctx, lineage[0].Agent)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !box.AllowsWithoutApproval(grant, name) {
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
		outcome.Output = nil
		outcome.Error = "its output is over 1 MiB, and is left out: `dormouse chain show` has it"
	}
	return m.Report(ctx, ended.ID, outcome)
}

// maxOutputBytes is the most of a chain's output that a cell is given.
const maxOutputBytes = 1 << 20

// chargeChain charges a chain's run to the session that started it, and to that session's ancestors. It returns the
// run and those sessions, or no sessions if none started it.
func (m *Manager) chargeChain(ctx context.Context, id string) (api.Chain, []store.Session, error) {
	lineage, err := m.chainLineage(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return api.Chain{}, nil, nil
	} else if err != nil {
		return api.Chain{}, nil, err
	}
	run, err := m.Store.Run(ctx, store.RunKey{ID: id})
	if err != nil && !errors.Is(err, store.ErrNotFound) { // A run that could not open has no record.
		return api.Chain{}, nil, err
	}
	return run.Chain, lineage, m.Meter.Charge(ctx, lineage, id, run.Chain.Usage)
}

// chainLineage fails with [store.ErrNotFound] if no session started the run, or if that session is gone.
func (m *Manager) chainLineage(ctx context.Context, id string) ([]store.Session, error) {
	if !strings.HasPrefix(id, ChainPrefix+"_") {
		return nil, store.ErrNotFound
	}
	child, err := m.Store.FollowUp(ctx, id)
	if err != nil {
		return nil, err
	}
	parent, err := m.Store.Session(ctx, child.Session)
	if err != nil {
		return nil, err
	}
	return m.Meter.Lineage(ctx, parent)
}
