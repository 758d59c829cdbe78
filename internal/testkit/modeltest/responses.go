package modeltest

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/dormouse/dormouse/llm"
)

type inputItem struct {
	Type, ID, Name, Arguments string
	Role                      llm.Role
	Content, Output, Summary  parts
	CallID                    string `json:"call_id"`
	EncryptedContent          string `json:"encrypted_content"`
}

func (r *Request) parseResponses() error {
	var body struct {
		Model     string
		Store     *bool
		Reasoning struct{ Effort string }
		Input     []inputItem
		Tools     []llm.Tool
	}
	if err := json.Unmarshal(r.Body, &body); err != nil {
		return err
	}
	if body.Store == nil || *body.Store {
		return errors.New("the request lets the server store the conversation")
	}
	if err := r.refuseFields("messages", "stop", "seed", "max_tokens", "response_format", "reasoning_effort"); err != nil {
		return errors.New(err.Error()) // No model takes these.
	}

	r.Model, r.Tools = body.Model, body.Tools
	reasoning := "" // the id of the reasoning that the reply's other items belong to
	for i, item := range body.Input {
		if item.Type == "reasoning" {
			reasoning = item.ID
			if i+1 == len(body.Input) || !strings.HasSuffix(body.Input[i+1].ID, item.ID) {
				return fmt.Errorf("item %s of type 'reasoning' was provided without its required following item", item.ID)
			}
		} else if item.ID != "" && (reasoning == "" || !strings.HasSuffix(item.ID, reasoning)) {
			return fmt.Errorf("item %s was provided without its required 'reasoning' item", item.ID)
		}
		if err := r.addItem(item); err != nil {
			return err
		}
	}
	return r.checkOptions(body.Reasoning.Effort)
}

func (r *Request) addItem(item inputItem) error {
	reply := func() *llm.Message { // One reply is several items.
		if len(r.Messages) == 0 || r.Last().Role != llm.RoleAssistant {
			r.Messages = append(r.Messages, llm.Message{Role: llm.RoleAssistant})
		}
		return &r.Messages[len(r.Messages)-1]
	}
	m, err := append(append(item.Content, item.Output...), item.Summary...).message(item.Role)
	switch {
	case item.Type == "reasoning":
		if item.EncryptedContent != sign(item.ID, m.Content) {
			return fmt.Errorf("the encrypted content for item %s could not be verified", item.ID)
		}
		reply().Reasoning += m.Content
		r.Signed++
	case item.Type == "function_call":
		calls := &reply().ToolCalls
		*calls = append(*calls, llm.ToolCall{ID: item.CallID, Name: item.Name, Arguments: item.Arguments})
	case item.Type == "function_call_output":
		m.Role, m.ToolCallID = llm.RoleTool, item.CallID
		r.Messages = append(r.Messages, m)
	case item.Role == llm.RoleAssistant && m.Content != "":
		reply().Content += m.Content
	default:
		r.Messages = append(r.Messages, m)
	}
	return err
}

// responsesStream always begins with reasoning, as a current model's does, even if it has no summary.
func (r Reply) responsesStream() (s stream) {
	var output []object
	// An item begins with some fields blank, gets its text in deltas, and ends whole.
	add := func(whole, blank object, deltaType, text string) {
		index, begun := len(output), maps.Clone(whole)
		maps.Copy(begun, blank)
		s.deltas = append(s.deltas, object{"type": "response.output_item.added", "output_index": index, "item": begun})
		for _, half := range halves(text) {
			s.deltas = append(s.deltas, object{"type": deltaType, "output_index": index, "item_id": whole["id"], "delta": half})
		}
		s.deltas = append(s.deltas, object{"type": "response.output_item.done", "output_index": index, "item": whole})
		output = append(output, whole)
	}
	s.deltas = []object{{"type": "response.created", "response": object{"status": "in_progress"}}}
	id, summary := "rs_"+rand.Text(), []object{}
	if r.Reasoning != "" {
		summary = append(summary, object{"type": "summary_text", "text": r.Reasoning})
	}
	add(object{"type": "reasoning", "id": id, "summary": summary, "encrypted_content": sign(id, r.Reasoning)},
		object{"summary": []object{}, "encrypted_content": "partial"}, "response.reasoning_summary_text.delta", r.Reasoning)
	if r.Content != "" {
		phase := map[bool]string{true: "commentary", false: "final_answer"}[len(r.Calls) > 0]
		add(object{"type": "message", "id": "msg_" + id, "role": "assistant", "phase": phase, "content": []object{{"type": "output_text", "text": r.Content}}},
			object{"content": []object{}}, "response.output_text.delta", r.Content)
	}
	for i, call := range r.Calls {
		add(object{"type": "function_call", "id": fmt.Sprint("fc_", i, id), "call_id": call.ID, "name": call.Name, "arguments": call.Arguments},
			object{"arguments": ""}, "response.function_call_arguments.delta", call.Arguments)
	}

	response := object{"status": "completed", "output": output}
	if reason := map[string]string{"length": "max_output_tokens", "content_filter": "content_filter"}[r.FinishReason]; reason != "" {
		response["status"], response["incomplete_details"] = "incomplete", object{"reason": reason}
	}
	if usage := r.usage(); !r.NoUsage {
		response["usage"] = object{
			"input_tokens": usage.InputTokens, "output_tokens": usage.OutputTokens, "total_tokens": usage.InputTokens + usage.OutputTokens,
			"input_tokens_details":  object{"cached_tokens": usage.CachedTokens, "cache_write_tokens": usage.CacheWriteTokens},
			"output_tokens_details": object{"reasoning_tokens": usage.ReasoningTokens},
		}
	}
	s.end = []object{{"type": fmt.Sprint("response.", response["status"]), "response": response}}
	return s
}
