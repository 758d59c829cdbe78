package anthropic_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/anthropic"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	hi    = llm.Message{Role: llm.RoleUser, Content: "hi"}
	hello = llm.Request{Model: "m", Messages: []llm.Message{hi}}
)

func serve(t *testing.T, handle http.HandlerFunc) *anthropic.Provider {
	t.Helper()
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	p, err := anthropic.New(anthropic.Config{BaseURL: server.URL + "/v1/", APIKey: "sk-ant-secret"})
	require.NoError(t, err)
	return p
}

// receive returns what the provider makes of a stream of these events.
func receive(t *testing.T, events ...string) (llm.Response, error) {
	t.Helper()
	return serve(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "data: "+strings.Join(events, "\n\ndata: ")+"\n\n")
	}).Generate(t.Context(), hello, nil)
}

func start(fields string) string {
	return `{"type":"content_block_start","index":0,"content_block":{` + fields + `}}`
}

func stopped(reason string) string {
	return `{"type":"message_delta","delta":{"stop_reason":"` + reason + `"}}` + "\n\ndata: " + `{"type":"message_stop"}`
}

func sent(t *testing.T, req llm.Request) modeltest.Request {
	t.Helper()
	server := modeltest.New(t, modeltest.Script())
	_, err := server.Provider(t, modeltest.Messages).Generate(t.Context(), req, nil)
	require.NoError(t, err)
	return server.Await(t, 1)
}

func TestRequestIsSentInFull(t *testing.T) {
	got := sent(t, llm.Request{
		Model: "m",
		Messages: []llm.Message{
			{Role: llm.RoleSystem, Content: "s"}, hi,
			{Role: llm.RoleAssistant, Content: "\n", ToolCalls: []llm.ToolCall{{ID: "a", Name: "f", Arguments: `{"n": 1}`}}},
			{Role: llm.RoleTool, ToolCallID: "a", Content: "r"}, hi,
		},
		Tools:   []llm.Tool{{Name: "f", Description: "d"}},
		Options: llm.Options{Stop: []string{"x"}, ReasoningEffort: "low", ToolChoice: "auto"},
	})
	assert.Equal(t, modeltest.Key, got.Header.Get("X-Api-Key"))
	assert.JSONEq(t, `{
		"model": "m", "stream": true, "max_tokens": 32000, "stop_sequences": ["x"], "cache_control": {"type": "ephemeral"},
		"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "low"},
		"system": [{"type": "text", "text": "s", "cache_control": {"type": "ephemeral"}}],
		"messages": [
			{"role": "user", "content": [{"type": "text", "text": "hi"}]},
			{"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {"n": 1}}]},
			{"role": "user", "content": [
				{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "r"}]}, {"type": "text", "text": "hi"}]}
		],
		"tools": [{"name": "f", "description": "d", "input_schema": {"type": "object", "properties": {}}}],
		"tool_choice": {"type": "auto"}
	}`, string(got.Body))
	assert.Empty(t, sent(t, hello).Field("cache_control"), "a lone question would only pay for the write")
}

func TestAnyTemplateIsAValidConversation(t *testing.T) {
	said := llm.Message{Role: llm.RoleAssistant, Content: "a"}
	for _, messages := range [][]llm.Message{
		{{Role: llm.RoleSystem, Content: "s"}},
		{said},
		{hi, hi, said, said},
		{hi, {Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: "functions.f:0", Name: "a.b"}}}, {Role: llm.RoleTool, ToolCallID: "functions.f:0"}},
	} {
		assert.NotEqual(t, llm.RoleAssistant, sent(t, llm.Request{Model: "m", Messages: messages}).Last().Role)
	}
}

func TestSchemaIsCutDownToWhatTheAPIEnforces(t *testing.T) {
	for schema, want := range map[string]string{
		`{"type":"object","properties":{"z":{"type":"integer","minimum":1},"format":{"type":"string","format":"x","maxLength":3}}}`: `{"additionalProperties":false,"properties":{"z":{"type":"integer"},"format":{"type":"string"}},"type":"object"}`,
		`{"type":"array","minItems":2,"items":{"oneOf":[{"$ref":"#/$defs/a"},{"$ref":"#/$defs/a"}]},"$defs":{"a":{"enum":[1]}}}`:    `{"$defs":{"a":{"enum":[1]}},"items":{"anyOf":[{"$ref":"#/$defs/a"},{"$ref":"#/$defs/a"}]},"type":"array"}`,
		// The API would hold each of these to less than it allows.
		`{"type":"object"}`: "",
		`{"type":"object","properties":{},"additionalProperties":{"type":"string"}}`: "",
		`{"type":"object","properties":{"any":{}}}`:                                  "",
		`{"type":"object","properties":{"next":{"$ref":"#"}}}`:                       "",
		`true`: "",
	} {
		got := sent(t, llm.Request{Model: "m", Messages: hello.Messages, Schema: json.RawMessage(schema)}).Field("output_config")
		if want != "" {
			want = `{"format":{"schema":` + want + `,"type":"json_schema"}}`
		}
		assert.Equal(t, want, got, schema)
	}
}

