package agent

import (
	"context"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

// launchesAtOnce keeps a result within Temporal's limit on a payload.
const launchesAtOnce = 4

// ChildrenInput is what [Agent.Children] takes.
type ChildrenInput struct {
	// Started names the children that the workflow has just started.
	Started []string `json:"started,omitempty"`
	// Idle means that the turn has nothing else to do, and will sleep if any is open.
	Idle bool `json:"idle,omitempty"`
	Step int  `json:"step"`
}

// ChildrenResult is what [Agent.Children] returns.
type ChildrenResult struct {
	// Launch holds some of those that have yet to start.
	Launch []Launch `json:"launch,omitempty"`
	Open   int      `json:"open"`
	// Unread is the inbox's newest unread letter, or 0.
	Unread int64 `json:"unread"`
	// Reason is set if the session is now asleep until a child ends.
	Reason string `json:"reason,omitempty"`
}

// Launch is a child workflow to start. One of Turn and Chain is set.
type Launch struct {
	ID    string          `json:"id"`
	Turn  *api.TurnInput  `json:"turn,omitempty"`
	Chain *api.ChainInput `json:"chain,omitempty"`
}

// Children says which of the session's children are to be started, and how many are open.
func (a *Agent) Children(ctx context.Context, run Run, in ChildrenInput) (ChildrenResult, error) {
	s, err := a.load(ctx, run)
	if err == nil {
		err = a.checkNotLate(ctx, run, in.Step, s.row)
	}
	for _, id := range in.Started {
		if err == nil {
			err = a.Errands.Started(ctx, id)
		}
	}
	if err != nil {
		return ChildrenResult{}, err
	}
	children, unread, err := s.pending(ctx)
	if err != nil {
		return ChildrenResult{}, err
	}
	result := ChildrenResult{Open: len(children), Unread: unread}
	var ids []string
	for _, child := range children {
		if ids = append(ids, child.ID); child.Stage == store.StageFiled && len(result.Launch) < launchesAtOnce {
			result.Launch = append(result.Launch, Launch{child.ID, child.Turn, child.Chain})
		}
	}
	if !in.Idle || len(children) == 0 || unread > 0 || len(result.Launch) > 0 {
		return result, nil
	}
	result.Reason = job.Clip("children: "+list(ids), job.SmallPreviewBytes)
	if _, err := s.save(ctx, true); err != nil {
		return ChildrenResult{}, err
	}
	return result, s.setState(ctx, asleep(in.Step, store.Wait{Reason: result.Reason}))
}
