package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

// errEnded tells [Client.launch] to start nothing, as the store has the result.
var errEnded = errors.New("the run has come to its end")

// ReActRun is a handle on one run of a ReAct loop. The run goes on without its handle.
type ReActRun struct {
	*execution
	shown int // the steps that Follow has told of
}

// StartReAct begins a run, in place of any that had this id and has ended. If the id's run is under
// way with the same input, it returns a handle on that. Other work under way gives [ErrBusy].
func (c *Client) StartReAct(ctx context.Context, id string, in api.ReActInput) (*ReActRun, error) {
	return c.launchReAct(ctx, id, in, func() error { return nil })
}

// ReActOnce returns the result of the run with this id, which it starts or joins unless the store
// has it completed for the same input. So no input is paid for twice under one id. It does not cancel
// the run when ctx ends. Its errors are those of [ReActRun.Result].
func (c *Client) ReActOnce(ctx context.Context, id string, in api.ReActInput) (api.ReActResult, error) {
	var stored store.Trajectory
	run, err := c.launchReAct(ctx, id, in, func() (err error) {
		stored, err = c.trajectory(ctx, id)
		if stored.Status == api.StatusCompleted && hadInput(stored, in) {
			return errEnded
		}
		return err
	})
	switch {
	case errors.Is(err, errEnded):
		return withSteps(stored.Result), nil
	case err != nil:
		return api.ReActResult{}, err
	}
	return run.Result(ctx)
}

// hadInput reports whether a stored run had this input. The store has it with the defaults filled in, and those
// that only a worker knows are taken to be the same.
func hadInput(stored store.Trajectory, in api.ReActInput) bool {
	had := stored.Input
	return in.Query == had.Query && slices.Equal(in.MCPTools, had.MCPTools) &&
		cmp.Or(in.KB, defaults.KB) == had.KB &&
		cmp.Or(in.MaxSteps, defaults.ReActSteps) == had.MaxSteps &&
		cmp.Or(in.MaxNewTokens, defaults.MaxNewTokens) == had.MaxNewTokens &&
		cmp.Or(in.Model, had.Model) == had.Model &&
		cmp.Or(in.SystemPrompt, had.SystemPrompt) == had.SystemPrompt
}

// launchReAct calls mayStart once it knows that no workflow with the id is open.
func (c *Client) launchReAct(ctx context.Context, id string, in api.ReActInput, mayStart func() error) (*ReActRun, error) {
	if err := limits.CheckID(id); err != nil {
		return nil, err
	}
	if err := in.Validate(); err != nil {
		return nil, invalid(err)
	}
	work, err := digest(in)
	if err != nil {
		return nil, err
	}
	e, err := c.launch(ctx, id, api.WorkflowReAct, work, func() (any, error) {
		if err := mayStart(); err != nil {
			return nil, err
		}
		return in, c.checkUnshared(ctx, id)
	})
	if err != nil {
		return nil, err
	}
	return &ReActRun{execution: e}, nil
}

// checkUnshared refuses an id that a session or a chain's run needs for its own workflow.
func (c *Client) checkUnshared(ctx context.Context, id string) error {
	_, err := c.store.Session(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		_, err = c.store.Run(ctx, store.RunKey{ID: id})
	}
	switch {
	case err == nil:
		return limits.Invalidf("%q is the name of a session or of a chain's run: pick another id", id)
	case errors.Is(err, store.ErrNotFound):
		return nil
	}
	return err
}

// trajectory returns the stored run, or the zero value if the store has none.
func (c *Client) trajectory(ctx context.Context, id string) (store.Trajectory, error) {
	stored, err := orZero(c.store.Trajectory(ctx, id))
	if err != nil {
		return store.Trajectory{}, fmt.Errorf("read run %q: %w", id, err)
	}
	return stored, nil
}

// stored returns this run as the store has it. That is the zero value until a worker has taken the id over for this run.
func (r *ReActRun) stored(ctx context.Context) (store.Trajectory, error) {
	stored, err := r.client.trajectory(ctx, r.id)
	if stored.Owner != r.run && stored.Owner != r.first {
		return store.Trajectory{}, err
	}
	return stored, err
}

// Begun reports whether a worker has accepted the input.
func (r *ReActRun) Begun(ctx context.Context) (bool, error) {
	stored, err := r.stored(ctx)
	return stored.Owner != "", err
}

// Result waits for the run to end, and returns its whole result, however large. A model that gives
// no answer is no error: see the result's own. A run that failed or was cancelled gives a
// [*RunError], and the steps that it took. Any other error means that the end was not seen.
func (r *ReActRun) Result(ctx context.Context) (api.ReActResult, error) {
	var result api.ReActResult
	status, ending := r.wait(ctx, &result)
	if status == "" {
		return api.ReActResult{}, ending
	}
	if result.Truncated || ending != nil && len(result.Steps) == 0 {
		switch stored, err := r.stored(ctx); {
		case err != nil:
			return api.ReActResult{}, err
		case stored.Owner != "":
			result = stored.Result
		case result.Truncated:
			return api.ReActResult{}, fmt.Errorf("the whole result of run %q: %w", r.id, store.ErrNotFound)
		}
	}
	if ending != nil {
		result.Completed, result.Error = false, cmp.Or(result.Error, ending.Error())
	}
	return withSteps(result), ending
}

// withSteps gives a result whose JSON has a list of steps, and never null.
func withSteps(result api.ReActResult) api.ReActResult {
	if result.Steps == nil {
		result.Steps = []api.ReActStep{}
	}
	return result
}

// Follow is [ReActRun.Result] that also shows each step once it has its observation. A later call
// goes on where this one stopped.
func (r *ReActRun) Follow(ctx context.Context, show func(api.ReActStep)) (api.ReActResult, error) {
	showUpTo := func(steps []api.ReActStep) {
		for ; r.shown < len(steps); r.shown++ {
			show(steps[r.shown])
		}
	}
	result, err := pollUntil(ctx, r.Result, func() error {
		stored, err := r.stored(ctx)
		steps := stored.Result.Steps
		if stored.Calling && len(steps) > 0 {
			steps = steps[:len(steps)-1]
		}
		showUpTo(steps)
		return err
	})
	showUpTo(result.Steps)
	return result, err
}

// CancelReAct cancels the run with this id, if it is under way, and waits until it has ended.
func (c *Client) CancelReAct(ctx context.Context, id string) error {
	open, err := c.findOpen(ctx, id)
	if err != nil || open == nil || open.kind != api.WorkflowReAct {
		return err
	}
	_, err = open.cancelAndWait(ctx)
	return err
}

// RemoveReAct cancels the run with this id, and deletes it from the store. It is no error if there is none.
func (c *Client) RemoveReAct(ctx context.Context, id string) error {
	if err := c.CancelReAct(ctx, id); err != nil {
		return err
	}
	if err := c.store.DeleteTrajectory(ctx, id); err != nil && !errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("remove run %q: %w", id, err)
	}
	return nil
}
