package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/store"
)

// execution is what runtime.inspect tells of an earlier cell.
type execution struct {
	ID     string             `json:"execution_id"`
	At     string             `json:"at"`
	Status store.ResultStatus `json:"status"`
	Speech []receipt          `json:"speech"`
	Step   int                `json:"step"`
	// Code is the start of the cell.
	Code string `json:"code"`

	// sent means that it reached a kernel, and then seq is its result's.
	sent bool
	seq  int64
}

// host answers what a running cell asks of the worker. Whatever has an effect is recorded in the
// ledger before the cell hears of it, and a call that an earlier attempt recorded gets the same answer.
type host struct {
	*session
	running   store.Execution
	stepsLeft int
	budget    api.Duration
	mode      mode
	// pictures counts those in its tools' results.
	pictures atomic.Int32
	// unheard are the tool calls that the cell stopped waiting for.
	unheard []*cellCall
}

// mode says what a host lets its cell do.
type mode int

const (
	inCell mode = iota
	// inStop is a cell that is being stopped. It may speak, but must start nothing that it would not hear of.
	inStop
	// inCheck is a wait's condition. It has no ledger, so it may do only what can be done twice.
	inCheck
)

func refusef(format string, args ...any) error {
	return &kernel.CallError{Message: fmt.Sprintf(format, args...)}
}

func (h *host) answer(ctx context.Context, request kernel.Call) (json.RawMessage, error) {
	if request.Seq < 1 {
		return nil, refusef("the call has no number")
	}
	if earlier, ok := h.recordedAs(request.Seq); ok && !entryOf(earlier).Unkept {
		return earlier.Reply, nil
	}
	switch request.Method {
	case kernel.MethodInspect:
		return h.inspect(), nil
	case kernel.MethodSearch:
		return withArgs(ctx, request, h.search)
	case kernel.MethodResult:
		return withArgs(ctx, request, h.result)
	case kernel.MethodTools:
		return encode(h.briefing.Tools), nil
	case kernel.MethodTool:
		return withArgs(ctx, request, h.callTool)
	}
	switch {
	case h.mode == inCheck:
		return nil, refusef("%.60s does not work in a wait's condition, which may be checked twice: return true, and do it when you wake", request.Method)
	case request.Method == kernel.MethodSend:
		return withArgs(ctx, request, h.send)
	case h.mode == inStop:
		return nil, errStopping
	case request.Method == kernel.MethodSpawn:
		return withArgs(ctx, request, h.spawn)
	case request.Method == kernel.MethodChain:
		return withArgs(ctx, request, h.startChain)
	case request.Method == kernel.MethodFinish:
		return withArgs(ctx, request, h.finish)
	}
	return nil, refusef("the host has no method %.60q", request.Method)
}

var errStopping = refusef("the cell is being stopped, so the call was not made")

// withArgs decodes a call's arguments for the method that answers it.
func withArgs[Args any](ctx context.Context, request kernel.Call,
	method func(context.Context, kernel.Call, Args) (json.RawMessage, error),
) (json.RawMessage, error) {
	var args Args
	if err := json.Unmarshal(request.Args, &args); err != nil {
		return nil, refusef("%s: %.300v", request.Method, err)
	}
	return method(ctx, request, args)
}

func (h *host) inspect() json.RawMessage {
	return encode(map[string]any{
		"now":        instant(h.Now()),
		"session":    h.run.Session,
		"step":       h.row.Step,
		"steps_left": h.stepsLeft,
		"usage":      h.row.Usage,
		"executions": append([]execution{}, h.recent...),
	})
}

func (h *host) recordedAs(seq int) (store.Call, bool) {
	i := slices.IndexFunc(h.running.Calls, func(c store.Call) bool { return c.Seq == seq })
	if i < 0 {
		return store.Call{}, false
	}
	return h.running.Calls[i], true
}

// note puts a call in the ledger, and returns the record that stands.
func (h *host) note(ctx context.Context, request kernel.Call, e entry, reply any) (store.Call, error) {
	ctx, cancel := job.Uncancelled(ctx)
	defer cancel()
	call := store.Call{Seq: request.Seq, Method: request.Method, Args: encode(e), Reply: encode(reply)}
	recorded, err := h.Store.RecordCall(ctx, h.run.Session, h.running.ID, call)
	if err == nil && (e.FollowUp != nil || request.Method == kernel.MethodSend) { // Later calls of the cell may ask after it.
		h.running.Calls = append(h.running.Calls, recorded)
	}
	crashpoint.Pass(crashpoint.CallRecorded, h.run.Session)
	return recorded, err
}

// reply is [host.note] for a call that is answered with what it records.
func (h *host) reply(ctx context.Context, request kernel.Call, e entry, reply any) (json.RawMessage, error) {
	recorded, err := h.note(ctx, request, e, reply)
	return recorded.Reply, err
}
