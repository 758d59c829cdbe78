package openai_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/openai"
)

func TestEveryFramingGivesTheSameReply(t *testing.T) {
	for name, body := range map[string]string{
		"no [DONE]":                text("hi") + stop,
		"no last newline":          strings.TrimSpace(text("hi") + stop),
		"CRLF":                     strings.ReplaceAll(text("hi")+end, "\n", "\r\n"),
		"no space after the field": strings.ReplaceAll(text("hi")+end, "data: ", "data:"),
		"no blank lines":           strings.ReplaceAll(text("hi")+end, "\n\n", "\n"),
		"a byte order mark":        "\ufeff" + text("hi") + end,
		"a thousand keep-alives":   text("h") + strings.Repeat(": ping\n\n", 1000) + text("i") + end,
		"other fields":             "event: message\nid: 1\nretry: 5\n" + text("hi") + end,
		"empty data":               "data:\n\n" + text("hi") + end,
		"an event on two lines":    "data: {\"choices\":\n" + event(`[{"delta":{"content":"hi"}}]}`) + end,
		"a null error":             event(`{"error":null,"choices":[{"delta":{"content":"hi"}}]}`) + end,
		"no choices":               event(`{"choices":[]}`) + text("hi") + end,
		"nulls":                    delta(`"content":null,"reasoning_content":null,"tool_calls":null`) + text("hi") + end,
		"content in parts":         delta(`"content":[{"type":"text","text":"h"},{"type":"text","text":"i"}]`) + end,
		"text with the finish":     event(`{"choices":[{"delta":{"content":"hi"},"finish_reason":"stop"}]}`),
		"a second choice":          text("hi") + event(`{"choices":[{"index":1,"delta":{"content":"no"}}]}`) + end,
		"usage of zeros":           text("hi") + stop + event(`{"usage":{"prompt_tokens":0,"completion_tokens":0}}`) + done,
		"no stream at all":         "{\n \"choices\": [{\"message\": {\"content\": \"hi\"},\n \"finish_reason\": \"stop\"}]\n}",
	} {
		t.Run(name, func(t *testing.T) {
			response, err := receive(t, body)
			require.NoError(t, err)
			assert.Equal(t, llm.Response{Message: llm.Message{Role: llm.RoleAssistant, Content: "hi"}, FinishReason: "stop"}, response)
		})
	}
}

func TestReasoningIsToldFromContent(t *testing.T) {
	for name, tt := range map[string]struct{ body, reasoning, content string }{
		"reasoning_content":       {delta(`"reasoning_content":"a"`) + text("b"), "a", "b"},
		"reasoning":               {delta(`"reasoning":"a"`) + text("b"), "a", "b"},
		"both at once":            {delta(`"reasoning":"a","reasoning_content":"a"`), "a", ""},
		"a thinking part":         {delta(`"content":[{"type":"thinking","thinking":[{"text":"a"}]},{"text":"b"}]`), "a", "b"},
		"tags":                    {text("\n<think>a < b</think>\n\nc"), "a < b", "c"},
		"tags across chunks":      {text("<thi") + text("nk>a</") + text("think") + text(">b"), "a", "b"},
		"a tag that never closes": {text("<think>a</thi"), "a</thi", ""},
		"a tag later in the text": {text("use <think>a</think>"), "", "use <think>a</think>"},
		"what only starts as one": {text(" <thi") + text("s>"), "", " <this>"},
		"half a tag alone":        {text(" <thi"), "", " <thi"},
	} {
		t.Run(name, func(t *testing.T) {
			response, err := receive(t, tt.body+end)
			require.NoError(t, err)
			assert.Equal(t, tt.reasoning, response.Message.Reasoning)
			assert.Equal(t, tt.content, response.Message.Content)
		})
	}
}

