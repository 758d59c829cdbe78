package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/store"
)

// maxOutputBytes is the most that runtime.finish may be given, so that a turn's result fits in a payload.
const maxOutputBytes = 128 << 10

type finishArgs struct {
	Value json.RawMessage `json:"value"`
	// Validated means that the value has been through the class that [host.finish] answered with.
	Validated bool `json:"validated"`
}

// finish accepts the turn's output. It counts only if the cell is then seen to end there.
func (h *host) finish(ctx context.Context, request kernel.Call, args finishArgs) (json.RawMessage, error) {
	output := encode(args.Value)
	if len(output) > maxOutputBytes {
		return nil, refusef("runtime.finish: the value is %d bytes as JSON, and the limit is %d: write it to a file", len(output), maxOutputBytes)
	}
	if text := h.row.Settings.ResultSchema; text != "" {
		wanted, err := schema.Compile([]byte(text))
		if err == nil {
			err = wanted.Check(output)
		}
		if err != nil {
			return nil, refusef("runtime.finish: the value does not fit result_schema: %v", err)
		}
	}
	if h.row.Parent != "" && !args.Validated {
		task, err := h.Store.FollowUp(ctx, h.run.Session)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		if task.ResultClass != "" && task.Outcome == nil { // The kernel runs its validators, and calls again.
			return encode(map[string]string{"packed": task.ResultClass, "text": string(output)}), nil
		}
	}
	return h.reply(ctx, request, entry{Output: output}, nil)
}

type resultArgs struct {
	Handle string `json:"handle"`
}

// outcome is what runtime.result gives. It has every key, whatever the follow-up's kind.
type outcome struct {
	Status string          `json:"status"`
	Output json.RawMessage `json:"output"`
	Error  string          `json:"error"`
	Said   []string        `json:"said"`
	Notes  string          `json:"notes"`
	Usage  api.Usage       `json:"usage"`
	By     string          `json:"by"`
	Reason string          `json:"reason"`
}

// result gives the outcome of one of the session's follow-ups.
func (h *host) result(ctx context.Context, _ kernel.Call, args resultArgs) (json.RawMessage, error) {
	e, err := h.Store.FollowUp(ctx, args.Handle)
	switch {
	case errors.Is(err, store.ErrNotFound) && h.askedFor(args.Handle):
	case errors.Is(err, store.ErrNotFound), err == nil && (e.Session != h.run.Session || e.Kind == store.FollowUpDelivery):
		return nil, refusef("runtime.result: %.100q is not the handle of a child or a hold of this session", args.Handle)
	case err != nil:
		return nil, err
	}
	if e.Outcome == nil {
		return encode(map[string]string{"pending": args.Handle + " has not ended yet. Call `await runtime.wait()`: its outcome will wake you."}), nil
	}
	o := e.Outcome
	value := outcome{Status: o.Status, Output: o.Output, Error: o.Error, Said: append([]string{}, o.Said...), Notes: o.Notes, Usage: o.Usage}
	if e.Verdict != nil {
		value.By, value.Reason = e.Verdict.By, e.Verdict.Reason
	}
	if e.Kind == store.FollowUpSpeech && e.Verdict.Approved {
		value.Said = []string{cmp.Or(e.Verdict.Text, e.Text)}
	}
	return encode(map[string]outcome{"value": value}), nil
}

// askedFor reports whether the running cell has asked for a follow-up, which is filed only at its end.
func (h *host) askedFor(id string) bool {
	return slices.ContainsFunc(h.running.Calls, func(call store.Call) bool {
		var got struct{ ID, Handle string }
		return json.Unmarshal(call.Reply, &got) == nil && id != "" && cmp.Or(got.ID, got.Handle) == id
	})
}
