package store_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

func TestEventsAreFlatJSON(t *testing.T) {
	at := time.Date(2026, 3, 1, 9, 30, 0, 0, time.UTC)
	for name, test := range map[string]struct {
		body store.Body
		keys string
	}{
		"a prompt": {
			store.UserMessage{Text: "hello", Source: store.SourcePrompt},
			`"type": "user_message", "text": "hello", "source": "prompt"`,
		},
		"a response": {
			store.ModelResponse{Step: 1, Content: "c", Reasoning: "r", ToolCalls: []store.ToolCall{{ID: "c1", Name: "python", Arguments: "{"}}},
			`"type": "model_response", "step": 1, "content": "c", "reasoning": "r",
			 "tool_calls": [{"id": "c1", "name": "python", "arguments": "{"}]`,
		},
		"a request": {
			store.RequestUsage{
				Purpose: "interactive", Step: 1, RequestSHA256: "ab", MessageCount: 2, ResponseEventID: "e0",
				Route: store.Route{URL: "u", Model: "m"}, UsageReported: true, Usage: &api.Tokens{InputTokens: 7},
			},
			`"type": "request_usage", "purpose": "interactive", "step": 1, "request_sha256": "ab", "message_count": 2,
			 "response_event_id": "e0", "route": {"url": "u", "model": "m"},
			 "usage_reported": true, "usage": {"input_tokens": 7, "output_tokens": 0}`,
		},
		"a failed request has null usage and no response": {
			store.RequestUsage{Error: "cut"},
			`"type": "request_usage", "purpose": "", "step": 0, "request_sha256": "", "message_count": 0,
			 "route": {"url": "", "model": ""}, "usage_reported": false, "usage": null, "error": "cut"`,
		},
		"a result": {
			store.ToolResult{
				CallID: "c1", ResponseEventID: "e0", ExecutionID: "x", Content: "out", Status: store.ResultYielded,
				Wait: &store.Wait{Reason: "the build"},
			},
			`"type": "tool_result", "call_id": "c1", "response_event_id": "e0", "execution_id": "x", "content": "out",
			 "status": "yielded", "wait": {"reason": "the build"}`,
		},
		"speech": {
			store.Speech{Text: "hi", Status: store.SpeechHeld, Reason: "review", ExecutionID: "x"},
			`"type": "speech", "text": "hi", "status": "held", "reason": "review", "execution_id": "x"`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			data, err := json.Marshal(store.Event{ID: "e1", Seq: 3, At: at.In(time.FixedZone("", 3600)), Body: test.body})
			require.NoError(t, err)
			assert.JSONEq(t, `{"id": "e1", "seq": 3, "at": "2026-03-01T09:30:00Z", `+test.keys+`}`, string(data))

			var event store.Event
			require.NoError(t, json.Unmarshal(data, &event))
			assert.Equal(t, store.Event{ID: "e1", Seq: 3, At: at, Body: test.body}, event)
		})
	}
}

func TestAnUnreadableEventIsNamed(t *testing.T) {
	for data, want := range map[string]string{
		`{"id": "e1", "type": "dream"}`:             `event e1 has the unknown type "dream": upgrade dormouse`,
		`{"id": "e1", "type": "speech", "text": 7}`: "event e1: json: cannot unmarshal",
	} {
		assert.ErrorContains(t, json.Unmarshal([]byte(data), new(store.Event)), want)
	}
}
