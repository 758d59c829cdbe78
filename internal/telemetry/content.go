package telemetry

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/llm"
)

// These bound a span's content, since a full queue of spans is in memory while a collector is down.
const (
	maxTextBytes     = 8 << 10
	maxMessagesBytes = 32 << 10
)

// message is in the form of the conventions' JSON schemas for input and output messages.
type message struct {
	Role         llm.Role `json:"role"`
	Parts        []part   `json:"parts"`
	FinishReason string   `json:"finish_reason,omitempty"`
}

type part struct {
	Type      string  `json:"type"`
	Content   string  `json:"content,omitempty"`
	ID        string  `json:"id,omitempty"`
	Name      string  `json:"name,omitempty"`
	Arguments any     `json:"arguments,omitempty"`
	Response  *string `json:"response,omitempty"`
}

// inputMessages keeps the newest messages that fit.
func inputMessages(messages []llm.Message) string {
	var kept []string
	room := maxMessagesBytes
	for _, m := range slices.Backward(messages) {
		text := encode(messageOf(m))
		room -= len(text)
		if room < 0 && len(kept) > 0 {
			break
		}
		kept = append(kept, text)
	}
	slices.Reverse(kept)
	return "[" + strings.Join(kept, ",") + "]"
}

func outputMessages(response llm.Response) string {
	m := messageOf(response.Message)
	m.Role, m.FinishReason = llm.RoleAssistant, clip(response.FinishReason, maxNameBytes)
	return "[" + encode(m) + "]"
}

func messageOf(m llm.Message) message {
	content := clip(m.Content, maxTextBytes)
	if m.Role == llm.RoleTool {
		return message{Role: m.Role, Parts: []part{{Type: "tool_call_response", ID: clip(m.ToolCallID, maxNameBytes), Response: &content}}}
	}
	parts := []part{}
	if m.Reasoning != "" {
		parts = append(parts, part{Type: "reasoning", Content: clip(m.Reasoning, maxTextBytes)})
	}
	if content != "" {
		parts = append(parts, part{Type: "text", Content: content})
	}
	room := 2 * maxTextBytes
	for _, call := range m.ToolCalls {
		text := clip(call.Arguments, maxTextBytes)
		p := part{Type: "tool_call", ID: clip(call.ID, maxNameBytes), Name: clip(call.Name, maxNameBytes), Arguments: text}
		if json.Valid([]byte(text)) {
			p.Arguments = json.RawMessage(text)
		}
		room -= len(encode(p))
		if room < 0 {
			break
		}
		parts = append(parts, p)
	}
	return message{Role: m.Role, Parts: parts}
}

func encode(value any) string {
	data, _ := json.Marshal(value) // It holds only strings and valid JSON.
	return string(data)
}

// clip keeps a text's start, as valid UTF-8: one byte that is not would cost a whole batch of spans.
func clip(text string, limit int) string {
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
