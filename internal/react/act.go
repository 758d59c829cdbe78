package react

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/store"
)

// Observation is what [Loop.Act] returns. Its text is a preview.
type Observation struct {
	Observation string `json:"observation"`
}

// Act runs a step's tool, at most once unless the tool may be repeated.
func (l *Loop) Act(ctx context.Context, in StepInput) (Observation, error) {
	t, err := l.load(ctx, in.Ownership)
	if err == nil && awaits(t, in.Step) {
		t, err = l.call(ctx, in, t)
	}
	if err != nil {
		return Observation{}, err
	}
	return Observation{job.Clip(t.Result.Steps[in.Step-1].Observation, job.PreviewBytes)}, nil
}

// awaits reports whether a step has yet to get its observation.
func awaits(t store.Trajectory, step int) bool { return t.Calling && len(t.Result.Steps) == step }

// observe ends the call of the run's latest step.
func observe(t *store.Trajectory, observation string) {
	t.Result.Steps[len(t.Result.Steps)-1].Observation = observation
	t.Calling, t.StartedBy = false, ""
}

// call runs the step's tool, and returns the run with its observation.
func (l *Loop) call(ctx context.Context, in StepInput, t store.Trajectory) (store.Trajectory, error) {
	action, _ := syntax.ParseAction(t.Result.Steps[in.Step-1].ActionLine) // It was parsed when it was recorded.
	box := NewToolbox(l.Knowledge, t.Input.KB, l.Toolbox.Funcs()...)
	box.Context = t.Input.Context
	if !box.Has(action.Name) {
		box.Used = slices.ContainsFunc(t.Result.Steps[:in.Step-1], func(s api.ReActStep) bool { return !box.Has(s.ToolName) })
		if err := l.Toolbox.Connect(ctx, &box.Set, in.Ownership, t.Input.MCPTools); err != nil {
			return t, err
		}
		defer box.KeepOpen()
	}

	alter := func(ctx context.Context, change func(*store.Trajectory)) (err error) {
		t, err = l.record(ctx, in.Ownership, func(t *store.Trajectory) {
			if awaits(*t, in.Step) {
				change(t)
			}
		})
		return err
	}
	call := box.prepare(action)
	var collected attachment.Collector
	_, err := call.Make(collected.Watch(ctx), toolbox.Ledger{
		Mark: func(ctx context.Context, attempt string) (string, error) {
			err := alter(ctx, func(t *store.Trajectory) { t.StartedBy = cmp.Or(t.StartedBy, attempt) })
			return t.StartedBy, err
		},
		Record: func(ctx context.Context, outcome toolbox.Outcome) error {
			if outcome.Unsent {
				unmark := func(t *store.Trajectory) { t.StartedBy = "" }
				return errors.Join(&job.DependencyError{Cause: errors.New(outcome.Error)}, alter(ctx, unmark))
			}
			shown := collected.Keep(ctx, l.Store, store.RunBlobs(picturesOf(in.Ownership.ID)))
			return alter(ctx, func(t *store.Trajectory) {
				observe(t, box.observation(call, outcome))
				if len(shown) > 0 {
					carry(t, func(c *store.Carried) { c.Attachments = shown })
				}
			})
		},
	})
	return t, err
}
