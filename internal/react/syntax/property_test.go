package syntax_test

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

// scraps is text made of the pieces that mean something to the scanner.
var scraps = rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{
	"\n", "\n", "\n", " ", "\r\n", "x", "1", ",", ".", ":", "=", "*4", "**", "`", "```", "```json\n", "- ", "2) ", "#", `\`,
	"(", ")", ")", "（", "）", "[", "]", "{", "}", `"`, `"`, "'", `"""`, "“", "”",
	"Thought: ", "Action: ", "Action: f", "Action: f(", "Action: f()", "\nAction: f(1)\n", "action:", "Action", " Input:", "\nAction Input: ",
	"Observ", "ation:", "\nObservation: ", "Final Answer", "Final Answer: ", "Question:", "<think>", "</think>", "</", "think>", "<|im_end|>",
}), 0, 10), func(pieces []string) string { return strings.Join(pieces, "") })

func TestNoTextChangesATurnThatCanStop(t *testing.T) {
	t.Parallel()
	openers := rapid.SampledFrom([]string{"", "Action: f(", "Action: f(1)", "Action: f()", "Thought: a\nAction: f('", "Action: f\nAction Input: ", "<think>", "So</think>"})
	stops := 0
	seeded.Check(t, func(t *rapid.T) {
		for range 10 {
			text := openers.Draw(t, "opener") + scraps.Draw(t, "middle") + "\n" + scraps.Draw(t, "end")
			checkTurn(t, text)
			want := syntax.Parse(text)
			for cut := range len(text) {
				if partial := text[:cut]; syntax.CanStop(partial) {
					stops++
					require.NotEmpty(t, want.Line)
					require.Equal(t, want, syntax.Parse(partial), "stopped at %q", partial)
					require.Equal(t, want, syntax.Parse(partial+scraps.Draw(t, "another end")), "stopped at %q", partial)
				}
			}
		}
	})
	require.Greater(t, stops, 1000, "too few cases can stop to show anything")
}

func TestNothingInsideThinkCounts(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		thinking := "<think>" + strings.ReplaceAll(scraps.Draw(t, "thinking"), "</think>", "-")
		require.Zero(t, syntax.Parse(thinking))
		require.False(t, syntax.CanStop(thinking))
		require.Equal(t, syntax.Turn{Answer: "5"}, syntax.Parse(thinking+"</think>Final Answer: 5"))
	})
}

func TestNothingInsideAQuotedArgumentCounts(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		argument := scraps.Draw(t, "argument")
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\r", `\r`).Replace(argument) // Line breaks stay raw.
		line := `Action: f("` + quoted + `")`
		require.Equal(t, line, syntax.Parse(line+"\nObservation: "+scraps.Draw(t, "rest")).Line)
		call, _ := syntax.ParseAction(line)
		var got string
		require.NoError(t, json.Unmarshal(call.Args, &got))
		require.Equal(t, argument, got)
	})
}

func FuzzParse(f *testing.F) {
	for _, text := range actions {
		f.Add(unmark(text), "\n</think>")
	}
	for generation := range answers {
		f.Add(generation, "\nAction: f(1)")
	}
	for call := range arguments {
		f.Add("Action: "+call+"\nO", `")`)
	}
	f.Fuzz(func(t *testing.T, text, more string) {
		checkTurn(t, text)
		checkCall(t, text)
		if syntax.CanStop(text) {
			require.Equal(t, syntax.Parse(text), syntax.Parse(text+more))
		}
	})
}

// checkTurn holds for any text.
func checkTurn(t require.TestingT, text string) {
	turn := syntax.Parse(text)
	require.True(t, turn.Answer == "" || turn.Line == "")
	require.Equal(t, strings.TrimSpace(turn.Answer), turn.Answer)
	require.Contains(t, text, turn.Prefix)
	require.True(t, strings.HasSuffix(turn.Prefix, turn.Line))
	checkCall(t, turn.Line)
	if lines, _ := syntax.Trace(text); turn.Line != "" {
		require.Contains(t, lines, turn.Line)
	}
}

// checkCall holds for any text.
func checkCall(t require.TestingT, line string) {
	call, ok := syntax.ParseAction(line)
	if !ok {
		require.Zero(t, call)
		return
	}
	require.NotEmpty(t, call.Name)
	require.True(t, json.Valid(call.Args) && utf8.Valid(call.Args), "%s", call.Args)
	_, err := json.Marshal(call)
	require.NoError(t, err)
}
