package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"

	"github.com/dormouse/dormouse/internal/crashpoint"
	"github.com/dormouse/dormouse/internal/errand"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/workbench"
)

type toolArgs struct {
	Name   string            `json:"name"`
	Args   []json.RawMessage `json:"args"`
	Kwargs json.RawMessage   `json:"kwargs"`
}

// toolReply has one of its fields set.
type toolReply struct {
	Value   json.RawMessage `json:"value,omitempty"`
	Error   string          `json:"error,omitempty"`
	Unknown string          `json:"unknown,omitempty"`
	Handle  string          `json:"handle,omitempty"`
}

func replyOf(outcome store.Outcome) toolReply {
	switch store.CallStatus(outcome.Status) {
	case store.CallCompleted:
		if outcome.Output == nil {
			return toolReply{Value: encode(nil)}
		}
		return toolReply{Value: outcome.Output}
	case store.CallUnknown:
		return toolReply{Unknown: job.Unknown(outcome.Error)}
	}
	return toolReply{Error: cmp.Or(outcome.Error, "the tool failed, and did not say why")}
}

// callTool makes a cell's tool call, at most once unless the tool may be repeated.
func (h *host) callTool(ctx context.Context, request workbench.Call, args toolArgs) (json.RawMessage, error) {
	call, err := h.Errands.Toolbox.Prepare(ctx, h.run.Session, h.profile.Grant, args.Name, args.Args, args.Kwargs)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	harmless := err == nil && call.Repeatable && !call.Approval
	switch {
	case h.mode == inCheck && err != nil:
		return encode(replyOf(errand.Called(nil, err))), nil //nolint:nilerr // It is the cell's to hear.
	case harmless:
		return h.callAgain(ctx, request, call)
	case h.mode == inCheck:
		return nil, refusef("tools.%s has effects, and a wait's condition may be checked twice: return true, and call it when you wake", call.Name)
	case h.mode == inStop:
		return nil, errStopping
	case err != nil: // It is marked all the same, or it could speak for an attempt that got further.
		return h.callOnce(ctx, request, args.Name, args.Kwargs, func(context.Context) (json.RawMessage, error) { return nil, err })
	case call.Approval:
		return h.holdCall(ctx, request, call)
	}
	return h.callOnce(ctx, request, call.Name, call.Arguments, errand.Traced(call))
}

// callAgain keeps only a preview of the reply, as another attempt can get a new one.
func (h *host) callAgain(ctx context.Context, request workbench.Call, call *toolbox.Call) (json.RawMessage, error) {
	if h.mode == inCheck {
		outcome := errand.Called(errand.Traced(call)(ctx))
		return encode(replyOf(outcome)), ctx.Err()
	}
	outcome := errand.Called(errand.Traced(call)(h.collected.Watch(ctx)))
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	pictures := h.takeCollected(ctx)
	if _, err := h.note(ctx, request, entry{Call: h.event("tools."+call.Name, call.Arguments, outcome), Pictures: pictures, Unkept: true}, nil); err != nil {
		return nil, err
	}
	return encode(replyOf(outcome)), nil
}

// callOnce marks the call as started before it runs. Whoever finds another's mark says that nobody knows.
func (h *host) callOnce(ctx context.Context, request workbench.Call, name string, arguments json.RawMessage,
	run func(context.Context) (json.RawMessage, error),
) (json.RawMessage, error) {
	outcome := store.Outcome{Status: string(store.CallUnknown), Error: job.CallerStopped}
	mark, attempt := request, rand.Text()
	mark.Seq = -request.Seq
	standing, err := h.note(ctx, mark, entry{Call: h.event("tools."+name, arguments, outcome), Attempt: attempt}, nil)
	if err != nil {
		return nil, err
	}
	if entryOf(standing).Attempt == attempt {
		crashpoint.Pass(crashpoint.ToolMarked, h.run.Session)
		outcome = errand.Called(run(h.collected.Watch(ctx)))
		crashpoint.Pass(crashpoint.ToolEnded, h.run.Session)
	}
	pictures := h.takeCollected(ctx)
	return h.reply(ctx, request, entry{Call: h.event("tools."+name, arguments, outcome), Pictures: pictures}, replyOf(outcome))
}

// holdCall asks a person, once the cell's result is committed.
func (h *host) holdCall(ctx context.Context, request workbench.Call, call *toolbox.Call) (json.RawMessage, error) {
	hold := h.Errands.New(store.ErrandCall, job.DerivedID(errand.CallPrefix, h.running.ID, request.Seq), h.run.Session, h.running.ID)
	hold.Call, hold.Reason = &store.HeldCall{Name: call.Name, Arguments: call.Arguments}, "the tool needs approval"
	return h.handle(ctx, request, hold, h.event("tools."+call.Name, call.Arguments, store.Outcome{Status: string(store.CallHeld)}))
}

// handle records that the cell has asked for an errand, and gives it the errand's id.
func (h *host) handle(ctx context.Context, request workbench.Call, asked store.Errand, event *store.HostCall) (json.RawMessage, error) {
	event.Errand = asked.ID
	return h.reply(ctx, request, entry{Call: event, Errand: &asked}, toolReply{Handle: asked.ID})
}

func (h *host) event(name string, arguments json.RawMessage, outcome store.Outcome) *store.HostCall {
	event := errand.Record(name, arguments, outcome)
	event.ExecutionID = h.running.ID
	return &event
}