func TestToolCallsAreAssembled(t *testing.T) {
	piece := func(head, name, arguments string) string {
		return call(fmt.Sprintf(`%s"function":{"name":%q,"arguments":%q}`, head, name, arguments))
	}
	const x, y = `{"n":1}`, `{"n":2}`
	const index, a = `"index":0,`, `"index":0,"id":"a",`
	one := []llm.ToolCall{{ID: "a", Name: "f", Arguments: x}}
	two := func(first, second string) []llm.ToolCall {
		return []llm.ToolCall{{ID: first, Name: "f", Arguments: x}, {ID: second, Name: "f", Arguments: y}}
	}
	for name, tt := range map[string]struct {
		body string
		want []llm.ToolCall
	}{
		"interleaved": {
			piece(`"index":0,"id":"a",`, "f", `{"n"`) + piece(`"index":1,"id":"b",`, "f", y) + piece(`"index":0,`, "", ":1}"),
			two("a", "b"),
		},
		"one id at two indexes": {piece(`"index":0,"id":"a",`, "f", x) + piece(`"index":1,"id":"a",`, "f", y), two("a", "a")},
		"two ids at one index":  {piece(`"index":0,"id":"a",`, "f", x) + piece(`"index":0,"id":"b",`, "f", y), two("a", "b")},
		"no ids":                {piece(`"index":0,`, "f", x) + piece(`"index":1,`, "f", y), two("", "")},
		"no ids, one index":     {piece(`"index":0,`, "f", x) + piece(`"index":0,`, "f", y), two("", "")},
		"indexes far apart":     {piece(`"index":7,`, "f", x) + piece(`"index":2000000000,`, "f", y), two("", "")},
		"no index": {
			piece(`"id":"a",`, "f", `{"n"`) + piece(`"id":"b",`, "f", `{"n"`) + piece(``, "", ":2}") + piece(`"id":"a",`, "", ":1}"),
			two("a", "b"),
		},
		"neither": {piece(``, "f", x) + piece(``, "f", "") + piece(``, "", y), two("", "")},
		"id and name in each piece": {
			piece(`"index":0,"id":"a",`, "f", `{"n":`) + piece(`"index":0,"id":"a",`, "f", `{}}`) + piece(`"index":0,"id":"a",`, "f", ""),
			[]llm.ToolCall{{ID: "a", Name: "f", Arguments: `{"n":{}}`}},
		},
		"stated again whole":               {piece(a, "f", `{"n"`) + piece(index, "", ":1}") + piece(a, "f", x), one},
		"stated again, spaced and unnamed": {piece(a, "f", x) + piece(index, "", `{ "n": 1 }`), one},
		"stated again with no index":       {piece(`"id":"a",`, "f", x) + piece(`"id":"a",`, "f", x), one},
		"stated again with no id": {
			piece(index, "f", `{"n"`) + piece(index, "", ":1}") + piece(index, "f", x), []llm.ToolCall{{Name: "f", Arguments: x}},
		},
		"stated again after another":   {piece(a, "f", x) + piece(`"index":1,"id":"b",`, "f", y) + piece(a, "f", x), two("a", "b")},
		"each piece states all so far": {piece(a, "f", `{"n`) + piece(a, "f", `{"n":`) + piece(a, "f", x), one},
		"alike, with two ids": {
			piece(a, "f", x) + piece(`"index":0,"id":"b",`, "f", x), append(one, llm.ToolCall{ID: "b", Name: "f", Arguments: x}),
		},
		"{} first, then pieces":  {piece(a, "f", "{}") + piece(index, "", `{"n"`) + piece(index, "", ":1}"), one},
		"{} first, then whole":   {piece(a, "f", "{}") + piece(a, "f", x), one},
		"{} first, then twice":   {piece(a, "f", "{}") + piece(index, "", x) + piece(a, "f", x), one},
		"{} last":                {piece(a, "f", x) + piece(a, "f", "{}"), one},
		"{} alone, twice":        {piece(a, "f", "{}") + piece(a, "f", "{}"), []llm.ToolCall{{ID: "a", Name: "f", Arguments: "{}"}}},
		"arguments as an object": {call(`"function":{"name":"f","arguments":` + x + `}`), []llm.ToolCall{{Name: "f", Arguments: x}}},
		"malformed arguments":    {piece(``, "f", `{"n`), []llm.ToolCall{{Name: "f", Arguments: `{"n`}}},
		"a signature on its own": {
			piece(`"id":"a",`, "f", x) + call(`"extra_content":{"google":1}`),
			[]llm.ToolCall{{ID: "a", Name: "f", Arguments: x, Extra: json.RawMessage(`{"google":1}`)}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			response, err := receive(t, tt.body+end)
			require.NoError(t, err)
			assert.Equal(t, tt.want, response.Message.ToolCalls)
		})
	}
}

