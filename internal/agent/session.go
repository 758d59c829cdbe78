package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/packages"
	"github.com/dormouse/dormouse/store"
)

// session is one activity's view of a session that its run owns.
type session struct {
	*Agent
	run Run
	row store.Session
	transcript

	profile Profile
	// profileErr is set if this worker lacks the session's profile. It can then close what is open, but start nothing.
	profileErr error
	// bench is the profile's workbench.
	bench *kernel.Workbench
	// environment has the session's packages, once [session.findKernel] has looked for it.
	environment packages.Environment
	// modelOutdated means that the store has the profile's old model, or does not say where its model came from.
	modelOutdated bool
	// afterCheck means that s.last is a check of a wait's condition, which no snapshot has yet.
	afterCheck bool
	// leftUnread means that the step has left a message in the inbox, as that has another context.
	leftUnread bool
	// claimed is the state in which [Agent.Open] found the session. If that is an end, Open is there to undo it.
	claimed api.State
}

// load reads a session that the run owns. Even beside an error it returns one, which knows only its run.
func (a *Agent) load(ctx context.Context, run Run) (*session, error) {
	s := &session{Agent: a, run: run, bench: a.Workbench}
	a.saves.await(ctx, run.Session)
	return s, s.refresh(ctx)
}

// loadStopped loads a session and stops whatever is under way in it. Step is how many steps the caller has seen.
func (a *Agent) loadStopped(ctx context.Context, run Run, step int) (*session, error) {
	s, err := a.load(ctx, run)
	if err != nil {
		return nil, err
	}
	if err := a.checkNotLate(ctx, run, step, s.row); err != nil {
		return nil, err
	}
	return s, s.stopUnfinished(ctx)
}

func (s *session) refresh(ctx context.Context) error {
	row, err := s.Store.Session(ctx, s.run.Session)
	if err != nil {
		return fenced(err)
	}
	if row.Owner != s.run.ID {
		return ErrSuperseded
	}
	transcript, err := s.readTranscript(ctx, row)
	if err != nil {
		return err
	}
	s.row, s.transcript = row, transcript
	if err := s.loadProfile(ctx); err != nil {
		return err
	}
	s.bench = s.profile.Workbench
	// The profile's model may have changed while the session slept.
	s.row.Model = OpenInput{}.settings(row, s.profile, s.Model).Model
	s.modelOutdated = s.row.Model != row.Model || row.ModelSource == ""
	return nil
}

// loadProfile looks the session's profile up. That the worker lacks it is no error here.
func (s *session) loadProfile(ctx context.Context) error {
	profile, err := s.findProfile(ctx, s.row.Agent)
	if err != nil && !noProfile(err) {
		return err
	}
	s.profile, s.profileErr = profile, err
	return nil
}

// withLatest returns a copy of the session that has the worker's newest options, but the same workbench. A cell may run
// for hours, and what it asks for is decided by the options of that moment.
func (s *session) withLatest(ctx context.Context) (*session, error) {
	latest := *s
	latest.Agent = s.latest()
	return &latest, latest.loadProfile(ctx)
}

// stopUnfinished closes the request and the cells that an earlier attempt or run left open, so that the next
// request is valid.
func (s *session) stopUnfinished(ctx context.Context) error {
	if draft := s.row.Draft; draft != nil {
		draft.Request.Error = "the worker stopped during the request"
		if err := s.recordFailure(ctx, *draft); err != nil {
			return err
		}
	}
	for len(s.open) > 0 {
		if _, err := s.stop(ctx, s.open[0]); err != nil {
			return err
		}
	}
	return nil
}

// fence makes a write fail unless the run still owns the session, and the transcript is as s has seen it.
func (s *session) fence() store.Fence {
	return store.Fence{Session: s.run.Session, Run: s.run.ID, Head: s.head}
}

// fenced turns the store's refusal of a write into what that means for the run.
func fenced(err error) error {
	switch {
	case errors.Is(err, store.ErrNotFound):
		return ErrRemoved
	case errors.Is(err, store.ErrNotOwner):
		return ErrSuperseded
	}
	return err
}

// commit appends at the head that s has seen, and brings s up to date. It returns the events that stand for the
// operation, which are another attempt's if that one came first.
func (s *session) commit(ctx context.Context, commit store.Commit) ([]store.Event, error) {
	commit.Fence = s.fence()
	if commit.State != nil {
		if s.undoesEnd(*commit.State) {
			return nil, ErrSuperseded
		}
		commit.Status = s.row.Status
	}
	events, err := s.Store.Append(ctx, commit)
	if err != nil {
		return nil, fenced(err)
	}
	s.extendTranscript(s.row.ID, events)
	// If another attempt's commit stands, its follow-ups may differ from these.
	if len(commit.FollowUps) > 0 && events[0].At.Equal(commit.Events[0].At) {
		crashpoint.Pass(crashpoint.Filed, s.run.Session)
		s.FollowUps.Dispatch(ctx, commit.FollowUps)
	}
	return events, s.refresh(ctx)
}

// undoesEnd reports whether a state is older than the end that the session shows. Only a worker that was suspended can
// be about to record such a state.
func (s *session) undoesEnd(state api.State) bool {
	end := s.row.State
	switch {
	case !end.Status.Ended(), end == s.claimed:
		return false
	case end.Status == api.StatusCompleted, end.Status == api.StatusExhausted: // A wake can make the same run go on.
		return state.Step < end.Step
	default:
		return state.Step <= end.Step && state != end
	}
}

func (s *session) setState(ctx context.Context, state api.State) error {
	if s.row.State == state {
		return nil
	}
	_, err := s.commit(ctx, store.Commit{State: &state})
	return err
}

// yield saves the session and only then shows it as yielded, so that a kill costs a yielded session nothing.
func (s *session) yield(ctx context.Context, step int, wait store.Wait) error {
	if _, err := s.save(ctx, sleeps); err != nil {
		return err
	}
	return s.setState(ctx, api.State{Status: api.StatusYielded, Step: step, Reason: wait.Reason, WakeAt: wait.Until})
}

// checkNotLate refuses an activity whose own run has since gone past its step, as happens on a worker that was
// suspended. The fence would let it through, and it would stop cells that came after it.
func (a *Agent) checkNotLate(ctx context.Context, run Run, step int, row store.Session) error {
	// The next step may have been interrupted before its response, and the row may be another run's.
	for _, later := range slices.Compact([]int{step + 1, max(step+1, row.Step)}) {
		if events, err := a.Store.Committed(ctx, run.Session, stepOp(run, later)); err != nil || len(events) > 0 {
			return cmp.Or(err, ErrSuperseded)
		}
	}
	return nil
}

// checkUnmoved fails with [store.ErrConflict] if the session has a new event or a new kernel since it was loaded.
// The fence misses a kernel that a check has adopted, as that adds no event.
func (s *session) checkUnmoved(ctx context.Context) error {
	row, err := s.Store.Session(ctx, s.run.Session)
	if err == nil && (row.Head != s.head || row.Kernel != s.row.Kernel) {
		return store.ErrConflict
	}
	return fenced(err)
}
