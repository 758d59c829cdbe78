package local

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/llm"
)

func TestRealLocalFolder(t *testing.T) {
	model := testenv.Local(t)
	exercise(t, model.Python, model.Base)
}

func TestRealLocalGGUF(t *testing.T) {
	testenv.Program(t, serverProgram)
	model := testenv.Local(t)
	exercise(t, model.Python, model.GGUF)
}

// exercise asks of a real model all that depends on how it is run. It is not parallel, as
// llama.cpp's threads spin while they wait for a core.
func exercise(t *testing.T, python, path string) {
	p := New(Config{Dir: t.TempDir(), Python: python, Models: map[string]Model{"m": {Path: path, ContextLength: 512}}})
	defer p.Close()
	ask := func(req llm.Request) llm.Response {
		t.Helper()
		response, err := p.Generate(t.Context(), req, nil)
		require.NoError(t, err)
		return response
	}

	req := prompt("m", "What is the capital of France?")
	req.Options = llm.Options{Temperature: new(0.0), MaxTokens: 24, Stop: []string{"."}, NumThread: 1}
	first := ask(req)
	assert.Contains(t, first.Message.Content, "Paris")
	assert.Equal(t, "stop", first.FinishReason)

	next := req
	next.Options.MaxTokens = 2
	next.Messages = []llm.Message{req.Messages[0], first.Message, {Role: llm.RoleTool, Content: "Now say more about it."}}
	second := ask(next)
	assert.Equal(t, llm.FinishLength, second.FinishReason)
	assert.Greater(t, second.Usage.CachedTokens, first.Usage.InputTokens, "the conversation so far is not read again")
	assert.Equal(t, first.Message, ask(req).Message, "a cache that went back gives the same")

	typed := req
	typed.Schema = json.RawMessage(`{"type":"object","properties":{"city":{"enum":["Paris"]}},"required":["city"],"additionalProperties":false}`)
	assert.JSONEq(t, `{"city": "Paris"}`, ask(typed).Message.Content)

	sampled := prompt("m", "Tell me anything.")
	sampled.Options = llm.Options{
		Temperature: new(5.0), TopK: 500, TopP: new(0.99), TypicalP: new(0.99), RepeatPenalty: new(1.1), PresencePenalty: new(0.1),
		Seed: new(7), MaxTokens: 4, NumThread: 1,
	}
	wild := ask(sampled).Message.Content
	assert.Equal(t, wild, ask(sampled).Message.Content, "a seed repeats a sample")
	sampled.Options.Seed = new(8)
	assert.NotEqual(t, wild, ask(sampled).Message.Content)

	_, err := p.Generate(t.Context(), prompt("m", strings.Repeat("mouse ", 600)), nil)
	var failure *llm.Error
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, llm.Overflow, failure.Kind)
}
