package openai_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/openai"
)

func sent(t *testing.T, extra map[string]any, req llm.Request) modeltest.Request {
	t.Helper()
	server := modeltest.New(t, modeltest.Script())
	_, err := provider(t, openai.Config{BaseURL: server.URL, ExtraBody: extra}).Generate(t.Context(), req, nil)
	require.NoError(t, err)
	return server.Await(t, 1)
}

func TestRequestIsSentInFull(t *testing.T) {
	got := sent(t, nil, llm.Request{
		Model: "o1-local", // By this name, go-openai would refuse the options.
		Messages: []llm.Message{
			{Role: llm.RoleUser},
			{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: "a", Name: "f", Arguments: `{"n": 1}`}}},
			{Role: llm.RoleTool, ToolCallID: "a"},
			{Role: llm.RoleAssistant},
		},
		Tools: []llm.Tool{{Name: "f", Description: "d", Parameters: json.RawMessage(`{"minimum":1}`)}, {Name: "g"}},
		Options: llm.Options{
			Temperature: new(0.0), TopP: new(0.0), MaxTokens: 5, Stop: []string{"x"}, ReasoningEffort: "low", ToolChoice: "f",
		},
	})
	assert.Empty(t, got.Header.Get("Authorization"))
	assert.JSONEq(t, `{
		"model": "o1-local", "stream": true, "stream_options": {"include_usage": true},
		"messages": [
			{"role": "user", "content": "(empty)"},
			{"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": {"name": "f", "arguments": "{\"n\": 1}"}}]},
			{"role": "tool", "tool_call_id": "a", "content": "(no output)"},
			{"role": "assistant", "content": "(empty)"}
		],
		"tools": [
			{"type": "function", "function": {"name": "f", "description": "d", "parameters": {"minimum": 1}}},
			{"type": "function", "function": {"name": "g", "parameters": {"type": "object", "properties": {}}}}
		],
		"tool_choice": {"type": "function", "function": {"name": "f"}},
		"temperature": 0, "top_p": 0, "max_tokens": 5, "stop": ["x"], "reasoning_effort": "low"
	}`, string(got.Body))
}

func TestExtraBodyYieldsToTheRequest(t *testing.T) {
	req := hello
	req.Options.Temperature = new(0.5)
	got := sent(t, map[string]any{"lora": []int{1}, "temperature": 1, "stream": false, "stream_options": nil}, req)
	assert.JSONEq(t, `{"model":"m","messages":[{"role":"user","content":"hi"}],"stream":true,"temperature":0.5,"lora":[1]}`, string(got.Body))
}

func TestMalformedArgumentsAreReplayedAsEmpty(t *testing.T) {
	for _, arguments := range []string{"", `{"code": "x`, "[1]", "null", "{}{}"} {
		got := sent(t, nil, llm.Request{Model: "m", Messages: []llm.Message{
			{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: "a", Name: "f", Arguments: arguments}}},
			{Role: llm.RoleTool, ToolCallID: "a"},
		}})
		assert.Equal(t, "{}", got.Messages[0].ToolCalls[0].Arguments, arguments)
	}
}

func TestReasoningGoesBackAsItCame(t *testing.T) {
	details := func(block string) string { return delta(`"reasoning_details":[` + block + `]`) }
	for name, tt := range map[string]struct{ stream, want string }{
		"reasoning_content":       {delta(`"reasoning_content":"a"`), `"reasoning_content":"a",`},
		"empty reasoning_content": {delta(`"reasoning_content":""`), `"reasoning_content":"",`},
		"reasoning":               {delta(`"reasoning":"a"`), `"reasoning":"a",`},
		"tags, which do not":      {text("<think>a</think>"), ``},
		"signed details": {
			details(`{"type":"reasoning.text","index":0,"text":"a\"","signature":""}`) +
				details(`{"type":"reasoning.text","index":0,"text":"b"}`) +
				details(`{"type":"reasoning.text","index":0,"signature":"s"},{"type":"reasoning.encrypted","data":"x"}`) +
				details(`{"type":"reasoning.encrypted","data":"y"}`),
			`"reasoning_details":[{"type":"reasoning.text","index":0,"text":"a\"b","signature":"s"},
				{"type":"reasoning.encrypted","data":"x"},{"type":"reasoning.encrypted","data":"y"}],`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			response, err := receive(t, tt.stream+call(`"id":"a","function":{"name":"f"},"extra_content":{"google":1}`)+end)
			require.NoError(t, err)
			got := sent(t, nil, llm.Request{Model: "m", Messages: []llm.Message{response.Message, {Role: llm.RoleTool, ToolCallID: "a"}}})

			var body struct{ Messages []json.RawMessage }
			require.NoError(t, json.Unmarshal(got.Body, &body))
			assert.JSONEq(t, `{"role":"assistant",`+tt.want+`"tool_calls":[
				{"id":"a","type":"function","function":{"name":"f","arguments":"{}"},"extra_content":{"google":1}}]}`, string(body.Messages[0]))
		})
	}
}

func TestServerWithMistralsRulesGetsAValidRequest(t *testing.T) {
	for name, tt := range map[string]struct {
		model, id string
		requests  int
	}{
		"by the model's name": {"mistral-" + modeltest.Mistral, "call_from_another_model", 1},
		"by the ids":          {modeltest.Mistral, "aB3dE6gH9", 1},
		"with an id of ours":  {modeltest.Mistral, llm.CallID("made up"), 2},
		"by its refusal":      {modeltest.Mistral, "call_from_another_model", 2},
	} {
		server := modeltest.New(t, modeltest.Script())
		_, err := server.Provider(t, modeltest.Chat).Generate(t.Context(), llm.Request{Model: tt.model, Messages: []llm.Message{
			{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: tt.id, Name: "f"}}},
			{Role: llm.RoleTool, ToolCallID: tt.id},
			{Role: llm.RoleUser, Content: "Woken by the timer"},
		}}, nil)
		require.NoError(t, err, name)
		assert.Len(t, server.Requests(), tt.requests, name)
	}
}

func BenchmarkGenerateAfter1000Steps(b *testing.B) {
	req := llm.Request{Model: "m"}
	for range 1000 {
		req.Messages = append(req.Messages,
			llm.Message{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: "a", Name: "python", Arguments: `{"code":"print(x)"}`}}},
			llm.Message{Role: llm.RoleTool, ToolCallID: "a", Content: strings.Repeat("output\n", 30)})
	}
	p := provider(b, openai.Config{BaseURL: serve(b, func(w http.ResponseWriter, _ *http.Request) { send(w, text("a")+end) })})
	for b.Loop() {
		_, err := p.Generate(b.Context(), req, nil)
		require.NoError(b, err)
	}
}
