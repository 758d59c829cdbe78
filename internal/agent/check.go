package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/store"
)

// maxInterruptedChecks ends the tries at a condition that interrupts itself every time.
const maxInterruptedChecks = 5

const checkUnsaved = "A check of the wait's condition could not be saved, so any variable that it changed may have its earlier value again."

// CheckInput is what [Agent.Check] takes.
type CheckInput struct {
	// Execution is the cell that began the wait, and Number counts the run's checks.
	Execution string       `json:"execution_id"`
	Number    int          `json:"number"`
	Budget    api.Duration `json:"budget"`
}

// CheckResult is what [Agent.Check] returns.
type CheckResult struct {
	// WakeText tells the model what the condition did. It is empty if the wait goes on.
	WakeText string `json:"news,omitempty"`
}

// Check calls a wait's condition, with no model. Unlike a cell it has no ledger, and no event in the
// transcript. What it does to variables and files is saved, as if the cell that waits had done it.
func (a *Agent) Check(ctx context.Context, run Run, in CheckInput) (CheckResult, error) {
	s, err := a.load(ctx, run)
	switch {
	case err != nil:
		return CheckResult{}, err
	case s.sleep == nil || s.sleep.Execution != in.Execution:
		return CheckResult{}, ErrSuperseded
	case s.profileErr != nil:
		return CheckResult{}, s.profileErr
	}
	k, notes, err := s.findKernel(ctx)
	if cannotStart(ctx, err) {
		return CheckResult{"could not be checked: " + job.Clip(err.Error(), job.PreviewBytes)}, nil
	} else if err != nil {
		return CheckResult{}, err
	}
	id := checkID(k, fmt.Sprint(run.ID, "/", in.Number))
	if err := s.adopt(ctx, id, k, notes); err != nil {
		return CheckResult{}, err
	}
	behind, err := s.lacksLastCell(ctx, k)
	if err != nil {
		return CheckResult{}, err
	}
	if behind { // The kernel may have the condition of an earlier wait.
		return CheckResult{"could not be checked: it was lost with its Python process, before a snapshot had it. Give it again."}, nil
	}

	id, outcome, err := s.runCheck(ctx, k, id, time.Duration(in.Budget))
	if err != nil {
		return CheckResult{}, err
	}
	crashpoint.Pass(crashpoint.Checked, run.Session)

	s.last = sentCell{ID: id, Kernel: k.ID(), Seq: s.last.Seq}
	s.afterCheck = true
	snapshot, err := s.save(ctx, idle)
	if err == nil && snapshot.Variables.Execution != id { // A restore could not tell, as the check has no event.
		err = s.recordNotice(ctx, id, []string{checkUnsaved})
	}
	return CheckResult{wakeText(outcome, time.Duration(in.Budget))}, err
}

// checkID is a check's execution id. It names the kernel, so that a snapshot which follows a check tells which
// kernel it was taken from.
func checkID(k *kernel.Kernel, name string) string {
	return "check/" + k.ID() + "/" + name
}

// isCheckIn reports whether an execution id is that of a check in this kernel.
func isCheckIn(execution string, k *kernel.Kernel) bool {
	return strings.HasPrefix(execution, checkID(k, ""))
}

// adopt makes a kernel that was restored for a check the session's own. The notes of the restore are committed
// first, because a retry that finds the kernel adopted restores nothing, and so could not make them again.
func (s *session) adopt(ctx context.Context, id string, k *kernel.Kernel, notes []string) error {
	if k.ID() == s.row.Kernel {
		return nil
	}
	err := s.checkUnmoved(ctx) // A late attempt must not bring back a snapshot that a later one has replaced.
	if err == nil {
		err = s.recordNotice(ctx, id, notes)
	}
	if err == nil {
		_, err = s.Store.BeginExecution(ctx, s.fence(), store.Execution{ID: id, Kernel: k.ID()})
	}
	if err != nil {
		s.killUnused(ctx, s.run.Session, k)
		return fenced(err)
	}
	k.Label(s.kernelLabel(s.run.Session))
	_, err = s.commit(ctx, store.Commit{CloseExecution: id})
	return err
}

// recordNotice keeps notes for the result of the session's next cell, except those that wait for it already.
// It fails if anything else has happened to the session meanwhile.
func (s *session) recordNotice(ctx context.Context, id string, notes []string) error {
	notes = slices.DeleteFunc(notes, func(note string) bool { return slices.Contains(s.notices, note) })
	if len(notes) == 0 {
		return nil
	}
	before := s.row
	notice := store.Event{ID: job.DerivedID("not", id), At: s.Now(), Body: store.Notice{Notes: notes}}
	if _, err := s.commit(ctx, store.Commit{Events: []store.Event{notice}}); err != nil {
		return err
	}
	if s.head != before.Head+1 || s.row.Kernel != before.Kernel {
		return store.ErrConflict
	}
	return nil
}

// lacksLastCell reports whether a kernel was restored from a snapshot that is older than the last cell.
func (s *session) lacksLastCell(ctx context.Context, k *kernel.Kernel) (bool, error) {
	if k.ID() == s.last.Kernel {
		return false, nil
	}
	snapshot, err := s.snapshot(ctx)
	if errors.Is(err, store.ErrDamaged) {
		return true, nil
	}
	return snapshot.Variables.Seq < s.last.Seq, err
}

// runCheck returns the id and the outcome of the first try that no other attempt has used up or interrupted.
// Every attempt gives its tries the same ids, so that it takes over one that a suspended worker left waiting
// for an answer. Otherwise nothing could run in the kernel until that try's budget was spent.
func (s *session) runCheck(ctx context.Context, k *kernel.Kernel, name string, budget time.Duration) (string, kernel.Outcome, error) {
	handler := &callHandler{session: s, mode: inCheck}
	interruptions := 0
	for try := 1; ; try++ {
		id := fmt.Sprint(name, "/", try)
		outcome, err := k.Check(ctx, id, s.sleep.Execution, budget, handler.answer)
		switch {
		case errors.Is(err, kernel.ErrSpent):
			continue
		case errors.Is(err, kernel.ErrMovedOn):
			return "", outcome, ErrSuperseded
		case err != nil:
			return "", outcome, err
		}
		_ = k.Ack(ctx, id) // If this is lost, an idle kernel only stays a while longer.
		if outcome.Status != kernel.Interrupted && outcome.Status != kernel.NotStarted {
			return id, outcome, nil
		}
		interruptions++
		if interruptions == maxInterruptedChecks {
			return id, outcome, nil
		}
	}
}

// wakeText completes the sentence "Woken by the wait's condition, which". It is empty if the wait goes on.
func wakeText(outcome kernel.Outcome, budget time.Duration) string {
	switch {
	case outcome.Status == kernel.Completed && outcome.Met:
		return "returned: " + job.Clip(strings.TrimSpace(outcome.Output), job.PreviewBytes)
	case outcome.Status == kernel.Completed:
		return ""
	case outcome.Status == kernel.Unknown:
		return "ended its kernel: " + outcome.Why
	}
	return "failed, so the wait is over:\n" + job.Clip(observe(outcome, budget).body, job.PreviewBytes)
}
