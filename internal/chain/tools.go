package chain

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/attachment"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/mcp"
)

// spot is where a task parks its tools.
type spot struct {
	hold Hold
	task int
}

func (a *attempt) spot() spot { return spot{a.in.Hold, a.in.Task} }

func (a *attempt) openTools(ctx context.Context) (err error) {
	names := a.task().Template.MCPTools
	if len(names) == 0 {
		return nil
	}
	if err := a.Sponsor.PermitTools(ctx, a.in.Hold.ID, names); err != nil {
		return err
	}
	used := slices.ContainsFunc(a.ledger().Replies, func(r store.Reply) bool { return len(r.Calls) > 0 && r.Calls[0].Status != "" })
	if a.tools, err = a.Toolsets.Take(ctx, a.spot(), names, used); err != nil {
		return err
	}
	for _, tool := range a.tools.Tools() {
		a.request.Tools = append(a.request.Tools, llm.Tool{Name: tool.Name, Description: tool.Description, Parameters: schema.AsParameters(tool.Parameters)})
	}
	return nil
}

// closeTools keeps the connection if another attempt is to follow, as a server may hold state in it.
func (a *attempt) closeTools(again bool) {
	switch {
	case a.tools == nil:
	case again:
		a.Toolsets.Park(a.spot(), a.tools)
	default:
		_ = a.tools.Close() // Every call has its outcome.
	}
	a.tools = nil
}

// uses gives a new id to each call whose own is missing or taken, as providers refuse those.
func uses(earlier []store.Reply, calls []llm.ToolCall) []store.ToolUse {
	taken := map[string]bool{"": true}
	for _, reply := range earlier {
		for _, use := range reply.Calls {
			taken[use.ID] = true
		}
	}
	made := make([]store.ToolUse, len(calls))
	for i, call := range calls {
		if taken[call.ID] {
			call.ID = llm.CallID(rand.Text())
		}
		made[i].ToolCall, taken[call.ID] = store.ToolCall(call), true
	}
	return made
}

// callTools gives each call of the last reply its outcome, in order.
func (a *attempt) callTools(ctx context.Context) error {
	for last := len(a.ledger().Replies) - 1; last >= 0; {
		calls := a.ledger().Replies[last].Calls
		i := slices.IndexFunc(calls, func(use store.ToolUse) bool { return use.Status == "" })
		if i < 0 {
			break
		}
		alter := func(change func(*store.ToolUse)) error {
			return a.record(ctx, func(_ *api.Task, ledger *store.TaskLedger) error {
				if use := &ledger.Replies[last].Calls[i]; use.Status == "" {
					change(use)
				}
				return nil
			})
		}
		calling, execution := telemetry.StartTool(ctx, telemetry.Call{ID: calls[i].ID, Name: calls[i].Name, Arguments: calls[i].Arguments})
		var collected attachment.Collector
		status, result, err := a.call(collected.Watch(calling), calls[:i], calls[i], alter)
		execution.End(ctx, string(status), result)
		if err != nil {
			return err
		}
		shown := collected.Keep(ctx, a.Store, store.RunBlobs(a.in.Hold.ID))
		if err := alter(func(use *store.ToolUse) { use.Status, use.Result, use.Attachments = status, result, shown }); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// call runs a tool, at most once unless its server says that it may be repeated. Alter changes the
// call's entry in the ledger, if that has no outcome yet.
func (a *attempt) call(ctx context.Context, before []store.ToolUse, use store.ToolUse, alter func(func(*store.ToolUse)) error) (store.ResultStatus, string, error) {
	switch {
	case ctx.Err() != nil:
		return "", "", ctx.Err()
	case use.StartedBy != "":
		return store.ResultUnknown, job.Unknown(job.CallerStopped), nil
	case slices.ContainsFunc(before, func(u store.ToolUse) bool { return u.Status == store.ResultUnknown }):
		return store.ResultSkipped, "Skipped: the outcome of an earlier call is unknown", nil
	}
	guarded := slices.ContainsFunc(a.tools.Tools(), func(t mcp.Tool) bool { return t.Name == use.Name && !t.Repeatable })
	if guarded {
		if err := a.markStarted(alter); err != nil {
			return "", "", err
		}
	}

	result, err := a.tools.Call(ctx, use.Name, use.Arguments)
	switch {
	case errors.Is(err, mcp.ErrNotSent):
		a.closeTools(false)
		return "", "", errors.Join(&job.DependencyError{Cause: err}, alter(func(use *store.ToolUse) { use.StartedBy = "" }))
	case err != nil && guarded:
		return store.ResultUnknown, job.Unknown(err.Error()), nil
	case err != nil && ctx.Err() != nil:
		return "", "", err
	case err != nil:
		result = mcp.Result{Text: err.Error(), IsError: true}
	}
	if result.IsError {
		return store.ResultError, a.tools.Annotate("Error: " + result.Text), nil
	}
	return store.ResultCompleted, a.tools.Annotate(result.Text), nil
}

// markStarted wins the right to make a call, or returns a conflict.
func (a *attempt) markStarted(alter func(func(*store.ToolUse)) error) error {
	token, won := rand.Text(), false
	err := alter(func(use *store.ToolUse) {
		if use.StartedBy == "" {
			use.StartedBy = token
		}
	})
	for _, reply := range a.ledger().Replies {
		won = won || slices.ContainsFunc(reply.Calls, func(use store.ToolUse) bool { return use.StartedBy == token })
	}
	if err == nil && !won {
		return fmt.Errorf("another attempt has made the call: %w", store.ErrConflict)
	}
	return err
}
