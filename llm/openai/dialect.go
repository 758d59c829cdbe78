package openai

import (
	"regexp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/fallback"
	"github.com/dormouse/dormouse/llm/internal/portable"
)

// A dialect is what a server needs that cannot be learnt from its replies.
type dialect int

const (
	compatible dialect = iota
	official           // OpenAI itself, or on Azure
	deepSeek
	gemini
	mistral
)

const openAIHost = "api.openai.com"

func dialectOf(host string) dialect {
	switch {
	case host == openAIHost, strings.HasSuffix(host, "."+openAIHost), isAzure(host):
		return official
	case host == "api.deepseek.com":
		return deepSeek
	case host == "generativelanguage.googleapis.com":
		return gemini
	case strings.HasSuffix(host, ".mistral.ai"):
		return mistral
	default:
		return compatible
	}
}

func isAzure(host string) bool {
	return slices.ContainsFunc([]string{".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com"},
		func(domain string) bool { return strings.HasSuffix(host, domain) })
}

// These names only spare a first request that would be refused. For a model of any other name, the
// refusal teaches the same.
var (
	reasoningModel = regexp.MustCompile(`^(o\d|gpt-[5-9])`)
	plainModel     = regexp.MustCompile(`^(gpt-[34]|chatgpt)`)
	mistralModel   = regexp.MustCompile(`(?i)(mi[sx]|minis|magis|codes|devs|pix|vox)tral`)
)

// fitDefaults leaves out the defaults that do not suit a model while it reasons: it refuses a
// temperature, and would spend a small limit before it wrote a word.
func fitDefaults(req llm.Request) llm.Request {
	if !reasoningModel.MatchString(req.Model) || req.Options.ReasoningEffort == "none" {
		return req
	}
	if req.Defaults.Temperature {
		req.Options.Temperature = nil
	}
	if req.Defaults.MaxTokens {
		req.Options.MaxTokens = 0
	}
	return req
}

// Mistral's models bring rules of their own to any server that runs them: a call's id is nine letters or
// digits, and a user's message may not follow a tool's.

var (
	mistralID = regexp.MustCompile(`^[a-zA-Z0-9]{9}$`)
	derivedID = regexp.MustCompile(`^[A-Z2-7]{9}$`) // As [llm.CallID] makes them.
	usualForm = fallback.Feature{Name: "ids and roles as they are", Pattern: regexp.MustCompile(
		`(?i)tool.?call.?id|role '\w+' after role|roles must alternate`)}
)

// needsMistralRules goes by the host, the model's name, the ids that the model has given its calls, and
// last by a refusal.
func (d dialect) needsMistralRules(a *fallback.Attempt) bool {
	if d == mistral || mistralModel.MatchString(a.Request.Model) || !a.Use(usualForm) {
		return true
	}
	return d == compatible && hasMistralIDs(a.Request.Messages)
}

// hasMistralIDs reports whether every call's id has Mistral's form, and the model gave at least one itself.
func hasMistralIDs(messages []llm.Message) (given bool) {
	for _, m := range messages {
		if m.ToolCallID == "" {
			continue
		}
		if !mistralID.MatchString(m.ToolCallID) {
			return false
		}
		given = given || !derivedID.MatchString(m.ToolCallID)
	}
	return given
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
