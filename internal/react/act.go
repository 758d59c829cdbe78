package react

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/attachment"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/mcp"
)

// Observation is what [Loop.Act] returns. Its text is a preview.
type Observation struct {
	Observation string `json:"observation"`
}

// Act runs a step's tool, at most once unless the tool may be repeated.
func (l *Loop) Act(ctx context.Context, in StepInput) (Observation, error) {
	t, err := l.load(ctx, in.Hold)
	if err != nil {
		return Observation{}, err
	}
	if awaits(t, in.Step) {
		var collected attachment.Collector
		observation, err := l.call(collected.Watch(ctx), in, t)
		if err != nil {
			return Observation{}, err
		}
		shown := collected.Keep(ctx, l.Store, store.RunBlobs(picturesOf(t.ID)))
		t, err = l.record(ctx, in.Hold, func(t *store.Trajectory) {
			if !awaits(*t, in.Step) { // The first outcome stands.
				return
			}
			observe(t, observation)
			if len(shown) > 0 {
				carry(t, func(c *store.Carried) { c.Attachments = shown })
			}
		})
		if err != nil {
			return Observation{}, err
		}
	}
	return Observation{job.Clip(t.Result.Steps[in.Step-1].Observation, job.PreviewBytes)}, nil
}

// awaits reports whether a step has yet to get its observation.
func awaits(t store.Trajectory, step int) bool { return t.Calling && len(t.Result.Steps) == step }

func observe(t *store.Trajectory, observation string) {
	t.Result.Steps[len(t.Result.Steps)-1].Observation, t.Calling, t.StartedBy = observation, false, ""
}

// call returns an error only if the tool has not run, or may run again.
func (l *Loop) call(ctx context.Context, in StepInput, t store.Trajectory) (_ string, err error) {
	if t.StartedBy != "" {
		return job.Unknown(job.CallerStopped), nil
	}
	call, _ := syntax.ParseAction(t.Result.Steps[in.Step-1].ActionLine) // It was parsed when it was recorded.
	box := NewToolbox(l.Knowledge, t.Input.KB, l.Tools...)
	if _, own := box.find(call.Name); !own && len(t.Input.MCPTools) > 0 {
		used := slices.ContainsFunc(t.Result.Steps[:in.Step-1], func(s api.ReActStep) bool { _, own := box.find(s.ToolName); return !own })
		set, failure := l.Toolsets.Take(ctx, in.Hold, t.Input.MCPTools, used)
		if failure != nil {
			return "", failure
		}
		defer func() {
			if l.Toolsets.Park(in.Hold, set); errors.Is(err, mcp.ErrNotSent) {
				l.Toolsets.Drop(in.Hold)
			}
		}()
		box.add(remote(set)...)
	}

	tool, known := box.find(call.Name)
	guarded := known && !tool.Repeatable
	if guarded {
		if err := l.markStarted(ctx, in); err != nil {
			return "", err
		}
	}
	observation, err := box.run(ctx, call)
	switch {
	case errors.Is(err, mcp.ErrNotSent):
		_, failure := l.record(ctx, in.Hold, func(t *store.Trajectory) {
			if awaits(*t, in.Step) {
				t.StartedBy = ""
			}
		})
		return "", errors.Join(&job.DependencyError{Cause: err}, failure)
	case err != nil && guarded:
		return job.Unknown(err.Error()), nil
	case err != nil && ctx.Err() != nil:
		return "", err
	}
	return observation, nil
}

// markStarted wins the right to make a step's call, or returns a conflict.
func (l *Loop) markStarted(ctx context.Context, in StepInput) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	token := rand.Text()
	t, err := l.record(ctx, in.Hold, func(t *store.Trajectory) {
		if awaits(*t, in.Step) && t.StartedBy == "" {
			t.StartedBy = token
		}
	})
	if err == nil && t.StartedBy != token {
		return fmt.Errorf("another attempt has made the call: %w", store.ErrConflict)
	}
	return err
}

// remote returns the tools of MCP servers.
func remote(set *job.Toolset) (all []tools.Tool) {
	for _, tool := range set.Tools() {
		all = append(all, tools.Tool{
			Name: tool.Name, Description: tool.Description, Parameters: schema.AsParameters(tool.Parameters), Repeatable: tool.Repeatable,
			Call: func(ctx context.Context, arguments json.RawMessage) (string, error) {
				result, err := set.Call(ctx, tool.Name, string(arguments))
				switch {
				case err != nil:
					return "", unseenError{err}
				case result.IsError:
					return "", errors.New(set.Annotate(result.Text))
				}
				return set.Annotate(result.Text), nil
			},
		})
	}
	return all
}
