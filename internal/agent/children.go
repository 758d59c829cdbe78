package agent

import (
	"context"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

// ChildrenInput is what [Agent.Children] takes.
type ChildrenInput struct {
	// Started is the child that the workflow has just tried to start. Refusal says why it could not.
	Started string `json:"started,omitempty"`
	Refusal string `json:"refusal,omitempty"`
	// Saved is as in [SettleInput].
	Saved bool `json:"tended,omitempty"`
	// Idle means that the turn has nothing else to do, and will sleep if a child is open.
	Idle bool `json:"idle,omitempty"`
	// Holds means that an idle turn will also sleep if a hold of its own is open.
	Holds bool `json:"holds,omitempty"`
	// Finished means that the turn has its result, and so waits for holds but not for children.
	Finished bool `json:"finished,omitempty"`
	Step     int  `json:"step"`
}

// ChildrenResult is what [Agent.Children] returns.
type ChildrenResult struct {
	// Launch is the first child that has yet to start. More might not fit in one of Temporal's payloads.
	Launch *Launch `json:"launch,omitempty"`
	// Open counts the children that have yet to end.
	Open int `json:"open"`
	// Unread is the inbox's newest unread message, or 0.
	Unread int64 `json:"unread"`
	// Reason is set if the session is now asleep until a child or a hold ends.
	Reason string `json:"reason,omitempty"`
	// HasJobs means that it has jobs to watch meanwhile.
	HasJobs bool `json:"has_jobs,omitempty"`
}

// Launch is a child workflow to start. One of Turn and Chain is set.
type Launch struct {
	ID    string          `json:"id"`
	Turn  *api.TurnInput  `json:"turn,omitempty"`
	Chain *api.ChainInput `json:"chain,omitempty"`
}

// Children says which of the session's children is to be started next, and how many are open. It puts an
// idle turn to sleep, if that has a child or a hold to wait for.
func (a *Agent) Children(ctx context.Context, run Run, in ChildrenInput) (ChildrenResult, error) {
	s, err := a.load(ctx, run)
	if err != nil {
		return ChildrenResult{}, err
	}
	if err := a.checkNotLate(ctx, run, in.Step, s.row); err != nil {
		return ChildrenResult{}, err
	}
	if err := a.recordStart(ctx, in); err != nil {
		return ChildrenResult{}, err
	}
	var holds []store.FollowUp
	if in.Idle && in.Holds {
		holds, err = s.ownHolds(ctx)
		if err != nil {
			return ChildrenResult{}, err
		}
	}
	children, unread, err := s.pending(ctx)
	if err != nil {
		return ChildrenResult{}, err
	}
	result := ChildrenResult{Open: len(children), Unread: unread}
	if i := slices.IndexFunc(children, func(child store.FollowUp) bool { return child.Stage == store.StageFiled }); i >= 0 {
		result.Launch = &Launch{children[i].ID, children[i].Turn, children[i].Chain}
	}
	switch {
	case !in.Idle || unread > 0 || result.Launch != nil:
		return result, nil
	case len(holds) > 0:
		result.Reason = waitReason("approval", holds)
	case len(children) > 0 && !in.Finished:
		result.Reason = waitReason("children", children)
	default:
		return result, nil
	}
	result.HasJobs = len(s.jobs.Running) > 0
	if !in.Saved {
		if err := s.checkCanSave(ctx); err != nil {
			return ChildrenResult{}, err
		}
	}
	return result, s.yield(ctx, in.Step, store.Wait{Reason: result.Reason})
}

// recordStart records what came of the child that the workflow has just tried to start, if there is one.
func (a *Agent) recordStart(ctx context.Context, in ChildrenInput) error {
	switch {
	case in.Refusal != "":
		return a.FollowUps.Report(ctx, in.Started, store.Outcome{Status: string(api.StatusFailed), Error: "it could not start: " + in.Refusal})
	case in.Started != "":
		return a.FollowUps.Started(ctx, in.Started)
	}
	return nil
}

// pending returns the session's open children, and its newest unread message. It reads them in that order, so that
// a child which ends meanwhile shows as one or the other.
func (s *session) pending(ctx context.Context) (children []store.FollowUp, unread int64, err error) {
	children, err = s.FollowUps.Children(ctx, s.run.Session)
	if err != nil {
		return nil, 0, err
	}
	unread, err = s.inbox(s.run).Newest(ctx)
	return children, unread, err
}

func waitReason(what string, followUps []store.FollowUp) string {
	ids := make([]string, len(followUps))
	for i, f := range followUps {
		ids[i] = f.ID
	}
	return job.Clip(what+": "+list(ids), job.SmallPreviewBytes)
}

// awaitsHolds reports whether the turn stays open until its holds have their verdicts. It does if a parent, or a caller
// that gave a schema, waits for this very turn's answer. Any other turn ends, and a verdict starts the next.
func (s *session) awaitsHolds() bool { return s.row.Parent != "" || s.row.Settings.ResultSchema != "" }

// ownHolds returns the open holds, except those that earlier turns left.
func (s *session) ownHolds(ctx context.Context) ([]store.FollowUp, error) {
	holds, err := s.FollowUps.Holds(ctx, s.run.Session)
	return slices.DeleteFunc(holds, func(hold store.FollowUp) bool { return hold.CreatedAt.Before(s.row.Settings.SchemaSince) }), err
}
