package openai

import (
	"regexp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/llm"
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
