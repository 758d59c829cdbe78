package modeltest

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/dormouse/dormouse/llm"
)

func (r *Request) parseChat() error {
	var body struct {
		Model    string
		Effort   string `json:"reasoning_effort"`
		Messages []struct {
			Role       llm.Role
			Content    parts
			Reasoning  string `json:"reasoning_content"`
			ToolCallID string `json:"tool_call_id"`
			ToolCalls  []struct {
				ID       string
				Function struct{ Name, Arguments string }
			} `json:"tool_calls"`
		}
		Tools []struct{ Function llm.Tool }
	}
	if err := json.Unmarshal(r.Body, &body); err != nil {
		return err
	}

	r.Model = body.Model
	for _, tool := range body.Tools {
		r.Tools = append(r.Tools, tool.Function)
	}
	for _, m := range body.Messages {
		message, err := m.Content.message(m.Role)
		if err != nil {
			return err
		}
		if m.Role != llm.RoleUser && len(message.Attachments) > 0 {
			return errors.New("only a user's message may have more than text")
		}
		message.Reasoning, message.ToolCallID = m.Reasoning, m.ToolCallID
		for _, call := range m.ToolCalls {
			message.ToolCalls = append(message.ToolCalls,
				llm.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments})
		}
		r.Messages = append(r.Messages, message)
	}

	switch {
	case strings.HasSuffix(r.Model, Mistral):
		return checkMistral(r.Messages)
	case r.Model == Current && len(r.Tools) > 0:
		return unsupportedError("Function tools are not supported for this model in /v1/chat/completions. Please use /v1/responses instead.")
	case (r.Model == Current || r.Model == Strict) && r.Field("max_tokens") != "":
		return unsupportedError("Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
	}
	return r.checkOptions(body.Effort)
}

var mistralID = regexp.MustCompile(`^[a-zA-Z0-9]{9}$`)

func checkMistral(messages []llm.Message) error {
	for i, m := range messages {
		if m.Role == llm.RoleTool && !mistralID.MatchString(m.ToolCallID) {
			return unsupportedError(fmt.Sprintf("Tool call id was %s but must be a-z, A-Z, 0-9, with a length of 9.", m.ToolCallID))
		}
		if i > 0 && m.Role == llm.RoleUser && messages[i-1].Role == llm.RoleTool {
			return unsupportedError("Unexpected role 'user' after role 'tool'")
		}
	}
	return nil
}

func (r Reply) chatStream() (s stream) {
	add := func(delta object) {
		s.deltas = append(s.deltas, object{"choices": []object{{"index": 0, "delta": delta}}})
	}
	add(object{"role": "assistant"})
	for _, text := range halves(r.Reasoning) {
		add(object{"reasoning_content": text})
	}
	for _, text := range halves(r.Content) {
		add(object{"content": text})
	}
	for i, call := range r.Calls {
		add(object{"tool_calls": []object{{"index": i, "id": call.ID, "type": "function", "function": object{"name": call.Name}}}})
		for _, text := range halves(call.Arguments) {
			add(object{"tool_calls": []object{{"index": i, "function": object{"arguments": text}}}})
		}
	}

	s.end = []object{{"choices": []object{{"index": 0, "delta": object{}, "finish_reason": r.finishReason()}}}}
	if usage := r.usage(); !r.NoUsage {
		s.end = append(s.end, object{"choices": []object{}, "usage": object{
			"prompt_tokens":             usage.InputTokens,
			"completion_tokens":         usage.OutputTokens,
			"total_tokens":              usage.InputTokens + usage.OutputTokens,
			"prompt_tokens_details":     object{"cached_tokens": usage.CachedTokens, "cache_write_tokens": usage.CacheWriteTokens},
			"completion_tokens_details": object{"reasoning_tokens": usage.ReasoningTokens},
		}})
	}
	return s
}
