package activities

import (
	"context"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/react"
)

// ReAct holds the activities of a ReAct loop. Each may be retried any number of times.
type ReAct struct{ loop *react.Loop }

// NewReAct returns the activities that do l's work.
func NewReAct(l *react.Loop) *ReAct { return &ReAct{l} }

// OpenReAct checks and stores a run's input. It is a local activity.
func (r *ReAct) OpenReAct(ctx context.Context, in api.ReActInput) (react.Hold, error) {
	if err := checkOpen(ctx, react.ErrSuperseded); err != nil {
		return react.Hold{}, err
	}
	run := runOf(ctx)
	hold := react.Hold{ID: run.Session, Owner: run.ID}
	return hold, failure(ctx, r.loop.Open(ctx, hold, in))
}

// Think gets one generation.
func (r *ReAct) Think(ctx context.Context, in react.StepInput) (react.Thought, error) {
	return long(ctx, r.loop.Think, in)
}

// Act runs one tool call.
func (r *ReAct) Act(ctx context.Context, in react.StepInput) (react.Observation, error) {
	return long(ctx, r.loop.Act, in)
}

// CloseReAct records how a run ended. It is a local activity.
func (r *ReAct) CloseReAct(ctx context.Context, in react.Ending) (api.ReActResult, error) {
	result, err := r.loop.Close(ctx, in)
	return result, failure(ctx, err)
}
