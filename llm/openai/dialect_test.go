package openai

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/llm"
)

// These servers are known by their host, so their requests are encoded and not sent.
func TestHostedServersGetTheirOwnFields(t *testing.T) {
	req := llm.Request{Options: llm.Options{MaxTokens: 5}, Messages: []llm.Message{
		{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: "a"}}},
		{Role: llm.RoleAssistant, Reasoning: "hm"},
	}}
	for url, tt := range map[string]struct{ has, lacks string }{
		"":                                     {`"max_completion_tokens":5`, "reasoning"},
		"https://x.openai.azure.com/openai/v1": {`"max_completion_tokens":5`, "max_tokens"},
		"https://api.deepseek.com":             {`"reasoning_content":""`, "max_completion_tokens"},
		"https://generativelanguage.googleapis.com/v1beta/openai": {"skip_thought_signature_validator", `"reasoning_content":""`},
	} {
		p, err := New(Config{BaseURL: url})
		require.NoError(t, err)
		body, err := p.encode(req)
		require.NoError(t, err)
		assert.Contains(t, string(body), tt.has, url)
		assert.NotContains(t, string(body), tt.lacks, url)
	}
}
