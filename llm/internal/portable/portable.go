// Package portable rewrites a conversation so that any server takes it, whichever models wrote it.
// The same conversation is always rewritten in the same way, which keeps a server's cache whole.
package portable

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
)

// Empty stands for the text of a message that has none.
const Empty = "(empty)"

// Messages returns a copy in which no message is empty, each call has a legal name and an object for its
// arguments, and each call id is one that validID allows. A nil validID allows any.
func Messages(conversation []llm.Message, validID func(string) bool) []llm.Message {
	id := func(id string) string {
		if id == "" || validID == nil || validID(id) {
			return id
		}
		return llm.CallID(id)
	}
	messages := slices.Clone(conversation)
	for i := range messages {
		m := &messages[i]
		m.ToolCallID = id(m.ToolCallID)
		m.ToolCalls = slices.Clone(m.ToolCalls)
		for j, call := range m.ToolCalls {
			m.ToolCalls[j] = llm.ToolCall{ID: id(call.ID), Name: legalName(call.Name), Arguments: draft.Replay(call.Arguments), Extra: call.Extra}
		}
		switch {
		case !Blank(m.Content):
		case m.Role == llm.RoleTool:
			m.Content = "(no output)"
		case len(m.ToolCalls) == 0 && len(m.Attachments) == 0:
			m.Content = Empty
		}
	}
	return messages
}

// Blank reports whether a text is one that servers take for empty.
func Blank(text string) bool { return strings.TrimSpace(text) == "" }

var illegal = regexp.MustCompile(`[^a-zA-Z0-9_-]`)

// legalName corrects the name of a tool that a model made up. Servers apply the rules for tools to past calls too.
func legalName(called string) string {
	const longest = 64
	legal := illegal.ReplaceAllString(cmp.Or(called, "unnamed"), "_")
	return legal[:min(len(legal), longest)]
}

// PlainID allows the call ids that OpenAI and Anthropic both take.
func PlainID(id string) bool { return len(id) <= 40 && !illegal.MatchString(id) }

// Parameters returns a tool's schema, which servers require even of a tool that takes nothing.
func Parameters(tool llm.Tool) json.RawMessage {
	if len(tool.Parameters) == 0 {
		return json.RawMessage(`{"type":"object","properties":{}}`)
	}
	return tool.Parameters
}

// Parts returns a message as its text, and then each attachment after its label, in an API's own form.
func Parts[P any](m llm.Message, text func(string) P, attach func(llm.Attachment) P) (parts []P) {
	if !Blank(m.Content) {
		parts = append(parts, text(m.Content))
	}
	for _, attachment := range m.Attachments {
		parts = append(parts, text(attachment.Label()), attach(attachment))
	}
	return parts
}

// AttachToUser moves the attachments of tools' results into a user's message after the last of those
// results, for an API in which a tool's message holds only text.
func AttachToUser(conversation []llm.Message) []llm.Message {
	messages := make([]llm.Message, 0, len(conversation))
	var moved []llm.Attachment
	for i, m := range conversation {
		if m.Role == llm.RoleTool {
			moved = append(moved, m.Attachments...)
			m.Attachments = nil
		}
		messages = append(messages, m)
		if len(moved) > 0 && (i+1 == len(conversation) || conversation[i+1].Role != llm.RoleTool) {
			messages = append(messages, llm.Message{Role: llm.RoleUser, Content: "These belong to the tool results above.", Attachments: moved})
			moved = nil
		}
	}
	return messages
}
