package chain

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/telemetry"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// taskKey names the owner of a task's connection to its tools.
type taskKey struct {
	own  Ownership
	task int
}

func (a *attempt) taskKey() taskKey { return taskKey{a.in.Ownership, a.in.Task} }

func (a *attempt) openTools(ctx context.Context) error {
	names := a.task().Template.MCPTools
	if len(names) == 0 {
		return nil
	}
	if err := a.Sponsor.PermitTools(ctx, a.in.Ownership.ID, names); err != nil {
		return err
	}
	used := slices.ContainsFunc(a.ledger().Replies, func(r store.Reply) bool { return len(r.Calls) > 0 && r.Calls[0].Status != "" })
	a.tools = &toolbox.Set{Used: used, Context: whole(a.run, a.batch).Context}
	err := a.Toolbox.Connect(ctx, a.tools, a.taskKey(), names)
	a.request.Tools = a.tools.Tools()
	return err
}

// followOptions opens the task's tools again if the worker has new options, which may take one away or have it need
// approval. The connection stays, unless a server's settings have changed.
func (a *attempt) followOptions(ctx context.Context) error {
	latest := a.Latest()
	if latest == a.Runner || a.tools == nil {
		return nil
	}
	a.Runner = latest
	a.tools.KeepOpen()
	return a.openTools(ctx)
}

// closeTools keeps the connection if another attempt is to follow, as a server may hold state in it.
func (a *attempt) closeTools(again bool) {
	switch {
	case a.tools == nil:
	case again:
		a.tools.KeepOpen()
	default:
		a.tools.Close()
	}
}

// uses returns calls as the ledger keeps them. It gives a new id to each call whose own is missing or
// taken, as providers refuse those.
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
		made[i].ToolCall = store.ToolCall(call)
		taken[call.ID] = true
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
		if err := a.followOptions(ctx); err != nil {
			return err
		}
		if err := a.call(ctx, last, i); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// call gives one call of a reply its outcome.
func (a *attempt) call(ctx context.Context, reply, i int) error {
	use := func() store.ToolUse { return a.ledger().Replies[reply].Calls[i] }
	alter := func(ctx context.Context, change func(*store.ToolUse)) error {
		return a.record(ctx, func(_ *api.Task, ledger *store.TaskLedger) error {
			if use := &ledger.Replies[reply].Calls[i]; use.Status == "" {
				change(use)
			}
			return nil
		})
	}
	ctx, execution := telemetry.StartTool(ctx, telemetry.Call{ID: use().ID, Name: use().Name, Arguments: use().Arguments})
	defer func() { execution.End(ctx, string(use().Status), use().Result) }()

	if slices.ContainsFunc(a.ledger().Replies[reply].Calls[:i], func(u store.ToolUse) bool { return u.Status == store.ResultUnknown }) {
		return alter(ctx, func(use *store.ToolUse) {
			use.Status, use.Result = store.ResultSkipped, "Skipped: the outcome of an earlier call is unknown"
		})
	}
	var collected attachment.Collector
	_, err := a.tools.Prepare(use().Name, nil, []byte(use().Arguments)).Make(collected.Watch(ctx), toolbox.Ledger{
		Mark: func(ctx context.Context, attempt string) (string, error) {
			err := alter(ctx, func(use *store.ToolUse) { use.StartedBy = cmp.Or(use.StartedBy, attempt) })
			return use().StartedBy, err
		},
		Record: func(ctx context.Context, outcome toolbox.Outcome) error {
			if outcome.Unsent {
				unmark := func(use *store.ToolUse) { use.StartedBy = "" }
				return errors.Join(&job.DependencyError{Cause: errors.New(outcome.Error)}, alter(ctx, unmark))
			}
			shown := collected.Keep(ctx, a.Store, store.RunBlobs(a.in.Ownership.ID))
			return alter(ctx, func(use *store.ToolUse) {
				use.Status, use.Result = toolResult(outcome)
				use.Attachments = shown
			})
		},
	})
	return err
}

func toolResult(outcome toolbox.Outcome) (store.ResultStatus, string) {
	switch outcome.Status {
	case store.CallCompleted:
		return store.ResultCompleted, outcome.Text
	case store.CallUnknown:
		return store.ResultUnknown, toolbox.Unknown(outcome.Error)
	default:
		return store.ResultError, "Error: " + outcome.Error
	}
}
