package openai

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/fallback"
)

// These servers are known by their host, so their requests are encoded and not sent.
func unsent(t *testing.T, config Config, req llm.Request) (api API, chat string) {
	t.Helper()
	p, err := New(config)
	require.NoError(t, err)
	_, err = p.refusals.Generate(req, nil, func(a *fallback.Attempt) (llm.Response, error) {
		body, err := json.Marshal(p.chatBody(a))
		api, chat = p.pickAPI(a), string(body)
		return llm.Response{}, err
	})
	require.NoError(t, err)
	return api, chat
}

func TestHostedServersGetTheirOwnFields(t *testing.T) {
	req := llm.Request{Options: llm.Options{MaxTokens: 5}, Messages: []llm.Message{
		{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: "a"}}},
		{Role: llm.RoleAssistant, Reasoning: "hm"},
	}}
	for url, tt := range map[string]struct{ has, lacks string }{
		"":                                     {`"max_completion_tokens":5`, "reasoning"},
		"https://x.openai.azure.com/openai/v1": {`"max_completion_tokens":5`, "max_tokens"},
		"https://api.deepseek.com":             {`"reasoning_content":""`, "max_completion_tokens"},
		"https://api.mistral.ai/v1":            {`"id":"` + llm.CallID("a") + `"`, "reasoning"},
		"https://generativelanguage.googleapis.com/v1beta/openai": {"skip_thought_signature_validator", `"reasoning_content":""`},
	} {
		_, body := unsent(t, Config{BaseURL: url}, req)
		assert.Contains(t, body, tt.has, url)
		assert.NotContains(t, body, tt.lacks, url)
	}
}

func TestOpenAIAndAzureGetTheResponsesAPIByDefault(t *testing.T) {
	for url, want := range map[string]API{
		"":                                      Responses,
		"https://eu.api.openai.com/v1":          Responses,
		"https://x.openai.azure.com/openai/v1/": Responses,
		"https://X.CognitiveServices.azure.com/openai/v1":                        Responses,
		"https://x.services.ai.azure.com/openai/v1":                              Responses,
		"https://gateway.example/v1/responses":                                   Responses,
		"https://x.openai.azure.com/openai/deployments/d?api-version=2024-10-21": Chat,
		"https://notapi.openai.com/v1":                                           Chat,
		"http://localhost:8080/v1":                                               Chat,
	} {
		api, _ := unsent(t, Config{BaseURL: url}, llm.Request{})
		assert.Equal(t, want, api, url)
	}

	api, _ := unsent(t, Config{API: Chat}, llm.Request{})
	assert.Equal(t, Chat, api)
	api, _ = unsent(t, Config{}, llm.Request{Options: llm.Options{Seed: new(1)}})
	assert.Equal(t, Chat, api, "only Chat Completions has a seed")
}
