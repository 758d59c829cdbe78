package render

import (
	"encoding/json"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/clipperhouse/displaywidth"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// anyText mixes ordinary text with all that could command a terminal or confuse the layout.
var anyText = rapid.Map(rapid.SliceOf(rapid.OneOf(
	rapid.SampledFrom([]string{
		"\x1b[8m", "\x1b]0;title\a", "\x1b", "\r", "\n", "\r\n", "\t", "\b", "\x00", "\x7f", "\u0085", "\u009b",
		"\x9b", "\xc2", "\xe2\x80", "\xae", "\u202e", "\u2066", "\u2028", " ", "word", "鼠", "❤\ufe0f", `"`, `'''`, `\`, "#",
		`\u003c`, strings.Repeat(" ", 30), strings.Repeat("x", 30), "\n    says ┃ hello",
	}),
	rapid.String(),
)), func(pieces []string) string { return strings.Join(pieces, "") })

var (
	controlCode = regexp.MustCompile(`[\x00-\x08\x0b-\x1f\x7f-\x{9f}\x{2028}-\x{202e}\x{2066}-\x{2069}]`)
	ourStyles   = regexp.MustCompile("\x1b\\[([012]|3[1-6])m")
	scratchRow  = regexp.MustCompile(`^$|^[a-z ]{8} ([>┊│╎┆·!]( |$)|\(scratchpad\)$)`)
)

func requireHarmless(t *rapid.T, text string) {
	require.True(t, utf8.ValidString(text), "%q", text)
	require.NotRegexp(t, controlCode, text)
}

func TestNoTextEscapesItsGutterOrCommandsTheTerminal(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		text, colour := anyText.Draw(t, "text"), rapid.Bool().Draw(t, "colour")
		width := rapid.SampledFrom([]int{0, 24, 80}).Draw(t, "width")
		response := store.ModelResponse{Reasoning: text, Content: text, ToolCalls: []store.ToolCall{python(text), {Name: text, Arguments: text}}}

		s := newScreen(colour, width)
		streamPrefix(t, s, response)
		s.play(store.RequestUsage{Error: text})
		streamPrefix(t, s, response)
		out := s.play(response, store.UserMessage{Text: text}, store.ToolResult{Content: text}, sleeps(text, now),
			store.Speech{Status: store.SpeechHeld, Text: text, Reason: text})

		if colour {
			out = ourStyles.ReplaceAllString(out, "")
		}
		requireHarmless(t, out)
		for row := range strings.SplitSeq(out, "\n") {
			require.Regexp(t, scratchRow, row)
			if width > 0 {
				require.LessOrEqual(t, displaywidth.String(row), width, "the terminal would wrap %q", row)
			}
		}
	})
}

func TestNothingElsePrintsAControlCode(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		text := anyText.Draw(t, "text")
		var out strings.Builder
		state := api.State{Status: api.StatusYielded, Reason: text}
		Sessions(&out, []sessions.Listing{{Session: store.Session{Name: text, Profile: store.Profile{Model: text, Agent: text}, State: state}}}, time.Time{})
		summary(&out, api.TurnResult{Session: text, Status: api.StatusExhausted})
		Note(&out, "%s", text)
		out.WriteString(Why(starter.Explanation{Session: text, State: state, WaitingFor: starter.AwaitsWake}, text, time.Time{}))
		require.Equal(t, 4, strings.Count(out.String(), "\n"), "text must not add lines")

		Holds(&out, []store.FollowUp{{ID: text, Session: text, Text: text, Reason: text}, {Call: &store.HeldCall{Name: text, Arguments: []byte(text)}}}, time.Time{})
		Checks(&out, []Check{{Name: text, Detail: text, Advice: text}})
		require.NoError(t, JSON(&out, text))
		requireHarmless(t, out.String()+Clean(text))
	})
}

func TestJSONMeansWhatTheStandardEncodingMeans(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		event := store.Event{Body: store.UserMessage{Text: anyText.Draw(t, "text")}}
		want, err := json.Marshal(event)
		require.NoError(t, err)
		var out strings.Builder
		require.NoError(t, JSON(&out, event))
		require.JSONEq(t, string(want), out.String())
	})
}

func TestCleanMarksControlCodesAndKeepsTheRest(t *testing.T) {
	for text, want := range map[string]string{
		"a\tb\r\nc\n":             "a\tb\nc\n",
		"é 鼠 👩\u200d🔬 שלום":       "é 鼠 👩\u200d🔬 שלום",
		"\x1b[31mred\rover\b\x00": "␛[31mred␍over␈␀",
		"\u009b\u202e\x7f\xff":    "����",
	} {
		assert.Equal(t, want, Clean(text))
	}
}

func TestLineIsCutByDisplayWidth(t *testing.T) {
	for _, test := range []struct {
		text  string
		width int
		want  string
	}{
		{"exact", 5, "exact"},
		{"one more", 7, "one mo…"},
		{"眠り鼠です", 6, "眠り…"},
		{"e\u0301e\u0301e\u0301", 2, "e\u0301…"},
		{"\ntwo\n\tlines\n", 0, "two  lines"},
	} {
		assert.Equal(t, test.want, Line(test.text, test.width))
	}
}

func TestCleanerEqualsCleanHoweverTheTextIsCut(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(rapid.SampledFrom([]string{"a", "\r", "\n", "\x1b", "\xc2", "\x9b", "\xe9", "\xbc", "\xa0", "é"})).Draw(t, "pieces")
		var out strings.Builder
		w := NewCleaner(&out)
		for _, piece := range pieces {
			_, err := io.WriteString(w, piece)
			require.NoError(t, err)
		}
		require.NoError(t, w.Close())
		require.Equal(t, Clean(strings.Join(pieces, "")), out.String())
	})
}

func TestJSONEscapesControlCodesAndNothingElse(t *testing.T) {
	var out strings.Builder
	text := "<é> & 鼠 \\u003c \x1b\x7f\u009b\u202e"
	require.NoError(t, JSON(&out, store.Event{ID: "e", At: now, Body: store.UserMessage{Text: text}}))
	//nolint:testifylint // JSONEq would not see how the text is escaped.
	assert.Equal(t, `{
  "id": "e",
  "seq": 0,
  "at": "2026-03-01T09:30:00Z",
  "type": "user_message",
  "text": "<é> & 鼠 \\u003c \u001b\u007f\u009b\u202e",
  "source": ""
}
`, out.String())
}

func TestJSONWritesNothingOfWhatItCannotEncode(t *testing.T) {
	var out strings.Builder
	assert.Error(t, JSON(&out, []any{1, func() {}}))
	assert.Empty(t, out.String())
}
