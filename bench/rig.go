package main

import (
	"context"
	"fmt"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// rig is the harness's, with the measurements' own methods.
type rig struct{ *harness.Rig }

// withRig runs measure on a rig whose model is the given one.
func withRig(ctx context.Context, model *modeltest.Server, measure func(*rig) error, args ...string) error {
	defer model.Close()
	r, err := harness.Start(ctx, model.URL, testenv.Options{Args: args})
	if err != nil {
		return err
	}
	defer r.Close()
	return measure(&rig{r})
}

// turn runs one turn to its end, which must have the status.
func (r *rig) turn(ctx context.Context, session string, in api.TurnInput, status api.Status) error {
	turn, err := r.Agents.Start(ctx, session, in)
	if err != nil {
		return err
	}
	result, err := turn.Result(ctx)
	if err == nil && result.Status != status {
		return fmt.Errorf("the turn ended as %s, not %s", result.Status, status)
	}
	return err
}

// residentMB is the memory of the engine's process, which is also the worker's.
func residentMB(engine *testenv.Engine) (float64, error) {
	return harness.ResidentMB(engine.Process.PID())
}
