package llm

import (
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"slices"
)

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
	// Attachments come with a user's message or a tool's result.
	Attachments []Attachment `json:"attachments,omitempty"`
	// Reasoning is what the model thought before it wrote. Some providers refuse
	// a conversation that does not give it back.
	Reasoning string     `json:"reasoning,omitempty"`
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
	// ToolCallID names the call that a [RoleTool] message answers.
	ToolCallID string `json:"tool_call_id,omitempty"`
	// Extra is the provider's own state, such as signed reasoning. Store it with
	// the message and give it back unchanged, but only to the model that wrote it.
	Extra json.RawMessage `json:"extra,omitempty"`
}

// WithoutReasoning returns the message as another model than its author is to read it. One model's
// signed reasoning is an error to the next.
func (m Message) WithoutReasoning() Message {
	m.Reasoning, m.Extra = "", nil
	m.ToolCalls = slices.Clone(m.ToolCalls)
	for i := range m.ToolCalls {
		m.ToolCalls[i].Extra = nil
	}
	return m
}

// A ToolCall is the model's request to run a [Tool].
type ToolCall struct {
	// ID is as the provider sent it, so it may be empty or repeated. Make it
	// unique, with [CallID], before the call goes into a later request.
	ID   string `json:"id"`
	Name string `json:"name"`
	// Arguments is as the model wrote it, so it may not be JSON. Providers replay
	// anything but a JSON object as {}, because servers refuse the rest.
	Arguments string `json:"arguments"`
	// Extra is as [Message.Extra].
	Extra json.RawMessage `json:"extra,omitempty"`
}

// CallID derives from a seed a call id that every server takes. Mistral's rule is the strictest: exactly
// nine letters or digits.
func CallID(seed string) string {
	digest := sha256.Sum256([]byte(seed))
	return base32.StdEncoding.EncodeToString(digest[:])[:9]
}
