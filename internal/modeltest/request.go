package modeltest

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/dormouse/dormouse/llm"
)

// A Request is what a client asked the stand-in.
type Request struct {
	Model    string
	Messages []llm.Message
	Tools    []llm.Tool
	Header   http.Header
	Body     []byte
	// Gone closes if the client goes away before the reply is complete.
	Gone <-chan struct{}
}

// Last returns the newest message.
func (r Request) Last() llm.Message {
	return r.Messages[len(r.Messages)-1]
}

// parse fills r from its body, and reports what OpenAI would refuse in it.
func (r *Request) parse() error {
	var body struct {
		Model    string
		Messages []struct {
			Role       llm.Role
			Content    string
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
	for _, m := range body.Messages {
		message := llm.Message{Role: m.Role, Content: m.Content, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID}
		for _, call := range m.ToolCalls {
			message.ToolCalls = append(message.ToolCalls,
				llm.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments})
		}
		r.Messages = append(r.Messages, message)
	}
	for _, tool := range body.Tools {
		r.Tools = append(r.Tools, tool.Function)
	}

	if r.Model == "" || len(r.Messages) == 0 {
		return errors.New("a request needs a model and a message")
	}
	return checkCalls(r.Messages)
}

// checkCalls holds that each tool call has an id of its own and exactly one
// result, before the conversation goes on.
func checkCalls(messages []llm.Message) error {
	seen, open := map[string]bool{}, map[string]bool{}
	for i, m := range messages {
		if m.Role == llm.RoleTool {
			if !open[m.ToolCallID] {
				return fmt.Errorf("message %d answers %q, which is not an open tool call", i, m.ToolCallID)
			}
			delete(open, m.ToolCallID)
			continue
		}
		for id := range open {
			return fmt.Errorf("tool call %q has no result before message %d", id, i)
		}
		for _, call := range m.ToolCalls {
			if call.ID == "" || seen[call.ID] {
				return fmt.Errorf("message %d has a tool call whose id, %q, is empty or used before", i, call.ID)
			}
			seen[call.ID], open[call.ID] = true, true
		}
	}
	for id := range open {
		return fmt.Errorf("tool call %q has no result", id)
	}
	return nil
}
