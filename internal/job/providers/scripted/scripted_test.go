package scripted_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/job/providers/scripted"
	"github.com/dormouse/dormouse/llm"
)

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// after is a request from a conversation that has had n replies.
func after(n int, path string) llm.Request {
	return llm.Request{Model: path, Messages: slices.Repeat([]llm.Message{{Role: llm.RoleAssistant}, {Role: llm.RoleUser}}, n)}
}

func TestEverySpellingGivesTheSameReply(t *testing.T) {
	const plain = "- reasoning: hm\n  content: ok\n  code: |\n    1 < 2\n"
	for name, text := range map[string]string{
		"list.yaml":    plain,
		"map.yml":      "pace: 0\nreplies:\n- {reasoning: hm, content: ok, code: [\"1 < 2\\n\"]}",
		"CASE.YAML":    "Pace: 1ms\nREPLIES:\n- {Reasoning: hm, Content: ok, CODE: \"1 < 2\\n\"}",
		"windows.yaml": "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"utf16.yaml":   "\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00",
		"tabs.json":    "{\n\t\"pace\": 0.001,\n\t\"replies\": [{\"reasoning\": \"hm\", \"content\": \"ok\", \"code\": \"1 \\u003c 2\\n\"}]}",
	} {
		t.Run(name, func(t *testing.T) {
			response, err := scripted.New().Generate(t.Context(), after(0, write(t, name, text)), nil)
			require.NoError(t, err)
			assert.Equal(t, llm.Response{FinishReason: "tool_calls", Message: llm.Message{
				Role: llm.RoleAssistant, Reasoning: "hm", Content: "ok",
				ToolCalls: []llm.ToolCall{{ID: "call_1_1", Name: "python", Arguments: `{"code":"1 < 2\n"}`}},
			}}, response)
		})
	}
}

func TestConversationPicksTheReply(t *testing.T) {
	path := write(t, "a.yaml", "- content: one\n- content: two")
	for n, want := range []string{"one", "two"} {
		response, err := scripted.New().Generate(t.Context(), after(n, path), nil)
		require.NoError(t, err)
		assert.Equal(t, want, response.Message.Content)
	}
	_, err := scripted.New().Generate(t.Context(), after(2, path), nil)
	assert.Equal(t, &llm.Error{Kind: llm.Permanent, Message: "script " + path + " has no reply 3; add one, or start a new session"}, err)
}

func TestPaceStreamsWordByWord(t *testing.T) {
	for pace, want := range map[string][]string{
		"0":   {"let me", `{"code":"a b"}`},
		"1us": {"let ", "me", `{"code":"a `, `b"}`},
	} {
		path := write(t, "a.yaml", "{pace: "+pace+", replies: [{reasoning: let me, code: a b}]}")
		var texts []string
		_, err := scripted.New().Generate(t.Context(), after(0, path), func(d llm.Delta) { texts = append(texts, d.Text) })
		require.NoError(t, err)
		assert.Equal(t, want, texts)
	}
}

func TestCancelEndsAPacedReply(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	path := write(t, "a.yaml", "{pace: 1h, replies: [{content: a b}]}")
	_, err := scripted.New().Generate(ctx, after(0, path), func(llm.Delta) { cancel() })
	assert.Equal(t, context.Canceled, err)
}

func TestBadScriptIsRefusedUnquoted(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "a.yaml")
	require.NoError(t, os.Mkdir(folder, 0o700))
	script := func(text string) string { return write(t, "a.yaml", text) }

	for want, path := range map[string]string{
		"ends in .yaml":               write(t, "a.env", "- content: secret"),
		"no such file":                filepath.Join(folder, "b.yaml"),
		"not a regular file":          folder,
		"over the limit":              script(strings.Repeat("secret", 2<<20)),
		"holds no replies":            script("secret"),
		"line 2: did not find":        script("- content: secret\n- code: [secret"),
		`unknown key "token"`:         script("token: secret"),
		`reply 2: unknown key "cell"`: script("- content: secret\n- cell: secret"),
		"reply 1: it has no keys":     script("- secret"),
		`"code" is not text`:          script("- code: [{a: secret}]"),
		`"content" is given twice`:    script("- {content: secret, Content: secret}"),
		`"pace" is not a duration`:    script("{pace: secret, replies: []}"),
	} {
		_, err := scripted.New().Generate(t.Context(), after(0, path), nil)
		var failure *llm.Error
		require.ErrorAs(t, err, &failure, want)
		assert.Equal(t, llm.Permanent, failure.Kind)
		assert.Contains(t, failure.Message, want)
		assert.NotContains(t, failure.Message, "secret")
	}
}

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
