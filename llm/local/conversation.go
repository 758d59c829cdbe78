package local

import (
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
	"github.com/dormouse/dormouse/llm/internal/portable"
)

// A conversation is in the shape that chat templates take, which is OpenAI's.
type conversation struct {
	Messages []message  `json:"messages"`
	Tools    []function `json:"tools,omitempty"`
}

type message struct {
	Role       llm.Role   `json:"role"`
	Content    string     `json:"content"`
	Reasoning  string     `json:"reasoning_content,omitempty"`
	ToolCalls  []function `json:"tool_calls,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
}

// A function is a tool, or a call of one.
type function struct {
	ID       string `json:"id,omitempty"`
	Type     string `json:"type"`
	Function any    `json:"function"`
}

func newConversation(req llm.Request) conversation {
	c := conversation{Messages: make([]message, len(req.Messages))}
	for i, m := range req.Messages {
		c.Messages[i] = message{Role: m.Role, Content: m.Content, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID}
		for _, call := range m.ToolCalls {
			c.Messages[i].ToolCalls = append(c.Messages[i].ToolCalls,
				function{call.ID, "function", map[string]string{"name": call.Name, "arguments": draft.Replay(call.Arguments)}})
		}
	}
	for _, tool := range req.Tools {
		tool.Parameters = portable.Parameters(tool)
		c.Tools = append(c.Tools, function{Type: "function", Function: tool})
	}
	return c
}
