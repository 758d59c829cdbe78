package modeltest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/llm"
)

type messagesBody struct {
	Model     string
	MaxTokens int `json:"max_tokens"`
	System    parts
	Messages  []struct {
		Role    llm.Role
		Content parts
	}
	Tools []struct {
		Name, Description string
		Schema            json.RawMessage `json:"input_schema"`
	}
	ToolChoice   struct{ Type string } `json:"tool_choice"`
	Thinking     struct{ Type string }
	OutputConfig struct {
		Effort string
		Format struct{ Schema object }
	} `json:"output_config"`
}

func (r *Request) parseMessages() error {
	var body messagesBody
	if err := json.Unmarshal(r.Body, &body); err != nil {
		return err
	}
	if r.Header.Get("Anthropic-Version") == "" || body.MaxTokens < 1 {
		return errors.New("a request needs anthropic-version and max_tokens")
	}
	if n := len(body.Messages); n == 0 || body.Messages[0].Role != llm.RoleUser || body.Messages[n-1].Role != llm.RoleUser {
		return errors.New("the first and the last message must be the user's")
	}

	r.Model, r.binding = body.Model, sign(body.System, body.Tools)
	for _, tool := range body.Tools {
		r.Tools = append(r.Tools, llm.Tool{Name: tool.Name, Description: tool.Description, Parameters: tool.Schema})
	}
	if len(body.System) > 0 {
		system, _ := body.System.message(llm.RoleSystem) // It has only text.
		r.Messages = append(r.Messages, system)
	}
	for i, m := range body.Messages {
		add := r.addUserBlocks
		if m.Role == llm.RoleAssistant {
			add = r.addAssistantBlocks
		}
		if len(m.Content) == 0 || slices.ContainsFunc(m.Content, func(p part) bool { return p.Type == "text" && strings.TrimSpace(p.Text) == "" }) {
			return fmt.Errorf("messages.%d: content must not be empty, nor any text in it", i)
		}
		if err := add(m.Content); err != nil {
			return fmt.Errorf("messages.%d: %w", i, err)
		}
		r.binding = sign(r.binding, m)
	}
	return r.checkMessagesOptions(body)
}

func (r *Request) checkMessagesOptions(body messagesBody) error {
	unenforceable := func(s object) bool {
		_, bounded := s["minimum"].(float64)
		_, long := s["maxLength"].(float64)
		return bounded || long || s["type"] == "object" && s["additionalProperties"] != false
	}
	switch {
	case anyObject(body.OutputConfig.Format.Schema, unenforceable):
		return errors.New("output_config.format.schema has an open object, or a bound")
	case body.ToolChoice.Type == "any" || body.ToolChoice.Type == "tool":
		return unsupportedError("tool_choice: a forced tool is not supported for this model")
	case body.Thinking.Type == "disabled" || body.Thinking.Type == "enabled":
		return unsupportedError(fmt.Sprintf("thinking.type: %q is not supported for this model", body.Thinking.Type))
	case !slices.Contains([]string{"", "low", "medium", "high", "xhigh", "max"}, body.OutputConfig.Effort):
		return unsupportedError("output_config.effort: Input should be 'low', 'medium', 'high', 'xhigh' or 'max'")
	}
	return r.refuseFields("temperature", "top_p", "top_k")
}

// addUserBlocks makes a message of each result, and of each text with the attachments after it.
func (r *Request) addUserBlocks(blocks parts) error {
	for len(blocks) > 0 {
		n := 1
		m, err := blocks[0].Content.message(llm.RoleTool)
		m.ToolCallID = blocks[0].ToolUseID
		if blocks[0].Type != "tool_result" {
			for n < len(blocks) && (blocks[n].dataURL() != "" || n+1 < len(blocks) && blocks[n+1].dataURL() != "") {
				n++
			}
			m, err = blocks[:n].message(llm.RoleUser)
		}
		if err != nil {
			return err
		}
		r.Messages, blocks = append(r.Messages, m), blocks[n:]
	}
	return nil
}

func (r *Request) addAssistantBlocks(blocks parts) error {
	m := llm.Message{Role: llm.RoleAssistant}
	for i, block := range blocks {
		switch {
		case block.Type == "thinking" && block.Signature != sign(r.binding, block.Thinking):
			return errors.New("invalid `signature` in `thinking` block: it was changed, or is bound to a different conversation")
		case block.Type == "thinking" && i+1 == len(blocks):
			return errors.New("the final block in an assistant message cannot be `thinking`")
		case block.Type == "thinking":
			m.Reasoning += block.Thinking
			r.Signed++
		case block.Type == "tool_use" && (len(r.Tools) == 0 || !legalName.MatchString(block.ID) || block.Input[0] != '{'):
			return errors.New("a tool_use needs tools, a plain id and an object for its input")
		case block.Type == "tool_use":
			m.ToolCalls = append(m.ToolCalls, llm.ToolCall{ID: block.ID, Name: block.Name, Arguments: string(block.Input)})
		default:
			m.Content += block.Text
		}
	}
	r.Messages = append(r.Messages, m)
	return nil
}

// messagesStream always begins with signed thinking, as a current model's does, even if it has no text.
func (r Reply) messagesStream(binding string) (s stream) {
	usage, index := r.usage(), 0
	if r.NoUsage {
		usage = llm.Usage{}
	}
	add := func(start object, deltaType, field, text string, last ...object) {
		s.deltas = append(s.deltas, object{"type": "content_block_start", "index": index, "content_block": start})
		var deltas []object
		for _, half := range halves(text) {
			deltas = append(deltas, object{"type": deltaType, field: half})
		}
		for _, delta := range append(deltas, last...) {
			s.deltas = append(s.deltas, object{"type": "content_block_delta", "index": index, "delta": delta})
		}
		s.deltas = append(s.deltas, object{"type": "content_block_stop", "index": index}, object{"type": "ping"})
		index++
	}
	s.deltas = []object{{"type": "message_start", "message": object{"role": "assistant", "usage": object{
		"input_tokens":            usage.InputTokens - usage.CachedTokens - usage.CacheWriteTokens,
		"cache_read_input_tokens": usage.CachedTokens, "cache_creation_input_tokens": usage.CacheWriteTokens,
	}}}}
	add(object{"type": "thinking", "thinking": "", "signature": ""}, "thinking_delta", "thinking", r.Reasoning,
		object{"type": "signature_delta", "signature": sign(binding, r.Reasoning)})
	if r.Content != "" {
		add(object{"type": "text", "text": ""}, "text_delta", "text", r.Content)
	}
	for _, call := range r.Calls {
		add(object{"type": "tool_use", "id": call.ID, "name": call.Name, "input": object{}}, "input_json_delta", "partial_json", call.Arguments)
	}

	reason := map[string]string{"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}[r.finishReason()]
	s.end = []object{
		{"type": "message_delta", "delta": object{"stop_reason": cmp.Or(reason, r.FinishReason)}, "usage": object{
			"output_tokens": usage.OutputTokens, "output_tokens_details": object{"thinking_tokens": usage.ReasoningTokens},
		}},
		{"type": "message_stop"},
	}
	return s
}
