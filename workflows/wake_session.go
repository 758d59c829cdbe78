package workflows

import (
	"errors"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/activities"
	"github.com/dormouse/dormouse/api"
)

// Temporal puts these on a workflow that a schedule starts.
var (
	scheduledBy = temporal.NewSearchAttributeKeyKeyword("TemporalScheduledById")
	scheduledAt = temporal.NewSearchAttributeKeyTime("TemporalScheduledStartTime")
)

// wakeSession is one firing of a schedule, or a wake that somebody has started by hand.
func wakeSession(ctx workflow.Context, input converter.RawValue) (result api.WakeResult, _ error) {
	var in api.WakeInput
	if err := decode(input, &in); err != nil {
		return result, invalidInput(err)
	}
	info := workflow.GetInfo(ctx)
	if in.Session == info.WorkflowExecution.ID {
		return result, invalidInput(errors.New("session: it is this workflow's own id: give the workflow another"))
	}

	// A backfill hands over missed firings a few at a time, so the overlap policy lets several through.
	attributes := workflow.GetTypedSearchAttributes(ctx)
	due, scheduled := attributes.GetTime(scheduledAt)
	if scheduled && workflow.GetLastCompletionResult(ctx, &result) == nil && due.Before(result.WokeAt.Truncate(time.Second)) {
		return api.WakeResult{WokeAt: result.WokeAt, Skipped: true}, nil
	}

	wake := api.Wake{Text: in.Text, ID: info.OriginalRunID}
	wake.Schedule, _ = attributes.GetKeyword(scheduledBy)
	call := activities.WakeSessionInput{Session: in.Session, Wake: wake, Turn: in.Turn}
	var woken api.WakeResult
	err := runLocal(ctx, &woken, agentActivities.WakeSession, call)
	return woken, err
}
