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
	// Started is the child that the workflow has just started, or that Refusal says it could not.
	Started string `json:"started,omitempty"`
	Refusal string `json:"refusal,omitempty"`
	// Saved is as in [SettleInput].
	Saved bool `json:"tended,omitempty"`
	// Idle means that the turn has nothing else to do, and will sleep if any is open.
	Idle bool `json:"idle,omitempty"`
	// Holds means that it will also sleep if a hold of its own is, and Finished that only such a hold keeps it.
	Holds    bool `json:"holds,omitempty"`
	Finished bool `json:"finished,omitempty"`
	Step     int  `json:"step"`
}

// ChildrenResult is what [Agent.Children] returns.
type ChildrenResult struct {
	// Launch is the first of those that have yet to start. More might not fit in one of Temporal's payloads.
	Launch *Launch `json:"launch,omitempty"`
	Open   int     `json:"open"`
	// Unread is the inbox's newest unread message, or 0.
	Unread int64 `json:"unread"`
	// Reason is set if the session is now asleep until a child or a hold ends.
	Reason string `json:"reason,omitempty"`
}

// Launch is a child workflow to start. One of Turn and Chain is set.
type Launch struct {
	ID    string          `json:"id"`
	Turn  *api.TurnInput  `json:"turn,omitempty"`
	Chain *api.ChainInput `json:"chain,omitempty"`
}

// Children says which of the session's children are to be started, and how many are open. It puts an
// idle turn to sleep, if that has any to wait for.
func (a *Agent) Children(ctx context.Context, run Run, in ChildrenInput) (ChildrenResult, error) {
	s, err := a.load(ctx, run)
	if err == nil {
		err = a.checkNotLate(ctx, run, in.Step, s.row)
	}
	if err == nil && in.Refusal != "" {
		err = a.FollowUps.Report(ctx, in.Started, store.Outcome{Status: string(api.StatusFailed), Error: "it could not start: " + in.Refusal})
	} else if err == nil && in.Started != "" {
		err = a.FollowUps.Started(ctx, in.Started)
	}
	if err != nil {
		return ChildrenResult{}, err
	}
	var holds []store.FollowUp
	if in.Idle && in.Holds {
		if holds, err = s.ownHolds(ctx); err != nil {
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
		result.Reason = awaiting("approval", holds)
	case len(children) > 0 && !in.Finished:
		result.Reason = awaiting("children", children)
	default:
		return result, nil
	}
	if !in.Saved {
		if err := s.rest(ctx); err != nil {
			return ChildrenResult{}, err
		}
	}
	return result, s.setState(ctx, asleep(in.Step, store.Wait{Reason: result.Reason}))
}

func awaiting(what string, followUps []store.FollowUp) string {
	ids := make([]string, len(followUps))
	for i, e := range followUps {
		ids[i] = e.ID
	}
	return job.Clip(what+": "+list(ids), job.SmallPreviewBytes)
}

// awaitsHolds reports whether somebody waits for this very turn's answer: a parent, or a caller that gave
// a schema. A turn that a verdict started could not give it. Any other turn leaves its holds to that one.
func (s *session) awaitsHolds() bool { return s.row.Parent != "" || s.row.Settings.ResultSchema != "" }

// ownHolds returns the open holds, but for those that earlier turns left.
func (s *session) ownHolds(ctx context.Context) ([]store.FollowUp, error) {
	holds, err := s.FollowUps.Holds(ctx, s.run.Session)
	return slices.DeleteFunc(holds, func(hold store.FollowUp) bool { return hold.CreatedAt.Before(s.row.Settings.SchemaSince) }), err
}
