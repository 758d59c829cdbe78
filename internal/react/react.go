// Package react does the work of a ReAct loop: it asks the model for a Thought and an Action, and
// runs that Action. Every method of a [Loop] may be called again after a crash, or
// twice at once, and still takes effect once. The package may not import Temporal.
package react

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/staging"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/knowledge"
)

// These say why a loop ended without an answer. People's evaluation scripts look for these very words.
const (
	noAction   = "Model did not emit a parsable Action block."
	badAction  = "Failed to parse Action line."
	outOfSteps = "Reached max_steps=%d without Final Answer."
	wasCut     = "The generation was cut off before its end (%s): raise max_new_tokens."
	wasRefused = "The model or its provider refused to reply (%s)."
)

// ErrSuperseded means that the run has ended, or that another has taken its id.
var ErrSuperseded error = job.SupersededError("the run has ended, or another has taken its id")

// Config holds a loop's parts.
type Config struct {
	Store     store.Store
	Providers map[string]llm.Provider
	// Model serves the runs that name none. It may be empty.
	Model     string
	Knowledge *knowledge.Library
	Toolbox   *toolbox.Box
}

// Loop does the work of any number of runs.
type Loop struct{ Config }

// Ownership is a workflow's right to a run.
type Ownership struct {
	ID    string `json:"id"`
	Owner string `json:"owner"`
}

func (o Ownership) covers(t store.Trajectory) bool {
	return t.Owner == o.Owner && t.Status == api.StatusRunning
}

// Open checks the input, fills in its defaults, and stores it in place of any run of the same id.
func (l *Loop) Open(ctx context.Context, own Ownership, in api.ReActInput) error {
	in.Model, in.KB = cmp.Or(in.Model, l.Model), cmp.Or(in.KB, defaults.KB)
	defaultLimit := in.MaxNewTokens == 0
	in.MaxSteps, in.MaxNewTokens = cmp.Or(in.MaxSteps, defaults.ReActSteps), cmp.Or(in.MaxNewTokens, defaults.MaxNewTokens)
	if _, _, err := job.Resolve(l.Providers, in.Model); err != nil {
		return err
	}
	if err := l.Knowledge.Check(in.KB); err != nil && in.KB != defaults.KB {
		return &job.InputError{Key: "kb", Problem: err.Error()}
	}
	box := NewToolbox(l.Knowledge, in.KB, l.Toolbox.Funcs()...)
	box.Context = in.Context
	if err := l.Toolbox.Connect(ctx, &box.Set, own, in.MCPTools); err != nil {
		return err
	}
	defer box.KeepOpen()
	in.SystemPrompt = cmp.Or(in.SystemPrompt, box.systemPrompt())

	_, err := l.Store.UpdateTrajectory(ctx, own.ID, func(t *store.Trajectory) error {
		if t.Owner != own.Owner {
			*t = store.Trajectory{
				ID: own.ID, Owner: own.Owner, Status: api.StatusRunning, Input: store.Question(in), DefaultLimit: defaultLimit, CreatedAt: t.CreatedAt,
			}
		}
		return nil
	})
	return err
}

// Ending is how a run's workflow has ended.
type Ending struct {
	Ownership Ownership  `json:"hold"`
	Status    api.Status `json:"status"`
	Error     string     `json:"error,omitempty"`
}

// Close records how a run ended, and returns its result, cut to fit Temporal's history if need be.
func (l *Loop) Close(ctx context.Context, end Ending) (api.ReActResult, error) {
	l.Toolbox.Release(end.Ownership)
	why := cmp.Or(end.Error, "The run was "+string(end.Status)+".")
	t, err := l.Store.UpdateTrajectory(ctx, end.Ownership.ID, func(t *store.Trajectory) error {
		switch {
		case t.Owner != end.Ownership.Owner:
			return ErrSuperseded
		case t.Status != api.StatusRunning:
			return nil
		case t.Calling && t.StartedBy != "":
			observe(t, toolbox.Unknown(toolbox.Lost.Error))
		case t.Calling:
			observe(t, "Skipped: the run ended first")
		}
		t.Status = end.Status
		if t.Status == api.StatusCompleted {
			why = fmt.Sprintf(outOfSteps, t.Input.MaxSteps)
		}
		if !t.Result.Completed {
			t.Result.Error = cmp.Or(t.Result.Error, why)
		}
		t.Result.Steps = append([]api.ReActStep{}, t.Result.Steps...) // In JSON, none is [].
		return nil
	})
	if errors.Is(err, ErrSuperseded) {
		return api.ReActResult{Steps: []api.ReActStep{}, Error: why}, nil
	}
	if err == nil && len(t.Input.MCPTools) > 0 {
		if err := l.Store.DeleteRun(ctx, picturesOf(t.ID)); !errors.Is(err, store.ErrNotFound) {
			return fit(t.Result), err
		}
	}
	return fit(t.Result), err
}

// picturesOf is the id that a run's pictures are kept under. Like a batch's upload, they are of use only while
// its workflow is open.
func picturesOf(id string) string { return staging.UploadID(id) }

// carry changes what a run's latest step carries to the next request beside its texts: reasoning and pictures.
func carry(t *store.Trajectory, change func(*store.Carried)) {
	if t.Carried == nil {
		t.Carried = map[int]store.Carried{}
	}
	carried := t.Carried[len(t.Result.Steps)]
	change(&carried)
	t.Carried[len(t.Result.Steps)] = carried
}

// fit cuts the middles out of a result's texts, if it is too large.
func fit(result api.ReActResult) api.ReActResult {
	if job.Fits(result) {
		return result
	}
	// JSON may take six bytes for one, and a step has six texts.
	share := job.MaxResultBytes / 36 / (len(result.Steps) + 1)
	result.Truncated = true
	result.Steps = slices.Clone(result.Steps)
	result.FinalAnswer, result.LastGeneration = job.Clip(result.FinalAnswer, share), job.Clip(result.LastGeneration, share)
	for i := range result.Steps {
		step := &result.Steps[i]
		for _, text := range []*string{&step.Generation, &step.ActionPrefix, &step.ActionLine, &step.ToolName, &step.Observation} {
			*text = job.Clip(*text, share)
		}
		if len(step.ToolArgs) > share {
			step.ToolArgs = json.RawMessage("null")
		}
	}
	return result
}

// load returns a run as long as the caller owns it.
func (l *Loop) load(ctx context.Context, own Ownership) (store.Trajectory, error) {
	t, err := l.Store.Trajectory(ctx, own.ID)
	if errors.Is(err, store.ErrNotFound) || err == nil && !own.covers(t) {
		return t, ErrSuperseded
	}
	return t, err
}

// record changes a run as long as the caller owns it. It does so even if ctx has ended, as it
// tells of what has already happened.
func (l *Loop) record(ctx context.Context, own Ownership, change func(*store.Trajectory)) (store.Trajectory, error) {
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	return l.Store.UpdateTrajectory(ctx, own.ID, func(t *store.Trajectory) error {
		if !own.covers(*t) {
			return ErrSuperseded
		}
		change(t)
		return nil
	})
}
