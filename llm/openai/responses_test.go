package openai_test

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/openai"
)

func receiveResponse(t *testing.T, body string) (llm.Response, error) {
	t.Helper()
	url := serve(t, func(w http.ResponseWriter, _ *http.Request) { send(w, body) })
	return provider(t, openai.Config{BaseURL: url, API: openai.Responses}).Generate(t.Context(), hello, nil)
}

func item(stage, fields string) string {
	return event(`{"type":"response.output_item.` + stage + `","output_index":0,"item":{` + fields + `}}`)
}

func ending(status, fields string) string {
	return event(`{"type":"response.` + status + `","response":{` + fields + `}}`)
}

const hiMessage = `"type":"message","content":[{"type":"output_text","text":"hi"}]`

var (
	hiDelta   = item("added", `"type":"message"`) + event(`{"type":"response.output_text.delta","delta":"hi"}`)
	completed = ending("completed", "")
)

func TestResponsesRequestIsSentInFull(t *testing.T) {
	server := modeltest.New(t, modeltest.Script())
	p := provider(t, openai.Config{BaseURL: server.URL, API: openai.Responses, ExtraBody: map[string]any{"text": map[string]any{"verbosity": "low"}}})
	_, err := p.Generate(t.Context(), llm.Request{
		Model: modeltest.Current, CacheKey: "k",
		Messages: []llm.Message{
			{Role: llm.RoleSystem, Content: "s"},
			{Role: llm.RoleAssistant, Content: "t", ToolCalls: []llm.ToolCall{{ID: "a", Name: "f", Arguments: `{"n": 1}`}}},
			{Role: llm.RoleTool, ToolCallID: "a", Content: "r"},
		},
		Tools:   []llm.Tool{{Name: "f", Description: "d"}},
		Options: llm.Options{MaxTokens: 50, ReasoningEffort: "low", ToolChoice: "f"},
		Schema:  json.RawMessage(`{"type":"object"}`),
	}, nil)
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"model": "gpt-6.2-sol", "stream": true, "store": false, "prompt_cache_key": "k", "max_output_tokens": 50,
		"include": ["reasoning.encrypted_content"], "reasoning": {"effort": "low", "summary": "auto"},
		"input": [
			{"type": "message", "role": "system", "content": "s"},
			{"type": "message", "role": "assistant", "content": "t"},
			{"type": "function_call", "call_id": "a", "name": "f", "arguments": "{\"n\": 1}"},
			{"type": "function_call_output", "call_id": "a", "output": "r"}
		],
		"tools": [{"type": "function", "name": "f", "description": "d", "parameters": {"type": "object", "properties": {}}, "strict": false}],
		"tool_choice": {"type": "function", "name": "f"},
		"text": {"verbosity": "low", "format": {"type": "json_schema", "name": "result", "schema": {"type": "object"}, "strict": false}}
	}`, string(server.Await(t, 1).Body))
}

func TestResponsesTextComesOnceHoweverItIsSent(t *testing.T) {
	for name, body := range map[string]string{
		"in deltas, and again whole": hiDelta + item("done", hiMessage) + ending("completed", `"output":[{`+hiMessage+`}]`),
		"only in its item":           item("done", hiMessage) + completed,
		"only at the end":            ending("completed", `"output":[{`+hiMessage+`}]`),
		"with no stream at all":      `{"object":"response","status":"completed","error":null,"output":[{` + hiMessage + `}]}`,
		"beside an unknown event":    event(`{"type":"response.new","delta":{"a":1}}`) + hiDelta + completed + done,
	} {
		response, err := receiveResponse(t, body)
		require.NoError(t, err, name)
		assert.Equal(t, llm.Response{Message: llm.Message{Role: llm.RoleAssistant, Content: "hi"}, FinishReason: "completed"}, response, name)
	}
}

func TestResponsesEndingIsRead(t *testing.T) {
	incomplete := func(reason string) string {
		return hiDelta + ending("incomplete", `"incomplete_details":{"reason":"`+reason+`"}`)
	}
	for body, want := range map[string]llm.Ending{
		incomplete("max_output_tokens"):                                     llm.Cut,
		incomplete("a new reason"):                                          llm.Cut,
		incomplete("content_filter"):                                        llm.Refused,
		event(`{"type":"response.refusal.delta","delta":"no"}`) + completed: llm.Refused,
		item("done", `"type":"message","content":[{"type":"refusal","refusal":"no"}]`) + completed: llm.Refused,
	} {
		response, err := receiveResponse(t, body)
		require.NoError(t, err, body)
		assert.Equal(t, want, response.Ending(), body)
	}
}

func TestResponsesFailureSaysWhatToDo(t *testing.T) {
	failed := func(code string) string { return ending("failed", `"error":{"code":"`+code+`","message":"boom"}`) }
	for tail, want := range map[string]llm.ErrorKind{
		"":                                llm.Transient,
		done:                              llm.Transient,
		ending("failed", ""):              llm.Transient,
		failed("server_error"):            llm.Transient,
		failed("rate_limit_exceeded"):     llm.RateLimited,
		failed("context_length_exceeded"): llm.Overflow,
		failed("invalid_prompt"):          llm.Permanent,
		failed("bio_policy"):              llm.Permanent,
		failed("invalid_image_format"):    llm.Permanent,
		event(`{"type":"error","code":"rate_limit_exceeded","message":"boom"}`):          llm.RateLimited,
		event(`{"type":"error","error":{"code":"insufficient_quota","message":"boom"}}`): llm.Permanent,
	} {
		response, err := receiveResponse(t, hiDelta+tail)
		_ = failure(t, err, want)
		assert.Empty(t, response.Message, tail)
	}
}

func TestReasoningThatTheServerCouldNotReadIsNotSentBack(t *testing.T) {
	const call = `data: {"type":"response.output_item.done","output_index":1,"item":{"type":"function_call","id":"fc_1","call_id":"a","name":"f"}}` + "\n"
	for name, body := range map[string]string{
		"it is not encrypted": item("done", `"type":"reasoning","id":"rs_1"`) + call + completed,
		"it never ended":      item("added", `"type":"reasoning","id":"rs_1","encrypted_content":"par"`) + call + completed,
		"nothing follows it":  item("done", `"type":"reasoning","id":"rs_1","encrypted_content":"x"`) + completed,
	} {
		response, err := receiveResponse(t, body)
		require.NoError(t, err, name)
		messages := []llm.Message{response.Message, hello.Messages[0]}
		if len(response.Message.ToolCalls) > 0 {
			messages[1] = llm.Message{Role: llm.RoleTool, ToolCallID: "a"}
		}
		server := modeltest.New(t, modeltest.Script())
		_, err = server.Provider(t, modeltest.Responses).Generate(t.Context(), llm.Request{Model: "m", Messages: messages}, nil)
		require.NoError(t, err, name)
		assert.NotContains(t, string(server.Await(t, 1).Body), "_1", name)
	}
}

func TestGatewayThatRefusesToolsOnChatGetsTheResponsesAPI(t *testing.T) {
	server := modeltest.New(t, modeltest.Script())
	req := llm.Request{Model: modeltest.Current, Messages: hello.Messages, Tools: []llm.Tool{{Name: "f"}}}
	p := provider(t, openai.Config{BaseURL: server.URL})
	for range 2 {
		_, err := p.Generate(t.Context(), req, nil)
		require.NoError(t, err)
	}
	var apis []modeltest.API
	for _, request := range server.Requests() {
		apis = append(apis, request.API)
	}
	assert.Equal(t, []modeltest.API{modeltest.Chat, modeltest.Responses, modeltest.Responses}, apis)

	_, err := server.Provider(t, modeltest.Chat).Generate(t.Context(), req, nil)
	assert.ErrorContains(t, err, "set the provider's api to responses")
}
