package fallback

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/dormouse/dormouse/llm"
)

// AboutMaxTokens matches the names that servers have for the limit of a reply.
var AboutMaxTokens = regexp.MustCompile(`(?i)max_(completion_|output_)?tokens|num_predict`)

var aboutTemperature = regexp.MustCompile(`(?i)temperature`)

// options has the key under which users set each option, and the words of servers that refuse it.
var options = []struct {
	key     string
	pattern *regexp.Regexp
	set     func(llm.Request) bool
}{
	{"temperature", aboutTemperature, func(r llm.Request) bool { return r.Options.Temperature != nil && !r.Defaults.Temperature }},
	{"max_tokens", AboutMaxTokens, func(r llm.Request) bool { return r.Options.MaxTokens > 0 && !r.Defaults.MaxTokens }},
	{"top_p", regexp.MustCompile(`(?i)\btop_?p\b`), func(r llm.Request) bool { return r.Options.TopP != nil }},
	{"top_k", regexp.MustCompile(`(?i)\btop_?k\b`), func(r llm.Request) bool { return r.Options.TopK != 0 }},
	{"stop", regexp.MustCompile(`(?i)\bstop(_sequences)?\b`), func(r llm.Request) bool { return len(r.Options.Stop) > 0 }},
	{"seed", regexp.MustCompile(`(?i)\bseed\b`), func(r llm.Request) bool { return r.Options.Seed != nil }},
	{"tool_choice", regexp.MustCompile(`(?i)tool.?choice`), func(r llm.Request) bool { return r.Options.ToolChoice != "" }},
	{"reasoning_effort", regexp.MustCompile(`(?i)effort|\bthink(ing)?\b`), func(r llm.Request) bool { return r.Options.ReasoningEffort != "" }},
	{"frequency_penalty", regexp.MustCompile(`(?i)frequency.?penalty`), func(r llm.Request) bool { return r.Options.FrequencyPenalty != nil }},
	{"presence_penalty", regexp.MustCompile(`(?i)presence.?penalty`), func(r llm.Request) bool { return r.Options.PresencePenalty != nil }},
	{"typical_p", regexp.MustCompile(`(?i)typical_p`), func(r llm.Request) bool { return r.Options.TypicalP != nil }},
	{"repeat_penalty", regexp.MustCompile(`(?i)(repeat|repetition)_penalty`), func(r llm.Request) bool { return r.Options.RepeatPenalty != nil }},
}

func (a *Attempt) leaveOutDefaults() {
	req := &a.Request
	if req.Defaults.Temperature && !a.Use(Feature{Name: "temperature", Pattern: aboutTemperature}) {
		req.Options.Temperature = nil
	}
	if req.Defaults.MaxTokens && !a.Use(Feature{Name: "max_tokens", Pattern: AboutMaxTokens}) {
		req.Options.MaxTokens = 0
	}
}

// nameOption returns a refusal with the name of the user's option that it is about, if it is about one.
func nameOption(refusal *llm.Error, words string, req llm.Request) *llm.Error {
	if !refusal.Unexplained() {
		return refusal
	}
	for _, option := range options {
		if option.set(req) && option.pattern.MatchString(words) {
			named := *refusal
			named.Fault = llm.FaultOption
			named.Message = fmt.Sprintf("the model refuses the option %s: %s; change that option, or leave it out",
				option.key, strings.TrimRight(refusal.Message, "."))
			return &named
		}
	}
	return refusal
}

// Lacks returns an error if a request sets one of these options, which an API has no field for.
func Lacks(api string, req llm.Request, keys ...string) error {
	for _, option := range options {
		for _, key := range keys {
			if key == option.key && option.set(req) {
				return &llm.Error{Kind: llm.Permanent, Fault: llm.FaultOption, Message: fmt.Sprintf("%s has no option %s; leave it out", api, key)}
			}
		}
	}
	return nil
}
