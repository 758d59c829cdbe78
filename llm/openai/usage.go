package openai

import "github.com/dormouse/dormouse/llm"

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
