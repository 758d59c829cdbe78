package agent

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/store"
)

// This file is what lets workers on several hosts share sessions. Any of them may be given any call. One
// that needs a kernel which another host still cares for does nothing, and says which host that is.

// ElsewhereError means that a call is for another host.
type ElsewhereError struct{ Host string }

func (e *ElsewhereError) Error() string { return "it is for host " + e.Host }

// reach fails unless a kernel is this host's, or its own host is gone.
func (s *session) reach(ctx context.Context, k string) error {
	_, err := s.lookFor(ctx, k)
	return err
}

// lookFor is [session.reach], and also returns that other host's room.
func (s *session) lookFor(ctx context.Context, k string) (room int, _ error) {
	host := kernel.HostOf(k)
	if s.Member == nil || host == "" || host == s.Member.Host {
		return 1, nil
	}
	lease, there, err := s.Member.Lookup(ctx, host)
	if err != nil || !there {
		return 1, err
	}
	return lease.Room, &ElsewhereError{host}
}

// place fails unless the session's next cell is to run here. A session leaves a host that is still there
// only if that is stopping, or is full and has sent it here, and only if the store has all that it has done.
func (s *session) place(ctx context.Context) error {
	if s.Member == nil {
		return nil
	}
	room, away := s.lookFor(ctx, s.row.Kernel)
	if released := room < 0 || room == 0 && s.run.OnHostQueue; away != nil && (!released || !s.portable(ctx)) {
		return away
	}
	if s.bench.Lives(s.row.Kernel) || s.bench.Room() > 0 {
		return nil
	}
	if other := s.Member.Roomiest(); other != "" && (kernel.HostOf(s.row.Kernel) != s.Member.Host || s.portable(ctx)) {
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
	if s.Member == nil {
		return ""
	}
	return s.Member.Place(kernel.HostOf(s.row.Kernel))
}

// startBy is how long what is now read from the ledger can be acted on: until then, no other host will
// take this one for gone and close its cells.
func (s *session) startBy() time.Time {
	if s.Member == nil {
		return time.Time{}
	}
	return cmp.Or(s.Member.HeldUntil(), time.Unix(1, 0))
}

// attach returns the session's kernel. One whose last cell was given up for lost, while its host was
// paused, holds what the model was told is gone, and so is ended.
func (s *session) attach(ctx context.Context) (*kernel.Kernel, error) {
	k, err := s.bench.Attach(ctx, s.row.Kernel)
	if err == nil && s.last.Lost && s.last.Kernel == k.ID() {
		return nil, cmp.Or(k.Kill(ctx), kernel.ErrGone)
	}
	return k, err
}

// checkAtRest fails if the session's kernel is on another host, which has yet to be told to rest it.
func (s *session) checkAtRest(ctx context.Context) error {
	room, err := s.lookFor(ctx, s.row.Kernel)
	if room < 0 && s.portable(ctx) { // It is stopping, and ends the kernel anyway.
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

// StopAndSaveInput is what [Agent.StopAndSave] takes.
type StopAndSaveInput struct {
	Step int `json:"step"`
	// StopOnly means that the session is not coming to rest.
	StopOnly bool `json:"goes_on,omitempty"`
}

// StopAndSave does, on the host that has a session's kernel, what bookkeeping on another could not: it stops
// the cell that still runs, and saves the session for a rest.
func (a *Agent) StopAndSave(ctx context.Context, run Run, in StopAndSaveInput) (struct{}, error) {
	s, err := a.loadTidy(ctx, run, in.Step)
	if err == nil && !in.StopOnly {
		err = s.rest(ctx)
	}
	return struct{}{}, err
}

// checkUnmoved fails if the session has gone on, or to another kernel, since it was loaded. The fence
// cannot see the latter when a wait's condition does it, as that adds no event.
func (s *session) checkUnmoved(ctx context.Context) error {
	row, err := s.Store.Session(ctx, s.run.Session)
	if err == nil && (row.Head != s.head || row.Kernel != s.row.Kernel) {
		return store.ErrConflict
	}
	return fenced(err)
}

// reapEvery is how soon a kernel ends whose session has gone on elsewhere, or been removed.
const reapEvery = 5 * time.Second

// ReapKernels ends, until ctx does, the kernels whose sessions have left them for others, or were removed on another
// host. One that was running a cell would else keep it going, and then keep its outcome for a day.
func (a *Agent) ReapKernels(ctx context.Context) {
	for {
		a.reap(ctx)
		select {
		case <-ctx.Done():
			return
		case <-time.After(reapEvery):
		}
	}
}

func (a *Agent) reap(ctx context.Context) {
	for k, label := range a.Workbench.Labelled() {
		name, ours := strings.CutPrefix(label, a.label(""))
		if !ours {
			continue
		}
		if row, err := a.Store.Session(ctx, name); errors.Is(err, store.ErrNotFound) || err == nil && row.Kernel != k.ID() {
			(&session{Agent: a, run: Run{Session: name}}).endStray(ctx, k)
		}
	}
}

// label says whose a kernel is.
func (a *Agent) label(session string) string { return a.StoreID + "/" + session }
