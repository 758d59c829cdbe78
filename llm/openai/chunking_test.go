package openai_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/openai"
)

// tricky draws text that is dense in what the parsers look for.
var tricky = rapid.Custom(func(t *rapid.T) string {
	words := []string{"<think>", "</think>", "<", "</", "\n", " ", "a", "é", "🐭", "{", "}", `"`, `\`, "data: ", "[DONE]"}
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom(words), 0, 12).Draw(t, "words"), "")
})

// chop cuts a text, given as bytes or as characters, at random places.
func chop[T byte | rune](t *rapid.T, text []T, longest int) (pieces [][]T) {
	for len(text) > 0 {
		n := rapid.IntRange(1, min(len(text), longest)).Draw(t, "length")
		pieces, text = append(pieces, text[:n]), text[n:]
	}
	return pieces
}

// splitThought is the plain way to do what the provider does piece by piece.
func splitThought(raw string) (reasoning, content string) {
	rest, ok := strings.CutPrefix(strings.TrimLeft(raw, " \n"), "<think>")
	if !ok {
		return "", raw
	}
	reasoning, content, _ = strings.Cut(rest, "</think>")
	return reasoning, strings.TrimLeft(content, " \n")
}

func TestAnyChunkingGivesTheSameReply(t *testing.T) {
	packets := make(chan [][]byte, 1)
	p := provider(t, openai.Config{BaseURL: serve(t, func(w http.ResponseWriter, _ *http.Request) {
		for _, packet := range <-packets {
			send(w, string(packet))
		}
	})})

	seeded.Check(t, func(t *rapid.T) {
		raw := rapid.SampledFrom([]string{"", "<think>", " \n<think>"}).Draw(t, "start") + tricky.Draw(t, "content")
		want := llm.Message{Role: llm.RoleAssistant}
		want.Reasoning, want.Content = splitThought(raw)

		var events []string
		for _, piece := range chop(t, []rune(raw), 9) {
			events = append(events, text(string(piece)))
		}
		for i, arguments := range rapid.SliceOfN(tricky, 0, 3).Draw(t, "calls") {
			want.ToolCalls = append(want.ToolCalls, llm.ToolCall{ID: "same", Name: "f", Arguments: arguments})
			events = append(events, call(fmt.Sprintf(`"index":%d,"id":"same","function":{"name":"f"}`, i)))
			for _, piece := range chop(t, []rune(arguments), 9) {
				events = append(events, call(fmt.Sprintf(`"index":%d,"function":{"arguments":%s}`, i, quote(string(piece)))))
			}
		}
		between := rapid.SampledFrom([]string{"", ": ping\n\n", "event: chunk\r\n"}).Draw(t, "between")
		packets <- chop(t, []byte(strings.Join(events, between)+end), 200)

		streamed := map[llm.Delta]string{}
		response, err := p.Generate(t.Context(), hello, func(d llm.Delta) { streamed[llm.Delta{Kind: d.Kind, Call: d.Call}] += d.Text })

		require.NoError(t, err)
		response.Message.Extra = nil
		require.Equal(t, want, response.Message)
		require.Equal(t, want.Reasoning, streamed[llm.Delta{Kind: llm.DeltaReasoning}])
		require.Equal(t, want.Content, streamed[llm.Delta{Kind: llm.DeltaContent}])
		for i, call := range want.ToolCalls {
			require.Equal(t, call.Arguments, streamed[llm.Delta{Kind: llm.DeltaArguments, Call: i}])
		}
	})
}
