package export

import (
	"encoding/json"
	"strings"

	"github.com/dormouse/dormouse/llm"
)

// chatRecord has no id, since OpenAI refuses a key that it does not know.
type chatRecord struct {
	Messages []chatMessage `json:"messages"`
	Tools    []chatTool    `json:"tools,omitempty"`
}

type chatMessage struct {
	Role       llm.Role   `json:"role"`
	Content    string     `json:"content"`
	Reasoning  string     `json:"reasoning_content,omitempty"`
	ToolCalls  []chatCall `json:"tool_calls,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
}

type chatCall struct {
	ID       string     `json:"id"`
	Type     string     `json:"type"`
	Function invocation `json:"function"`
}

type invocation struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

type chatTool struct {
	Type     string    `json:"type"`
	Function signature `json:"function"`
}

type signature struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
}

// chat makes a record that ends with the model's last reply, as trainers demand. The messages must have a reply.
func (e Exporter) chat(messages []llm.Message, tools []llm.Tool) (record chatRecord) {
	for messages[len(messages)-1].Role != llm.RoleAssistant {
		messages = messages[:len(messages)-1]
	}
	for _, m := range messages {
		message := chatMessage{Role: m.Role, Content: m.Content, ToolCallID: m.ToolCallID}
		if e.Reasoning {
			message.Reasoning = m.Reasoning
		}
		for _, call := range m.ToolCalls {
			message.ToolCalls = append(message.ToolCalls, chatCall{call.ID, "function", invocation{call.Name, asSent(call.Arguments)}})
		}
		record.Messages = append(record.Messages, message)
	}
	for _, tool := range tools {
		record.Tools = append(record.Tools, chatTool{"function", signature{tool.Name, tool.Description, tool.Parameters}})
	}
	return record
}

// asSent replaces arguments that are no JSON object, as providers do when they send them: see [llm.ToolCall].
func asSent(arguments string) string {
	if !strings.HasPrefix(strings.TrimSpace(arguments), "{") || !json.Valid([]byte(arguments)) {
		return "{}"
	}
	return arguments
}
