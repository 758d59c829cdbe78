package activities

import (
	"context"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/react"
	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/store"
)

// ReAct holds the activities of a ReAct loop. Each may be retried any number of times.
type ReAct struct{ loop func() *react.Loop }

// NewReAct returns the activities that do a loop's work. Each asks for the latest loop as it begins.
func NewReAct(latest func() *react.Loop) *ReAct { return &ReAct{latest} }

// OpenReAct checks and stores a run's input. It is a local activity.
func (r *ReAct) OpenReAct(ctx context.Context, in api.ReActInput) (react.Ownership, error) {
	if err := checkOpen(ctx, react.ErrSuperseded); err != nil {
		return react.Ownership{}, err
	}
	run := runOf(ctx)
	own := react.Ownership{ID: run.Session, Owner: run.ID}
	return own, failure(ctx, r.loop().Open(ctx, own, in))
}

// Think gets one generation.
func (r *ReAct) Think(ctx context.Context, in react.StepInput) (react.Thought, error) {
	return long(ctx, r.loop().Think, in)
}

// Act runs one tool call.
func (r *ReAct) Act(ctx context.Context, in react.StepInput) (react.Observation, error) {
	ctx, execution := telemetry.StartTool(ctx, actionOf(in.Action))
	seen, err := long(ctx, r.loop().Act, in)
	var status store.ResultStatus
	switch {
	case err != nil:
	case strings.HasPrefix(seen.Observation, toolbox.UnknownPrefix):
		status = store.ResultUnknown
	case react.Failed(seen.Observation):
		status = store.ResultError
	default:
		status = store.ResultCompleted
	}
	execution.End(ctx, string(status), seen.Observation)
	return seen, err
}

func actionOf(line string) telemetry.Call {
	call, _ := syntax.ParseAction(line) // A preview may be cut, but the name comes first.
	return telemetry.Call{Name: call.Name, Arguments: string(call.Args)}
}

// CloseReAct records how a run ended. It is a local activity.
func (r *ReAct) CloseReAct(ctx context.Context, in react.Ending) (api.ReActResult, error) {
	return local(ctx, r.loop().Close, in)
}
