package llm

import "encoding/json"

// Role says who a message is from.
type Role string

// The roles of a conversation.
const (
	RoleSystem    Role = "system"
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleTool      Role = "tool"
)

// A Message is one entry of a conversation.
type Message struct {
	Role    Role   `json:"role"`
	Content string `json:"content,omitempty"`
	// Reasoning is what the model thought before it wrote. Some providers refuse
	// a conversation that does not give it back.
	Reasoning string     `json:"reasoning,omitempty"`
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
	// ToolCallID names the call that a [RoleTool] message answers.
	ToolCallID string `json:"tool_call_id,omitempty"`
	// Extra is the provider's own state, such as signed reasoning. Store it with
	// the message and give it back unchanged.
	Extra json.RawMessage `json:"extra,omitempty"`
}

// A ToolCall is the model's request to run a [Tool].
type ToolCall struct {
	// ID is as the provider sent it, so it may be empty or repeated. Make it
	// unique before the call goes into a later request.
	ID   string `json:"id"`
	Name string `json:"name"`
	// Arguments is as the model wrote it, so it may not be JSON. Providers replay
	// anything but a JSON object as {}, because servers refuse the rest.
	Arguments string `json:"arguments"`
	// Extra is as [Message.Extra].
	Extra json.RawMessage `json:"extra,omitempty"`
}
