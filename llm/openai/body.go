package openai

import (
	"encoding/base64"
	"maps"

	"github.com/dormouse/dormouse/llm"
)

// This file has what the bodies of both APIs have in common.

type object = map[string]any

// addExtra lays [Config.ExtraBody] over what a body has so far.
func (p *Provider) addExtra(body object) {
	maps.Copy(body, p.extra)
	maps.DeleteFunc(body, func(_ string, value any) bool { return value == nil })
}

func setSampling(body object, options llm.Options) {
	for name, value := range map[string]*float64{
		"temperature":        options.Temperature,
		"top_p":              options.TopP,
		"frequency_penalty":  options.FrequencyPenalty,
		"presence_penalty":   options.PresencePenalty,
		"typical_p":          options.TypicalP,
		"repeat_penalty":     options.RepeatPenalty, // llama.cpp's name
		"repetition_penalty": options.RepeatPenalty, // vLLM's and OpenRouter's
	} {
		if value != nil {
			body[name] = *value
		}
	}
	if options.Seed != nil {
		body["seed"] = *options.Seed
	}
	if options.TopK != 0 {
		body["top_k"] = options.TopK
	}
	if len(options.Stop) > 0 {
		body["stop"] = options.Stop
	}
}

// toolChoice returns named if the choice is a tool's name.
func toolChoice(choice string, named any) any {
	switch choice {
	case "auto", "none", "required":
		return choice
	default:
		return named
	}
}

func dataURL(a llm.Attachment) string {
	return "data:" + a.MediaType + ";base64," + base64.StdEncoding.EncodeToString(a.Data)
}

// counts are a request's tokens as a server states them, in either API.
type counts struct {
	input, output, total          int
	cached, cacheWrite, reasoning int
}

// usage is nil for nothing but zeros, with which some servers fill the field when they do not know.
func (c counts) usage() *llm.Usage {
	if c.input+c.output == 0 {
		return nil
	}
	// Gemini and xAI bill their thinking, and count it only in the total.
	hidden := max(c.total-c.input-c.output, 0)
	return &llm.Usage{
		InputTokens: int64(c.input), CachedTokens: int64(c.cached), CacheWriteTokens: int64(c.cacheWrite),
		OutputTokens: int64(c.output + hidden), ReasoningTokens: int64(max(c.reasoning, hidden)),
	}
}
