package agent

import (
	"context"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

// ChildrenInput is what [Agent.Children] takes.
type ChildrenInput struct {
	// Started is the child that the workflow has just started, or that Refusal says it could not.
	Started string `json:"started,omitempty"`
	Refusal string `json:"refusal,omitempty"`
	// Tended is as in [SettleInput].
	Tended bool `json:"tended,omitempty"`
	// Idle means that the turn has nothing else to do, and will sleep if any is open.
	Idle bool `json:"idle,omitempty"`
	Step int  `json:"step"`
}

// ChildrenResult is what [Agent.Children] returns.
type ChildrenResult struct {
	// Launch is the first of those that have yet to start. More might not fit in one of Temporal's payloads.
	Launch *Launch `json:"launch,omitempty"`
	Open   int     `json:"open"`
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
	if err == nil && in.Refusal != "" {
		err = a.Errands.Report(ctx, in.Started, store.Outcome{Status: string(api.StatusFailed), Error: "it could not start: " + in.Refusal})
	} else if err == nil && in.Started != "" {
		err = a.Errands.Started(ctx, in.Started)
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
		if ids = append(ids, child.ID); child.Stage == store.StageFiled && result.Launch == nil {
			result.Launch = &Launch{child.ID, child.Turn, child.Chain}
		}
	}
	if !in.Idle || len(children) == 0 || unread > 0 || result.Launch != nil {
		return result, nil
	}
	result.Reason = job.Clip("children: "+list(ids), job.SmallPreviewBytes)
	if !in.Tended {
		if err := s.rest(ctx); err != nil {
			return ChildrenResult{}, err
		}
	}
	return result, s.setState(ctx, asleep(in.Step, store.Wait{Reason: result.Reason}))
}
