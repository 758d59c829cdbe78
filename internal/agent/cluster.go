package agent

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/store"
)

// Workers on several hosts can share sessions, and any of them may be given any activity. One that needs a kernel on
// another host which still has its lease does nothing, and says which host that is.

// ElsewhereError means that an activity must run on another host.
type ElsewhereError struct{ Host string }

func (e *ElsewhereError) Error() string { return "it is for host " + e.Host }

// checkHost fails with an [*ElsewhereError] if a kernel is on another host that is still there. Room is then that of
// the host's lease, which is negative while the host is stopping. Otherwise it is positive.
func (s *session) checkHost(ctx context.Context, kernelID string) (room int, _ error) {
	host := kernel.HostOf(kernelID)
	if s.Member == nil || host == "" || host == s.Member.Host {
		return 1, nil
	}
	lease, there, err := s.Member.Lookup(ctx, host)
	if err != nil || !there {
		return 1, err
	}
	return lease.Room, &ElsewhereError{host}
}

// checkPlacement fails unless the session's next cell is to run here. A session leaves a host that is still there only
// if the store has all that it has done, and that host is stopping, or is full and has sent the session here.
func (s *session) checkPlacement(ctx context.Context) error {
	if s.Member == nil {
		return nil
	}
	room, err := s.checkHost(ctx, s.row.Kernel)
	mayLeave := room < 0 || room == 0 && s.run.OnHostQueue
	if err != nil && (!mayLeave || !s.fullySaved(ctx)) {
		return err
	}
	if s.bench.Lives(s.row.Kernel) || s.bench.Room() > 0 {
		return nil
	}
	if other := s.Member.Roomiest(); other != "" && (kernel.HostOf(s.row.Kernel) != s.Member.Host || s.fullySaved(ctx)) {
		return &ElsewhereError{other}
	}
	return nil // The cell waits here until another kernel hibernates.
}

// checkCanSave fails if the session's kernel is on another host, where [Agent.StopAndSave] must save it.
func (s *session) checkCanSave(ctx context.Context) error {
	room, err := s.checkHost(ctx, s.row.Kernel)
	if room < 0 && s.fullySaved(ctx) { // That host is stopping, and will end the kernel anyway.
		return nil
	}
	return err
}

// fullySaved reports whether the snapshot has the variables and the files of the session's last cell, and no job runs.
func (s *session) fullySaved(ctx context.Context) bool {
	if len(s.jobs.Running) > 0 {
		return false
	}
	snapshot, err := s.snapshot(ctx)
	return err == nil && min(snapshot.Variables.Seq, snapshot.Workspace.Seq) >= s.last.Seq
}

// likelyHost is where the next cell is best sent first. It is empty if any host will do.
func (s *session) likelyHost() string {
	if s.Member == nil {
		return ""
	}
	return s.Member.Place(kernel.HostOf(s.row.Kernel))
}

// startBy is the time until which a cell may start on the strength of what is now read from the ledger. Until then,
// no other host will take this one for gone and close its cells. On one machine there is no such limit.
func (s *session) startBy() time.Time {
	if s.Member == nil {
		return time.Time{}
	}
	longAgo := time.Unix(1, 0) // The zero time, of a host with no lease yet, would mean no limit.
	return cmp.Or(s.Member.ValidUntil(), longAgo)
}

// StopAndSaveInput is what [Agent.StopAndSave] takes.
type StopAndSaveInput struct {
	Step int `json:"step"`
	// StopOnly means that the session goes on with its turn, and so needs no snapshot now.
	StopOnly bool `json:"goes_on,omitempty"`
	// TurnEnds means that the session's jobs are to end too.
	TurnEnds bool `json:"turn_ends,omitempty"`
}

// StopAndSave stops the cell that still runs, and saves the session. It runs on the host that has the kernel, for a
// local activity on another host that could do neither. Histories know it as the activity Tend.
func (a *Agent) StopAndSave(ctx context.Context, run Run, in StopAndSaveInput) (struct{}, error) {
	s, err := a.loadStopped(ctx, run, in.Step)
	if err != nil || in.StopOnly {
		return struct{}{}, err
	}
	if err := s.checkCanSave(ctx); err != nil {
		return struct{}{}, err
	}
	then := sleeps
	if in.TurnEnds {
		then = endsTurn
	}
	_, err = s.save(ctx, then)
	return struct{}{}, err
}

// reapInterval is how soon a kernel ends whose session has gone on elsewhere, or been removed.
const reapInterval = 5 * time.Second

// ReapKernels kills, until ctx ends, the kernels whose sessions now have another, or were removed on another host.
// Otherwise such a kernel would go on with its cell, and then keep the outcome for a day.
func (a *Agent) ReapKernels(ctx context.Context) {
	job.Poll(ctx, reapInterval, a.Logger, "could not check whose kernels these are", a.reapKernels)
}

func (a *Agent) reapKernels(ctx context.Context) error {
	return a.latest().reap(ctx, func(string) bool { return true }, a.releaseJobs)
}

// ReapTerminated ends the jobs that these sessions have on this host, and the kernels of those that are removed.
// Temporal has closed a turn of each, which so could not settle. A session that has a turn again keeps its jobs.
func (a *Agent) ReapTerminated(ctx context.Context, sessions map[string]bool, hasTurn func(context.Context, string) (bool, error)) error {
	return a.reap(ctx, func(name string) bool { return sessions[name] }, func(ctx context.Context, row store.Session, _ *kernel.Kernel) error {
		if open, err := hasTurn(ctx, row.Name); open || err != nil { // After the row was read, so that its owner is no later turn.
			return err
		}
		err := a.endJobs(ctx, Run{Session: row.Name, ID: row.Owner})
		if errors.Is(err, ErrSuperseded) || errors.Is(err, ErrRemoved) {
			return nil
		}
		return err
	})
}

// endJobs saves a session that has jobs, as the end of its turn would have.
func (a *Agent) endJobs(ctx context.Context, run Run) error {
	s, err := a.load(ctx, run)
	if err != nil || !s.jobs.needWatching() {
		return err
	}
	if err := s.stopUnfinished(ctx); err != nil {
		return err
	}
	_, err = s.save(ctx, endsTurn)
	return err
}

// reap kills the kernels that the chosen sessions no longer use, and passes each of their others to inUse.
func (a *Agent) reap(ctx context.Context, chosen func(session string) bool, inUse func(context.Context, store.Session, *kernel.Kernel) error) (failure error) {
	for k, label := range a.Workbench.Labelled() {
		name, ours := strings.CutPrefix(label, a.kernelLabel(""))
		if !ours || !chosen(name) {
			continue
		}
		row, err := a.Store.Session(ctx, name)
		switch {
		case err != nil && !errors.Is(err, store.ErrNotFound):
			failure = err
		case err != nil || row.Kernel != k.ID():
			a.killUnused(ctx, name, k)
		default:
			failure = cmp.Or(inUse(ctx, row, k), failure)
		}
	}
	return failure
}

// releaseJobs lets the jobs of a session end, whose turn may have ended while this host was away.
func (a *Agent) releaseJobs(ctx context.Context, row store.Session, k *kernel.Kernel) error {
	if !row.Status.Ended() {
		return nil
	}
	t, err := a.readTranscript(ctx, row)
	if err != nil || len(t.jobs.Running) == 0 && !t.last.Lost {
		return err
	}
	return k.Release(ctx, t.last.ID)
}

// kernelLabel names the store and the session that a kernel belongs to.
func (a *Agent) kernelLabel(session string) string { return a.StoreID + "/" + session }
