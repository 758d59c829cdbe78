package scripted_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/providers/scripted"
	"github.com/dormouse/dormouse/llm"
)

func TestPromptPicksTheReply(t *testing.T) {
	path := write(t, "a.yaml", `
- {when: Summarise, content: short}
- {when: Rate, content: not JSON}
- {when: Rate, content: '{"stars": 5}'}
- {content: anything}`)
	user := func(text string) llm.Message { return llm.Message{Role: llm.RoleUser, Content: text} }
	system := llm.Message{Role: llm.RoleSystem, Content: "Summarise well."}
	answer := llm.Message{Role: llm.RoleAssistant, Content: "Summarise"}
	for name, tt := range map[string]struct {
		conversation []llm.Message
		want         string
	}{
		"the user's prompt":       {[]llm.Message{system, user("Rate this")}, "not JSON"},
		"else the system's":       {[]llm.Message{system, user("a text")}, "short"},
		"asked again":             {[]llm.Message{user("Rate this"), answer, user("That was wrong")}, `{"stars": 5}`},
		"a later turn of its own": {[]llm.Message{user("Rate this"), answer, user("Summarise it")}, "short"},
		"no match":                {[]llm.Message{user("hello")}, "anything"},
	} {
		response, err := scripted.New().Generate(t.Context(), llm.Request{Model: path, Messages: tt.conversation}, nil)
		require.NoError(t, err, name)
		assert.Equal(t, tt.want, response.Message.Content, name)
	}
	_, err := scripted.New().Generate(t.Context(), llm.Request{Model: path, Messages: []llm.Message{system, answer}}, nil)
	assert.ErrorContains(t, err, `no reply left whose "when"`)
}

func TestReplyCallsAnyTool(t *testing.T) {
	response, err := scripted.New().Generate(t.Context(), after(0, write(t, "a.yaml", "- {tool: add, arguments: {a: 1, b: [x]}}")), nil)
	require.NoError(t, err)
	assert.Equal(t, []llm.ToolCall{{ID: "call_1_1", Name: "add", Arguments: `{"a":1,"b":["x"]}`}}, response.Message.ToolCalls)

	for script, want := range map[string]string{
		"- {arguments: {}}":             "names no tool",
		"- {tool: add, arguments: [1]}": "not a JSON object",
	} {
		_, err := scripted.New().Generate(t.Context(), after(0, write(t, "a.yaml", script)), nil)
		assert.ErrorContains(t, err, want, script)
	}
}