func TestIncompleteStreamIsAnError(t *testing.T) {
	const cut = "before the reply was complete"
	for name, tt := range map[string]struct {
		tail    string
		kind    llm.ErrorKind
		message string
	}{
		"a clean close":                          {"", llm.Transient, cut},
		"more text, then [DONE]":                 {text("more") + done, llm.Transient, cut},
		"Groq's own error":                       {event(`{"x_groq":{"error":"boom"}}`) + end, llm.Transient, "boom"},
		"a call that the server could not parse": {event(`{"error":{"code":"tool_use_failed","message":"boom"}}`), llm.Malformed, "boom"},
		"a call that Gemini could not parse": {
			event(`{"choices":[{"finish_reason":"function_call_filter: MALFORMED_FUNCTION_CALL"}]}`), llm.Malformed, "tool call",
		},
		"half a chunk":          {`data: {"choi`, llm.Transient, cut},
		"a garbled chunk":       {event("{oops") + end, llm.Transient, "cannot be read"},
		"an error, then [DONE]": {event(`{"error":{"message":"boom"}}`) + done, llm.Transient, "boom"},
		"an error after a ping": {": ping\n\n" + event(`{"error":{"message":"boom","code":500}}`), llm.Transient, "boom"},
		"an error as a string":  {event(`{"error":"boom"}`), llm.Transient, "boom"},
		"an error field":        {`error: {"message":"boom"}`, llm.Transient, "boom"},
		"a flat error":          {event(`{"object":"error","message":"boom","code":400}`), llm.Permanent, "boom"},
		"an error in a choice":  {event(`{"choices":[{"error":{"message":"boom"}}]}`), llm.Transient, "boom"},
		"a finish of error":     {event(`{"choices":[{"finish_reason":"error"}]}`) + done, llm.Transient, "gave up"},
		"an overflow":           {event(`{"error":{"code":500,"message":"Context size has been exceeded."}}`), llm.Overflow, "Context size"},
		"an error that is not first": {
			event(`{"id":"x","error":{"code":429,"message":"slow"},"choices":[{"finish_reason":"error"}]}`), llm.RateLimited, "slow",
		},
	} {
		t.Run(name, func(t *testing.T) {
			usage := event(`{"usage":{"prompt_tokens":3,"completion_tokens":1}}`)
			response, err := receive(t, text("half")+usage+tt.tail)
			assert.Contains(t, failure(t, err, tt.kind).Message, tt.message)
			assert.Equal(t, llm.Response{Usage: &llm.Usage{InputTokens: 3, OutputTokens: 1}}, response)
		})
	}
}

func TestUsageAndDoneEndAWholeReplyThatHasNoFinishReason(t *testing.T) {
	usage := event(`{"usage":{"prompt_tokens":3,"completion_tokens":1}}`)
	for body, whole := range map[string]bool{
		text("hi") + usage + done: true,
		call(`"function":{"name":"f","arguments":"{}"}`) + usage + done: true,
		call(`"function":{"name":"f","arguments":"{"}`) + usage + done:  false,
		text("hi") + done:  false,
		text("hi") + usage: false,
		usage + done:       false,
	} {
		response, err := receive(t, body)
		if assert.Equal(t, whole, err == nil, body) && whole {
			assert.Equal(t, llm.Complete, response.Ending())
		}
	}
}

func TestEndingIsReadFromTheFinishReasonOrARefusal(t *testing.T) {
	finish := func(reason string) string { return event(`{"choices":[{"finish_reason":"` + reason + `"}]}`) }
	for body, want := range map[string]llm.Ending{
		finish("eos"): llm.Complete, finish("length"): llm.Cut, finish("model_length"): llm.Cut, finish("MAX_TOKENS"): llm.Cut,
		finish("content_filter"): llm.Refused, finish("SAFETY"): llm.Refused, delta(`"refusal":"no"`) + stop: llm.Refused,
	} {
		response, err := receive(t, body)
		require.NoError(t, err)
		assert.Equal(t, want, response.Ending(), body)
	}
}

func TestAllThatIsBilledIsCounted(t *testing.T) {
	const counts = `"prompt_tokens":35,"completion_tokens":12`
	for chunk, want := range map[string]llm.Usage{
		`"x_groq":{"usage":{` + counts + `}}`:                                                           {InputTokens: 35, OutputTokens: 12},
		`"usage":{` + counts + `,"total_tokens":109}`:                                                   {InputTokens: 35, OutputTokens: 74, ReasoningTokens: 62},
		`"usage":{` + counts + `,"total_tokens":47,"completion_tokens_details":{"reasoning_tokens":9}}`: {InputTokens: 35, OutputTokens: 12, ReasoningTokens: 9},
		`"usage":{` + counts + `,"cache_creation_input_tokens":30}`:                                     {InputTokens: 35, OutputTokens: 12, CacheWriteTokens: 30},
	} {
		response, err := receive(t, text("hi")+stop+event("{"+chunk+"}")+done)
		require.NoError(t, err)
		assert.Equal(t, &want, response.Usage, chunk)
	}
}

func TestBrokenConnectionCountsOnlyBeforeTheFinish(t *testing.T) {
	breakAfter := func(body string) (llm.Response, error) {
		url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			send(w, body)
			panic(http.ErrAbortHandler)
		})
		return provider(t, openai.Config{BaseURL: url}).Generate(t.Context(), hello, nil)
	}

	_, err := breakAfter(text("a"))
	_ = failure(t, err, llm.Transient)

	response, err := breakAfter(text("a") + stop)
	require.NoError(t, err)
	assert.Equal(t, "a", response.Message.Content)
}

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