func TestStopReasonGivesTheEnding(t *testing.T) {
	for reason, want := range map[string]llm.Ending{
		"end_turn": llm.Complete, "stop_sequence": llm.Complete, "tool_use": llm.Complete, "refusal": llm.Refused,
		"max_tokens": llm.Cut, "model_context_window_exceeded": llm.Cut, "pause_turn": llm.Cut, "a_new_reason": llm.Cut, "": llm.Cut,
	} {
		response, err := receive(t, start(`"type":"text","text":"hi"`), stopped(reason))
		require.NoError(t, err)
		assert.Equal(t, want, response.Ending(), reason)
		assert.Equal(t, "hi", response.Message.Content)
	}
}

func TestCallWithNoDeltasHasItsFirstInput(t *testing.T) {
	response, err := receive(t, start(`"type":"tool_use","id":"a","name":"f","input":{}`),
		`{"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":""}}`, stopped("tool_use"))
	require.NoError(t, err)
	assert.Equal(t, []llm.ToolCall{{ID: "a", Name: "f", Arguments: "{}"}}, response.Message.ToolCalls)
}

func TestRedactedThinkingGoesBackInItsPlaceAndUnsignedThinkingDoesNot(t *testing.T) {
	response, err := receive(t, start(`"type":"text","text":"a"`), start(`"type":"redacted_thinking","data":"xyz"`),
		start(`"type":"text","text":"b"`), start(`"type":"thinking","thinking":"cut"`), stopped("max_tokens"))
	require.NoError(t, err)
	got := sent(t, llm.Request{Model: "m", Messages: []llm.Message{hi, response.Message, hi}})
	assert.Contains(t, got.Field("messages"), `[{"text":"a","type":"text"},{"data":"xyz","type":"redacted_thinking"},{"text":"b","type":"text"}]`)
}

func TestFailureInAStreamSaysWhatToDo(t *testing.T) {
	reported := func(kind string) string { return `{"type":"error","error":{"type":"` + kind + `","message":"boom"}}` }
	for tail, want := range map[string]llm.ErrorKind{
		`{"type":"ping"}`: llm.Transient,
		`{"type":"message_delta","delta":{"stop_reason":"end_turn"}}`: llm.Transient,
		`{"type":"content_block_delta","index":7}`:                    llm.Transient,
		reported("overloaded_error"):                                  llm.Transient,
		reported("rate_limit_error"):                                  llm.RateLimited,
		reported("invalid_request_error"):                             llm.Permanent,
		reported("billing_error"):                                     llm.Permanent,
		stopped("schema_enforcement_failed"):                          llm.Malformed,
	} {
		response, err := receive(t, `{"type":"message_start","message":{"usage":{"input_tokens":3}}}`, start(`"type":"text","text":"half"`), tail)
		var failure *llm.Error
		require.ErrorAs(t, err, &failure, tail)
		assert.Equal(t, want, failure.Kind, tail)
		assert.Equal(t, llm.Response{Usage: &llm.Usage{InputTokens: 3}}, response, tail)
	}
}

func TestOlderModelGetsNoThinkingAndASmallerLimit(t *testing.T) {
	requests := 0
	p := serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests++
		var body struct {
			Thinking  any
			MaxTokens int `json:"max_tokens"`
		}
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&body))
		switch {
		case body.Thinking != nil:
			http.Error(w, `{"error":{"message":"adaptive thinking is not supported on this model"}}`, http.StatusBadRequest)
		case body.MaxTokens > 8192:
			http.Error(w, `{"error":{"message":"max_tokens: 32000 > 8192"}}`, http.StatusBadRequest)
		default:
			_, _ = io.WriteString(w, `{"type":"message","content":[{"type":"text","text":"hi"}],"stop_reason":"end_turn"}`)
		}
	})
	for _, want := range []int{3, 4} {
		response, err := p.Generate(t.Context(), hello, nil)
		require.NoError(t, err)
		assert.Equal(t, "hi", response.Message.Content)
		assert.Equal(t, want, requests)
	}
}

func TestCheckKnowsAliasesAndHidesTheKey(t *testing.T) {
	p := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/v1/models":
			_, _ = io.WriteString(w, `{"data":[{"id":"small"},{"id":"large"}]}`)
		case "/v1/models/alias":
		default:
			http.Error(w, r.Header.Get("X-Api-Key"), http.StatusUnauthorized)
		}
	})
	for _, model := range []string{"", "large", "alias"} {
		assert.NoError(t, p.Check(t.Context(), model))
	}
	assert.ErrorContains(t, p.Check(t.Context(), "huge"), `does not list "huge"; pick one that it has, such as "small"`)
	_, err := p.Generate(t.Context(), hello, nil)
	assert.EqualError(t, err, "HTTP 401: [redacted]; check the API key (ANTHROPIC_API_KEY)")
}

func TestAnthropicWithNoKeyFailsAtOnce(t *testing.T) {
	p, err := anthropic.New(anthropic.Config{})
	require.NoError(t, err)
	_, err = p.Generate(t.Context(), hello, nil)
	assert.EqualError(t, err, "there is no API key; set ANTHROPIC_API_KEY")
}
