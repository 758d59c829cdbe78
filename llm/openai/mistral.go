package openai

import (
	"regexp"
	"slices"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/fallback"
	"github.com/dormouse/dormouse/llm/internal/portable"
)

// Mistral's models bring rules of their own to any server that runs them: a call's id is nine letters or
// digits, and a user's message may not follow a tool's.

var (
	mistralID = regexp.MustCompile(`^[a-zA-Z0-9]{9}$`)
	usualForm = fallback.Feature{Name: "ids and roles as they are", Sign: regexp.MustCompile(
		`(?i)tool.?call.?id|role '\w+' after role|roles must alternate`)}
)

// needsMistralRules goes by the host, the model's name, the ids that the model has given its calls, and
// last by a refusal.
func (d dialect) needsMistralRules(a *fallback.Attempt) bool {
	if d == mistral || mistralModel.MatchString(a.Request.Model) || !a.Use(usualForm) {
		return true
	}
	foreign := func(m llm.Message) bool { return m.ToolCallID != "" && !mistralID.MatchString(m.ToolCallID) }
	return d == compatible && !slices.ContainsFunc(a.Request.Messages, foreign)
}

// forMistral returns a conversation that keeps those rules.
func forMistral(conversation []llm.Message) []llm.Message {
	var messages []llm.Message
	for i, m := range portable.Messages(conversation, mistralID.MatchString) {
		if i > 0 && m.Role == llm.RoleUser && conversation[i-1].ToolCallID != "" {
			messages = append(messages, llm.Message{Role: llm.RoleAssistant, Content: "Noted."})
		}
		messages = append(messages, m)
	}
	return messages
}
