package modeltest

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/dormouse/dormouse/llm"
)

// write sends the reply as OpenAI would. Write errors mean that the client has
// left, which is its right.
func (r Reply) write(ctx context.Context, w http.ResponseWriter) {
	maps.Copy(w.Header(), r.Header)
	if r.Status != 0 {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(r.Status)
		_, _ = io.WriteString(w, r.Body)
		return
	}

	w.Header().Set("Content-Type", "text/event-stream")
	send := func(data string) { _, _ = io.WriteString(w, "data: "+data+"\n\n") }
	for _, delta := range r.deltas() {
		send(encode(object{"choices": []object{{"index": 0, "delta": delta}}}))
	}
	if r.Hang {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-r.Release:
		case <-ctx.Done():
			return
		}
	}
	if r.Cut {
		return
	}

	send(encode(object{"choices": []object{{"index": 0, "delta": object{}, "finish_reason": r.finishReason()}}}))
	if !r.NoUsage {
		send(encode(object{"choices": []object{}, "usage": r.usage()}))
	}
	send("[DONE]")
}

func (r Reply) deltas() []object {
	deltas := []object{{"role": "assistant"}}
	for _, text := range halves(r.Reasoning) {
		deltas = append(deltas, object{"reasoning_content": text})
	}
	for _, text := range halves(r.Content) {
		deltas = append(deltas, object{"content": text})
	}
	for i, call := range r.Calls {
		deltas = append(deltas, object{"tool_calls": []object{
			{"index": i, "id": call.ID, "type": "function", "function": object{"name": call.Name}},
		}})
		for _, text := range halves(call.Arguments) {
			deltas = append(deltas, object{"tool_calls": []object{{"index": i, "function": object{"arguments": text}}}})
		}
	}
	return deltas
}

// halves cuts text in two, between characters, so that clients must join deltas.
func halves(text string) []string {
	middle := len(text) / 2
	for middle > 0 && !utf8.RuneStart(text[middle]) {
		middle--
	}
	return slices.DeleteFunc([]string{text[:middle], text[middle:]}, func(half string) bool { return half == "" })
}

func (r Reply) finishReason() string {
	if len(r.Calls) > 0 {
		return cmp.Or(r.FinishReason, "tool_calls")
	}
	return cmp.Or(r.FinishReason, "stop")
}

func (r Reply) usage() object {
	usage := cmp.Or(r.Usage, &llm.Usage{InputTokens: InputTokens, OutputTokens: OutputTokens})
	return object{
		"prompt_tokens":             usage.InputTokens,
		"completion_tokens":         usage.OutputTokens,
		"total_tokens":              usage.InputTokens + usage.OutputTokens,
		"prompt_tokens_details":     object{"cached_tokens": usage.CachedTokens},
		"completion_tokens_details": object{"reasoning_tokens": usage.ReasoningTokens},
	}
}
