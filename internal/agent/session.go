package agent

import (
	"cmp"
	"context"
	"errors"

	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/store"
)

// session is one call's view of a session that its run owns.
type session struct {
	*Agent
	run Run
	row store.Session
	transcript

	profile Profile
	// noProfile is set if this worker lacks the session's profile. It can then only close things.
	noProfile error
	// outdated means that the store has the profile's old model, or no word of its model's source.
	outdated bool
	// bench is the profile's workbench.
	bench *kernel.Workbench
	// checked means that last is a wait's condition, which the snapshot has yet to follow.
	checked bool
	// stopping means that the worker is, and no activity is making this call.
	stopping bool
}

// load returns a session even beside an error, but then one that knows only its run.
func (a *Agent) load(ctx context.Context, run Run) (*session, error) {
	s := &session{Agent: a, run: run, bench: a.Workbench}
	a.saves.await(ctx, run.Session)
	return s, s.refresh(ctx)
}

func (s *session) refresh(ctx context.Context) error {
	row, err := s.Store.Session(ctx, s.run.Session)
	if err != nil {
		return fenced(err)
	}
	if row.Owner != s.run.ID {
		return ErrSuperseded
	}
	transcript, err := s.transcripts.read(ctx, s.Store, row)
	if err != nil {
		return err
	}
	s.row, s.transcript = row, transcript
	s.profile, s.noProfile = s.Profiles.find(row.Agent)
	s.bench = cmp.Or(s.profile.Workbench, s.Workbench)
	s.followProfile()
	return nil
}

func (s *session) fence() store.Fence {
	return store.Fence{Session: s.run.Session, Run: s.run.ID, Head: s.head}
}

// commit appends at the head that s has seen. It returns the events that stand for the operation,
// which are another attempt's if that one came first.
func (s *session) commit(ctx context.Context, commit store.Commit) ([]store.Event, error) {
	commit.Fence = s.fence()
	events, err := s.Store.Append(ctx, commit)
	if err != nil {
		return nil, fenced(err)
	}
	s.transcripts.extend(s.row.ID, events)
	if len(commit.FollowUps) > 0 && events[0].At.Equal(commit.Events[0].At) { // Or another attempt's stand.
		crashpoint.Pass(crashpoint.Filed, s.run.Session)
		s.FollowUps.Dispatch(ctx, commit.FollowUps)
	}
	return events, s.refresh(ctx)
}

// fenced turns the store's refusal of a write into what it means for the run.
func fenced(err error) error {
	switch {
	case errors.Is(err, store.ErrNotFound):
		return ErrRemoved
	case errors.Is(err, store.ErrNotOwner):
		return ErrSuperseded
	}
	return err
}

// tidy closes whatever an earlier attempt or run left open, so that the next request is valid.
func (s *session) tidy(ctx context.Context) error {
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
