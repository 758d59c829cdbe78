package agent

import (
	"cmp"
	"context"
	"time"

	"github.com/dormouse/dormouse/tools/workbench"
)

// This file is what lets workers on several hosts share sessions. Any of them may be given any call. One
// that needs a kernel which another host still cares for does nothing, and says which host that is.

// ElsewhereError means that a call is for another host.
type ElsewhereError struct{ Host string }

func (e *ElsewhereError) Error() string { return "it is for host " + e.Host }

// reach fails unless a kernel is this host's, or its own host is gone.
func (s *session) reach(ctx context.Context, kernel string) error {
	_, err := s.lookFor(ctx, kernel)
	return err
}

// lookFor is [session.reach], and also says whether that other host is full or stopping.
func (s *session) lookFor(ctx context.Context, kernel string) (full bool, _ error) {
	host := workbench.HostOf(kernel)
	if s.Cluster == nil || host == "" || host == s.Cluster.Host {
		return false, nil
	}
	lease, there, err := s.Cluster.Lookup(ctx, host)
	if err != nil || !there {
		return false, err
	}
	return lease.Room == 0, &ElsewhereError{host}
}

// place fails unless the session's next cell is to run here. A session leaves a host that is still
// there only for want of room, and only if the store has all that it has done.
func (s *session) place(ctx context.Context) error {
	if s.Cluster == nil {
		return nil
	}
	full, away := s.lookFor(ctx, s.row.Kernel)
	if away != nil && (!full || !s.portable(ctx)) {
		return away
	}
	if s.bench.Lives(s.row.Kernel) || s.bench.Room() > 0 {
		return nil
	}
	if other := s.Cluster.Roomiest(); other != "" && (workbench.HostOf(s.row.Kernel) != s.Cluster.Host || s.portable(ctx)) {
		return &ElsewhereError{other}
	}
	return nil // It waits here for a kernel to give way.
}

func (s *session) portable(ctx context.Context) bool {
	snapshot, err := s.snapshot(ctx)
	return err == nil && min(snapshot.Variables.Seq, snapshot.Workspace.Seq) >= s.last.Seq
}

// likelyHost is where the next cell is best sent first. It is empty for anywhere.
func (s *session) likelyHost() string {
	if s.Cluster == nil {
		return ""
	}
	return s.Cluster.Place(workbench.HostOf(s.row.Kernel))
}

// startBy is how long what is now read from the ledger can be acted on: until then, no other host will
// take this one for gone and close its cells.
func (s *session) startBy() time.Time {
	if s.Cluster == nil {
		return time.Time{}
	}
	return cmp.Or(s.Cluster.HeldUntil(), time.Unix(1, 0))
}

// attach returns the session's kernel. One whose last cell was given up for lost, while its host was
// paused, holds what the model was told is gone, and so is ended.
func (s *session) attach(ctx context.Context) (*workbench.Kernel, error) {
	kernel, err := s.bench.Attach(ctx, s.row.Kernel)
	if err == nil && s.last.Lost && s.last.Kernel == kernel.ID() {
		return nil, cmp.Or(kernel.Kill(ctx), workbench.ErrGone)
	}
	return kernel, err
}

// checkAtRest fails if the session's kernel is on another host, which has yet to be told to rest it.
func (s *session) checkAtRest(ctx context.Context) error {
	full, err := s.lookFor(ctx, s.row.Kernel)
	if full && s.portable(ctx) { // It may be stopping, and then ends the kernel anyway.
		return nil
	}
	return err
}

// rest saves the session, and lets its kernel end.
func (s *session) rest(ctx context.Context) error {
	if err := s.checkAtRest(ctx); err != nil {
		return err
	}
	_, err := s.save(ctx, true)
	return err
}

// TendInput is what [Agent.Tend] takes.
type TendInput struct {
	Step int `json:"step"`
}

// Tend does, on the host that has a session's kernel, what bookkeeping on another could not: it stops
// the cell that still runs, and saves the session for a rest.
func (a *Agent) Tend(ctx context.Context, run Run, in TendInput) (struct{}, error) {
	s, err := a.loadTidy(ctx, run, in.Step)
	if err == nil {
		err = s.rest(ctx)
	}
	return struct{}{}, err
}
