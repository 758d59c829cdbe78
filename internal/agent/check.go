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
	// Execution is the cell that began the wait. It is empty in a wait for children or a verdict.
	Execution string `json:"execution_id"`
	// Number counts the run's checks.
	Number int          `json:"number"`
	Budget api.Duration `json:"budget"`
}

// CheckResult is what [Agent.Check] returns.
type CheckResult struct {
	// WakeText tells the model what the condition did. It is empty if that does not end the wait.
	WakeText string `json:"news,omitempty"`
	// JobsEndWait means that what has become of the session's jobs ends it, and HasJobs that some still run.
	JobsEndWait bool `json:"jobs_end_wait,omitempty"`
	HasJobs     bool `json:"has_jobs,omitempty"`
}

// Check looks at a sleeping session, with no model: it calls the wait's condition, and records the ends of jobs.
// Unlike a cell it has no ledger, and no result in the transcript. What it and the jobs have done to variables
// and files is saved, as if the cell that waits had done it.
func (a *Agent) Check(ctx context.Context, run Run, in CheckInput) (CheckResult, error) {
	s, err := a.load(ctx, run)
	switch {
	case err != nil:
		return CheckResult{}, err
	case !s.sleepsIn(in.Execution):
		return CheckResult{}, ErrSuperseded
	case s.profileErr != nil:
		return CheckResult{}, s.profileErr
	}
	if err := s.checkProgram(); err != nil && len(s.jobs.Running) == 0 { // The ends of jobs cannot wait.
		return CheckResult{}, err
	}
	text, err := s.check(ctx, in)
	return CheckResult{WakeText: text, JobsEndWait: s.jobs.endWait(s.sleep), HasJobs: len(s.jobs.Running) > 0}, err
}

// sleepsIn reports whether the session is still in the wait that [CheckInput.Execution] names.
func (s *session) sleepsIn(execution string) bool {
	if s.sleep == nil {
		return execution == "" && s.row.Status == api.StatusYielded
	}
	return s.sleep.Execution == execution
}

func (s *session) hasCondition() bool { return s.sleep != nil && s.sleep.Every > 0 }

// check returns the [CheckResult.WakeText].
func (s *session) check(ctx context.Context, in CheckInput) (string, error) {
	name := fmt.Sprint(s.run.ID, "/", in.Number)
	k, err := s.kernelOfJobs(ctx)
	var refusal string
	if err == nil && k == nil && s.hasCondition() && !slices.ContainsFunc(s.jobs.Ended, isLost) {
		k, refusal, err = s.kernelOfCondition(ctx, name)
	}
	if err != nil || k == nil {
		return refusal, err
	}
	id, outcome, err := s.runCheck(ctx, k, checkID(k, name), time.Duration(in.Budget))
	if err != nil {
		return "", err
	}
	crashpoint.Pass(crashpoint.Checked, s.run.Session)

	var text string
	if s.hasCondition() {
		text = wakeText(outcome, time.Duration(in.Budget))
	}
	then := sleeps
	if len(outcome.Jobs.Ended) > 0 && (text != "" || s.jobs.endWait(s.sleep)) {
		then = goesOn // The next cell may want the job's object, and no snapshot holds asyncio's or multiprocessing's.
	}
	s.last = sentCell{ID: id, Kernel: k.ID(), Seq: s.last.Seq}
	s.afterCheck = true
	snapshot, err := s.save(ctx, then)
	if err == nil && s.hasCondition() && snapshot.Variables.Execution != id { // A restore could not tell, as the check has no event.
		err = s.recordNotice(ctx, id, []string{checkUnsaved})
	}
	return text, err
}

// kernelOfCondition returns a kernel that has the wait's condition, or else the wake's text on why there is none.
func (s *session) kernelOfCondition(ctx context.Context, check string) (_ *kernel.Kernel, refusal string, _ error) {
	k, notes, err := s.findKernel(ctx)
	if cannotStart(ctx, err) {
		return nil, "could not be checked: " + job.Clip(err.Error(), job.PreviewBytes), nil
	} else if err != nil {
		return nil, "", err
	}
	if err := s.adopt(ctx, checkID(k, check), k, notes); err != nil {
		return nil, "", err
	}
	behind, err := s.lacksLastCell(ctx, k)
	if err != nil {
		return nil, "", err
	}
	if behind { // The kernel may have the condition of an earlier wait.
		return nil, "could not be checked: it was lost with its Python process, before a snapshot had it. Give it again.", nil
	}
	return k, "", nil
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
func (s *session) recordNotice(ctx context.Context, id string, notes []string) error {
	notes = slices.DeleteFunc(notes, func(note string) bool { return slices.Contains(s.notices, note) })
	if len(notes) == 0 {
		return nil
	}
	return s.record(ctx, store.Event{ID: job.DerivedID("not", id), At: s.Now(), Body: store.Notice{Notes: notes}})
}

// record commits an event of a check. It fails if anything else has happened to the session meanwhile.
func (s *session) record(ctx context.Context, event store.Event) error {
	before := s.row
	if _, err := s.commit(ctx, store.Commit{Events: []store.Event{event}}); err != nil {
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
	check := k.CheckJobs
	if s.hasCondition() {
		check = k.Check
	}
	interruptions := 0
	for try := 1; ; try++ {
		id := fmt.Sprint(name, "/", try)
		outcome, err := check(ctx, id, s.last.ID, budget, handler.answer)
		switch {
		case errors.Is(err, kernel.ErrSpent):
			continue
		case errors.Is(err, kernel.ErrMovedOn):
			return "", outcome, ErrSuperseded
		case err != nil:
			return "", outcome, err
		}
		if err := s.recordJobs(ctx, s.jobs.change(outcome, true)); err != nil { // First, as the kernel then forgets their ends.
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
