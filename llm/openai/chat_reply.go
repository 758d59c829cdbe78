package openai

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
	"github.com/dormouse/dormouse/llm/internal/exchange"
	"github.com/dormouse/dormouse/llm/internal/fallback"
)

// usageGrace is how long to wait for usage, which follows the finish reason.
const usageGrace = 10 * time.Second

// A chatReply is what the chunks so far add up to.
type chatReply struct {
	draft        *draft.Draft
	calls        chatCalls
	reasoning    reasoningState
	refused      bool
	finishReason string
	usage        *llm.Usage
	// counted is the draft's size when the usage came.
	counted int
}

func newChatReply(onDelta func(llm.Delta)) *chatReply {
	d := draft.New(onDelta)
	return &chatReply{draft: d, calls: chatCalls{draft: d, byIndex: map[int]*chatCall{}, byID: map[string]*chatCall{}}}
}

// receiveChat reads chunks to the end. [DONE] alone does not end a reply: some servers send it after an
// error, and some never send it.
func receiveChat(ctx context.Context, next func() ([]byte, error), t *transport, a *fallback.Attempt) (llm.Response, error) {
	r := newChatReply(a.OnDelta)
	for {
		data, err := next()
		if err != nil {
			r.calls.settle()
			if r.finishReason == "" && t.done {
				r.finishReason = r.inferFinish(a.Request.Options.MaxTokens)
			}
			if r.finishReason == "" || ctx.Err() != nil {
				return llm.Response{Usage: r.usage}, err
			}
			if errors.Is(err, io.EOF) {
				t.call.Drain()
			}
			return r.response(), nil
		}

		size, finished := r.draft.Size(), r.finishReason != ""
		if err := r.add(data); err != nil {
			return llm.Response{Usage: r.usage}, err
		}
		if r.draft.Size() > size {
			t.call.Progress()
		}
		if !finished && r.finishReason != "" {
			t.call.Linger(usageGrace)
		}
	}
}

// inferFinish is for gateways that end a good reply with usage and [DONE] alone. It returns "" unless
// the usage came last and every call is whole.
func (r *chatReply) inferFinish(maxTokens int) string {
	switch {
	case r.usage == nil || r.counted == 0 || r.counted < r.draft.Size():
		return ""
	case maxTokens > 0 && r.usage.OutputTokens >= int64(maxTokens):
		return llm.FinishLength
	case !r.calls.whole():
		return ""
	default:
		return "stop"
	}
}

func (r *chatReply) response() llm.Response {
	response := llm.Response{Message: r.draft.Message(), FinishReason: r.finishReason, Usage: r.usage}
	response.Message.Extra = r.reasoning.extra(response.Message.Reasoning)
	if r.refused {
		response.FinishReason = llm.FinishRefusal
	}
	return response
}

func (r *chatReply) add(data []byte) error {
	var c chunk
	if err := exchange.Decode(data, &c); err != nil {
		return err
	}
	usage := cmp.Or(c.Usage.usage(), c.Groq.Usage.usage())
	r.usage = cmp.Or(usage, r.usage)
	switch {
	case c.Error != nil:
		return exchange.Reported(c.Error)
	case c.Groq.Error != nil:
		return exchange.Reported(c.Groq.Error)
	case c.Object == "error":
		return exchange.Reported(data)
	}
	for _, choice := range c.Choices {
		if choice.Index != 0 {
			continue
		}
		if err := r.addChoice(choice); err != nil {
			return err
		}
	}
	if usage != nil {
		r.counted = r.draft.Size()
	}
	return r.draft.Err()
}

func (r *chatReply) addChoice(c choice) error {
	if c.Error != nil {
		return exchange.Reported(c.Error)
	}
	switch reason := strings.ToLower(c.FinishReason); {
	case slices.Contains([]string{"error", "abort", "insufficient_system_resource", "network_error"}, reason):
		return &llm.Error{Kind: llm.Transient, Message: "the server gave up on the reply: " + c.FinishReason}
	case strings.Contains(reason, "malformed_function_call"): // Gemini.
		return &llm.Error{Kind: llm.Malformed, Message: "the server could not read the model's tool call"}
	}
	r.finishReason = cmp.Or(c.FinishReason, r.finishReason)

	switch {
	case c.Delta != nil:
		r.addDelta(c.Delta)
	case c.Message != nil && r.draft.Size() == 0:
		for i := range c.Message.ToolCalls {
			c.Message.ToolCalls[i].Index = &i
		}
		r.addDelta(c.Message)
	}
	return nil
}

func (r *chatReply) addDelta(d *delta) {
	r.refused = r.refused || d.Refusal != ""
	r.reasoning.add(d, r.draft)
	r.draft.AddReasoning(string(d.Content.thinking))
	r.draft.AddContent(string(d.Content.text) + d.Refusal)
	for _, piece := range d.ToolCalls {
		r.calls.add(piece)
	}
}
