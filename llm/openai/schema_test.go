package openai_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/llm"
)

func typed(schema string) llm.Request {
	return llm.Request{Model: "m", Messages: []llm.Message{{Role: llm.RoleUser, Content: "hi"}}, Schema: json.RawMessage(schema)}
}

// closed is an object that strict mode takes, if it takes this property.
func closed(property string) string {
	return `{"type":"object","required":["z"],"properties":{"z":` + property + `},"additionalProperties":false}`
}

func TestSchemaIsSentAsWrittenAndStrictOnlyIfOpenAIWouldTakeIt(t *testing.T) {
	deep := `{"type":"string"}`
	for range 10 {
		deep = closed(deep)
	}
	for schema, strict := range map[string]bool{
		closed(`{"type":"string","format":"date","description":"d"}`):                         true,
		closed(`{"anyOf":[{"type":"null"},{"type":"array","items":{"$ref":"#"}}]}`):           true,
		closed(closed(`{"type":["integer","null"],"minimum":1}`)):                             true,
		`{"type":"object","properties":{"z":{"type":"string"}},"required":["z"]}`:             false,
		`{"type":"object","properties":{"z":{"type":"string"}},"additionalProperties":false}`: false,
		closed(`{"type":["object","null"]}`):                                                  false,
		closed(`{"type":"array","items":{"type":"object"}}`):                                  false,
		closed(`{"type":"array"}`):                                                            false,
		closed(`{}`):                                                                          false,
		closed(`true`):                                                                        false,
		closed(`{"type":"string","default":"x"}`):                                             false,
		closed(`{"type":"string","format":"uri"}`):                                            false,
		closed(`{"$ref":"#","description":"d"}`):                                              false,
		closed(`{"anyOf":[{"allOf":[{"type":"string"}]}]}`):                                   false,
		deep: false,
	} {
		body := string(sent(t, nil, typed(schema)).Body)
		assert.Contains(t, body, `"response_format":{"type":"json_schema","json_schema":{"name":"result","schema":`+schema)
		assert.Equal(t, strict, strings.Contains(body, `"strict":true`), schema)
	}
}

func TestSchemaIsLeftOutWhereItWouldDoHarm(t *testing.T) {
	withTools := typed(`{"type":"object"}`)
	withTools.Tools = []llm.Tool{{Name: "f"}}
	for name, tt := range map[string]struct {
		req   llm.Request
		extra map[string]any
	}{
		"none":                     {req: typed("")},
		"an array":                 {req: typed(`{"type":"array"}`)},
		"anything":                 {req: typed(`true`)},
		"the model may call tools": {req: withTools},
		"the server refuses it":    {typed(`{"type":"object"}`), map[string]any{"response_format": nil}},
	} {
		assert.NotContains(t, string(sent(t, tt.extra, tt.req).Body), "response_format", name)
	}
}

func TestSamplingOptionsAreSentButNotThreads(t *testing.T) {
	req := typed("")
	req.Options = llm.Options{
		Seed: new(0), FrequencyPenalty: new(0.0), PresencePenalty: new(0.5), TopK: 40, TypicalP: new(0.9), RepeatPenalty: new(1.1), NumThread: 4,
	}
	assert.JSONEq(t, `{
		"model": "m", "stream": true, "stream_options": {"include_usage": true}, "messages": [{"role": "user", "content": "hi"}],
		"seed": 0, "frequency_penalty": 0, "presence_penalty": 0.5, "top_k": 40, "typical_p": 0.9,
		"repeat_penalty": 1.1, "repetition_penalty": 1.1
	}`, string(sent(t, nil, req).Body))
}
