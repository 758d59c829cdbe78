package local

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/llm"
)

var pythonTool = []llm.Tool{{Name: "python", Parameters: json.RawMessage(`{"type":"object","properties":{"code":{"type":"string"}}}`)}}

func TestCallsAreTakenOutOfTheContentHoweverItIsStreamed(t *testing.T) {
	t.Parallel()
	const call, parsed = `{"name": "python", "arguments": {"code": "1"}}`, `python {"code": "1"}`
	for name, tt := range map[string]struct {
		text, prose string
		calls       []string
	}{
		"after prose":           {"Let me see.\n<tool_call>\n" + call + "\n</tool_call>", "Let me see.", []string{parsed}},
		"two":                   {openCall + call + closeCall + "\n" + openCall + call + closeCall, "", []string{parsed, parsed}},
		"a list":                {openCall + "[" + call + "," + call + "]" + closeCall, "", []string{parsed, parsed}},
		"never closed":          {openCall + call, "", []string{parsed}},
		"a made-up result":      {openCall + call + closeCall + "It is 7.", "", []string{parsed}},
		"tags in an argument":   {openCall + `{"name":"python","arguments":{"code":"</tool_call><tool_call>"}}`, "", []string{`python {"code":"</tool_call><tool_call>"}`}},
		"arguments in a string": {openCall + `{"name":"python","arguments":"{\"code\": \"1\"}"}`, "", []string{parsed}},
		"no arguments":          {openCall + `{"name":"now"}`, "", []string{"now {}"}},
		"bad JSON":              {openCall + `{"name": "python", oops` + closeCall, "", []string{`python {"name": "python", oops`}},
		"Mistral":               {"[TOOL_CALLS][" + call + "]", "", []string{parsed}},
		"newer Mistral":         {`[TOOL_CALLS]python[ARGS]{"code": "1"}[TOOL_CALLS]now[ARGS]{}`, "", []string{parsed, "now {}"}},
		"Llama":                 {`{"name": "python", "parameters": {"code": "1"}}`, "", []string{parsed}},
		"Qwen's XML": {
			openCall + "\n<function=python>\n<parameter=code>\n1\n</parameter>\n<parameter=n>\n2\n</parameter>\n</function>\n" + closeCall,
			"", []string{`python {"code":"1","n":2}`},
		},
		"an answer in JSON": {`{"name": "Ada"}`, `{"name": "Ada"}`, nil},
		"talk of the tag":   {"Write <tool_call> first. 鼠 <tool", "Write <tool_call> first. 鼠 <tool", nil},
	} {
		for _, size := range []int{1, 5, len(tt.text)} {
			streamed := ""
			filter := newCallFilter(pythonTool, func(d llm.Delta) {
				if d.Kind == llm.DeltaContent {
					streamed += d.Text
				}
			})
			for at := 0; at < len(tt.text); at += size {
				filter.write(llm.Delta{Kind: llm.DeltaContent, Text: tt.text[at:min(at+size, len(tt.text))]})
			}
			response := llm.Response{Message: llm.Message{Content: tt.text}}
			filter.finish(&response)

			var calls []string
			for _, call := range response.Message.ToolCalls {
				calls = append(calls, call.Name+" "+call.Arguments)
			}
			assert.Equal(t, tt.calls, calls, name)
			assert.Equal(t, tt.prose, response.Message.Content, name)
			assert.Equal(t, tt.prose, streamed, name)
		}
	}
}

func TestWhatATemplateLacksBecomesText(t *testing.T) {
	t.Parallel()
	req := llm.Request{Tools: pythonTool, Messages: []llm.Message{
		{Role: llm.RoleSystem, Content: "Be brief."},
		{Role: llm.RoleUser, Content: "Count."},
		{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: "1", Name: "python", Arguments: `{"code":"1"}`}}},
		{Role: llm.RoleTool, ToolCallID: "1", Content: "one"},
		{Role: llm.RoleUser, Content: "Go on."},
	}}
	assert.Equal(t, llm.Request{Messages: []llm.Message{
		{Role: llm.RoleUser, Content: "Be brief.\n\n" + toolPrompt(pythonTool) + "\n\nCount."},
		{Role: llm.RoleAssistant, Content: "<tool_call>\n{\"name\": \"python\", \"arguments\": {\"code\":\"1\"}}\n</tool_call>"},
		{Role: llm.RoleUser, Content: "<tool_response>\none\n</tool_response>\n\nGo on."},
	}}, template{}.fit(req))
	assert.Equal(t, "Be brief.", req.Messages[0].Content, "the request itself is left alone")

	able := template{system: true, observations: true, tools: true}
	assert.Equal(t, req, able.fit(req))
	req.Schema = json.RawMessage(`{}`)
	assert.Nil(t, able.fit(req).Schema, "a grammar would keep the model from its tools")
	req.Options.ToolChoice = "none"
	assert.Empty(t, able.fit(req).Tools)
	assert.NotNil(t, able.fit(req).Schema)
}
