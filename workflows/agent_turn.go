package workflows

import (
	"cmp"
	"strings"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
)

// agentTurn is one turn of a session, from a prompt until the model has nothing more to do. Only
// a run that continues an earlier one has the second argument.
func agentTurn(ctx workflow.Context, input, carried converter.RawValue) (api.TurnResult, error) {
	t, err := newTurn(ctx, input, carried)
	if err != nil {
		return t.refuse(err)
	}
	for {
		status, err := t.live(ctx)
		if status == api.StatusRunning {
			return api.TurnResult{}, t.continueAsNew(ctx)
		}
		result := t.settle(status, err)

		// Nothing may block between this and the return, or a wake could be lost.
		t.collectWakes()
		if !t.goesOn(status) {
			return t.end(result, err)
		}
	}
}

// live takes steps until the turn ends, or until its history is long: then it is still running.
func (t *turn) live(ctx workflow.Context) (api.Status, error) {
	for {
		if err := t.open(); err != nil {
			return api.StatusFailed, err
		}
		if t.spawned && ctx.Err() == nil {
			if err := t.tendChildren(false); err != nil {
				return api.StatusFailed, err
			}
			continue
		}
		if t.sleep != nil {
			if status, err := t.judge(ctx, t.wait(ctx)); status != api.StatusRunning || t.sleep != nil {
				return status, err
			}
			continue
		}
		t.collectWakes()
		if t.interrupted || t.woken() && !t.Unfinished {
			t.renew() // As if the wake had come a moment later, and started a turn of its own.
		}

		switch {
		case ctx.Err() != nil:
			return api.StatusCancelled, ctx.Err()
		case !t.opened:
			continue // A wake brought new settings.
		case !t.Unfinished && !t.woken() && (t.children && !t.Finished || t.holds):
			if err := t.tendChildren(true); err != nil {
				return api.StatusFailed, err
			}
			continue
		case !t.Unfinished && !t.woken():
			if !t.remind() {
				return api.StatusCompleted, nil
			}
		case t.StepsLeft == 0:
			return api.StatusExhausted, nil
		case t.stepped && workflow.GetInfo(ctx).GetContinueAsNewSuggested():
			return api.StatusRunning, nil
		}

		if status, err := t.judge(ctx, t.step(ctx)); status != api.StatusRunning {
			return status, err
		}
	}
}

// step asks the model once, and runs the cells that it wrote.
func (t *turn) step(ctx workflow.Context) error {
	response, err := t.generate(ctx)
	if err != nil {
		return err
	}
	if response.Ending != "" {
		return t.setAside(response)
	}
	t.Unfinished, t.Cuts = len(response.Cells) > 0, 0
	t.Prose = cmp.Or(strings.TrimSpace(response.Notes), t.Prose)

	for index := range response.Cells {
		if t.interrupted || ctx.Err() != nil {
			return ctx.Err() // Whatever comes next gives the remaining calls their results.
		}
		cell, err := t.runCell(ctx, response, index)
		if err != nil {
			return err
		}
		t.Spoke, t.spawned = t.Spoke || cell.Spoke, t.spawned || cell.Spawned
		t.Finished, t.Unfinished = cell.Finished, !cell.Finished
		if t.sleep = cell.Sleep; t.sleep != nil || cell.Skipped > 0 {
			break
		}
	}
	return nil
}
