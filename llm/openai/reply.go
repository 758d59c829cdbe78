package openai

import (
	"cmp"
	"encoding/json"
	"strings"

	goopenai "github.com/sashabaranov/go-openai"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
	"github.com/dormouse/dormouse/llm/internal/exchange"
)

// A reply is what the chunks so far add up to.
type reply struct {
	draft        *draft.Draft
	reasoning    reasoningState
	finishReason string
	usage        *llm.Usage

	byIndex map[int]*draft.Call
	byID    map[string]*draft.Call
	latest  *draft.Call
}

func newReply(onDelta func(llm.Delta)) *reply {
	return &reply{draft: draft.New(onDelta), byIndex: map[int]*draft.Call{}, byID: map[string]*draft.Call{}}
}

func (r *reply) response() llm.Response {
	message := r.draft.Message()
	message.Extra = r.reasoning.extra(message.Reasoning)
	return llm.Response{Message: message, FinishReason: r.finishReason, Usage: r.usage}
}

func (r *reply) add(data []byte) error {
	var c chunk
	if err := json.Unmarshal(data, &c); err != nil {
		// Skipping it could drop a line from the middle of a cell.
		return &llm.Error{Kind: llm.Transient, Message: "the server sent a chunk that cannot be read: " + err.Error()}
	}
	r.addUsage(c.Usage)
	if c.Error != nil {
		return exchange.Reported(c.Error)
	}
	if c.Object == "error" {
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
	return r.draft.Err()
}

func (r *reply) addUsage(usage *goopenai.Usage) {
	if usage == nil || usage.PromptTokens+usage.CompletionTokens == 0 {
		return // Some servers fill the field with zeros when they do not know.
	}
	r.usage = &llm.Usage{InputTokens: int64(usage.PromptTokens), OutputTokens: int64(usage.CompletionTokens)}
	if details := usage.PromptTokensDetails; details != nil {
		r.usage.CachedTokens = int64(details.CachedTokens)
	}
	if details := usage.CompletionTokensDetails; details != nil {
		r.usage.ReasoningTokens = int64(details.ReasoningTokens)
	}
}

func (r *reply) addChoice(c choice) error {
	if c.Error != nil {
		return exchange.Reported(c.Error)
	}
	switch c.FinishReason {
	case "error", "abort", "insufficient_system_resource": // OpenRouter, vLLM, DeepSeek.
		return &llm.Error{Kind: llm.Transient, Message: "the server gave up on the reply: " + c.FinishReason}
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

func (r *reply) addDelta(d *delta) {
	r.reasoning.add(d, r.draft)
	r.draft.AddReasoning(string(d.Content.thinking))
	r.draft.AddContent(string(d.Content.text) + d.Refusal)
	for _, piece := range d.ToolCalls {
		r.addCall(piece)
	}
}

func (r *reply) addCall(piece callDelta) {
	call := r.find(piece)
	if call == nil || startsAnother(piece, call) {
		call = r.draft.AddCall()
	}
	r.latest = call
	if piece.Index != nil {
		r.byIndex[*piece.Index] = call
	}
	if call.ID == "" && piece.ID != "" {
		call.ID, r.byID[piece.ID] = piece.ID, call
		r.draft.Charge(len(piece.ID))
	}
	if call.Name == "" {
		call.Name = piece.Function.Name
		r.draft.Charge(len(call.Name))
	}
	if piece.ExtraContent != nil {
		call.Extra = json.RawMessage(piece.ExtraContent)
		r.draft.Charge(len(call.Extra))
	}
	r.draft.AddArguments(call, string(piece.Function.Arguments))
}

// find returns the call that a piece points at, if any. Gemini sends no index.
func (r *reply) find(piece callDelta) *draft.Call {
	switch {
	case piece.Index != nil:
		return r.byIndex[*piece.Index]
	case piece.ID != "":
		return r.byID[piece.ID]
	default:
		return r.latest
	}
}

// startsAnother reports whether a piece is a new call in the place of an old
// one, as from servers that give each call index 0. A name alone is no sign of
// that, because other servers repeat it in each piece.
func startsAnother(piece callDelta, call *draft.Call) bool {
	if piece.ID != "" && call.ID != "" && piece.ID != call.ID {
		return true
	}
	anonymous := piece.Index == nil && piece.ID == ""
	opens := strings.HasPrefix(string(piece.Function.Arguments), "{")
	return piece.Function.Name != "" && (opens || anonymous) && draft.IsObject(call.Arguments())
}
