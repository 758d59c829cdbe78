package schema_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

const (
	strict  = `{"type":"object","properties":{"a":{"type":"integer"}},"required":["a"]}`
	lax     = `{"type":"object","properties":{"a":{"type":"integer"}}}`
	numbers = `{"type":"array","items":{"type":"integer"}}`
	integer = `{"type":"integer"}`
	text    = `{"type":"string"}`
	mood    = `{"$ref":"#/$defs/m","$defs":{"m":{"enum":["good","bad"]}}}`
)

func compile(t *testing.T, source string) *schema.Schema {
	t.Helper()
	s, err := schema.Compile(json.RawMessage(source))
	require.NoError(t, err)
	return s
}

func fenced(value string) string { return "\n```json\n" + value + "\n```\n" }

func TestTheAnswerIsFound(t *testing.T) {
	const one = `{"a":1}`
	for name, c := range map[string]struct{ schema, reply, want string }{
		"as written":                 {strict, "\ufeff{ \"z\": \"<é&\\u00e9>\",\n \"a\": 12345678901234567890123, \"f\": 1.50 }", `{"z":"<é&\u00e9>","a":12345678901234567890123,"f":1.50}`},
		"in a fence on one line":     {strict, "```json" + one + "```", one},
		"in a fence never closed":    {strict, "```\n" + one, one},
		"among braces in prose":      {strict, `For {name} :-{ in [0, 1), it's "` + one + ` [see here](x)`, one},
		"after a draft in thought":   {strict, `<think>{"a":2}</think>` + one, one},
		"after a lone close":         {strict, fenced(`{"a":2}`) + "</think> So " + one, one},
		"after a torn thought":       {strict, "try {\"a\": \"x\n</think>\n" + one, one},
		"before a thought":           {strict, one + `<think>{"a":2}`, one},
		"after the schema":           {lax, fenced(lax) + "So: " + one, one},
		"before the schema":          {lax, one + "\nIt matches" + fenced(lax), one},
		"after an example":           {strict, `Such as {"a":2}. Mine is ` + one, one},
		"before an example":          {strict, fenced(one) + `Another would be {"a":2}.`, one},
		"after a broken try":         {strict, fenced(`{"a": 2`) + "Sorry:" + fenced(one), one},
		"after a sketch":             {strict, `In the form {"a": <int>}: ` + one, one},
		"before other JSON":          {strict, fenced(one) + "Settings:" + fenced(`{"debug":true}`), one},
		"among citations":            {strict, "See [1], [2]: " + one + " [3]", one},
		"a list among citations":     {numbers, "By [1] it is [3, 4], as in [2].", "[3,4]"},
		"a list before a footnote":   {numbers, "It is [3, 4].\n[1] Smith", "[3,4]"},
		"a list like a citation":     {numbers, "It is [7].", "[7]"},
		"an empty list":              {numbers, "None: []", "[]"},
		"a bare number":              {integer, " 42\n", "42"},
		"a fenced number":            {integer, "Step 1" + fenced("-42"), "-42"},
		"a number ending a sentence": {integer, "<think>41</think>The answer is **42**.", "42"},
		"a choice after a thought":   {mood, `is it "bad? </think>"good"`, `"good"`},
		"a boolean":                  {`{"type":"boolean"}`, "Answer: true", "true"},
		"a string that holds JSON":   {text, fenced(`"{\"a\": [1]} </think> x"`), `"{\"a\": [1]} </think> x"`},
		"a null that is allowed":     {`{"type":["object","null"]}`, "None of the 3:" + fenced("null"), "null"},
		"anything":                   {`true`, "In 3 steps [1]: " + one, one},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := compile(t, c.schema).Read(c.reply)
			require.NoError(t, err)
			assert.Equal(t, c.want, got)
		})
	}
}

func TestWhatIsNotTheAnswerIsRefused(t *testing.T) {
	for name, c := range map[string]struct{ schema, reply, want string }{
		"nothing":                    {strict, " ", "holds no JSON"},
		"only a thought":             {strict, `<think>{"a":1}</think>No idea [1].`, "holds no JSON"},
		"a thought never closed":     {strict, `<think>{"a":1}`, "holds no JSON"},
		"only the schema":            {lax, lax, "repeats the schema"},
		"inside an invalid value":    {strict, `{"result": {"a":1}}`, "$: missing property 'a'"},
		"inside a list":              {strict, `Here: [{"a":1}]`, "got array, want object"},
		"inside a cut value":         {strict, `{"x": [{"a":1}, {"a`, "not valid"},
		"inside a trailing comma":    {strict, `{"x": "</think>", "y": {"a":1}, }`, "at the end of `"},
		"inside Python":              {strict, `{'x': '}', 'y': {"a":1}, 'z': None}`, "not valid"},
		"inside JavaScript":          {strict, `{x: {"a":1}, y: 2}`, "not valid"},
		"inside a string":            {strict, `"{\"a\":1}"`, "got string"},
		"after a raw line end":       {strict, "{\"x\": \"a\n```\n}\", \"y\": {\"a\":1}, \"z\": 1}", "not valid"},
		"closed too early":           {strict, `{"a":1}, "b": {"a":2}}`, "not valid"},
		"a list with no brackets":    {strict, `{"a":1}, {"a":2}`, "not valid"},
		"an example, then a mistake": {strict, `Like {"a":1}:` + fenced(`{"a":"x"}`), "$.a: got string, want integer"},
		"an example, then a cut":     {strict, fenced(`{"a":1}`) + "Mine:" + fenced(`{"a":`), "not valid"},
		"a citation and a mistake":   {numbers, `By [1] it is ["x"].`, "$[0]: got string"},
		"one number of two":          {integer, "I give it 4 out of 5", "the value alone"},
		"a number in passing":        {integer, "I cannot rate 1 document", "the value alone"},
		"a quote in passing":         {text, `I cannot say "that" here`, "double quotes"},
		"a number past all use":      {`{"minimum":0}`, "1e999999999", "exponent"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := compile(t, c.schema).Read(c.reply)
			assert.ErrorContains(t, err, c.want, got)
		})
	}
}

// answer draws an object that matches strict, and holds another that does, among awkward strings.
func answer(t *rapid.T) (compact, indented string) {
	pieces := rapid.SliceOf(rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
		"```", "```json\n", "<think>", "</think>", `{"a":2}`, "}", "]", "{", `"`, `\`, "'", "\n",
	})))
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	require.NoError(t, encoder.Encode(map[string]any{
		"a": rapid.Int().Draw(t, "a"), "b": strings.Join(pieces.Draw(t, "b"), ""),
		"c": []any{map[string]int{"a": 3}, pieces.Draw(t, "c")},
	}))
	compact = strings.TrimSpace(out.String())
	var wide bytes.Buffer
	require.NoError(t, json.Indent(&wide, []byte(compact), "", "  "))
	return compact, wide.String()
}

func TestAnyAnswerIsReadWholeFromAnyWrapping(t *testing.T) {
	s := compile(t, strict)
	thought := rapid.SampledFrom([]string{"", `<think>{"a":4} {" </think>`, "so {\"a\":4} or [\"\n</think>\n"})
	prose := rapid.SampledFrom([]string{"", "Here's one [1]: ", "{x} ", fenced(strict), `5" long `})
	seeded.Check(t, func(t *rapid.T) {
		want, indented := answer(t)
		body := rapid.SampledFrom([]string{want, indented, fenced(want), fenced(indented)}).Draw(t, "body")
		got, err := s.Read(thought.Draw(t, "thought") + prose.Draw(t, "before") + body + prose.Draw(t, "after"))
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func TestNoCutAnswerIsAccepted(t *testing.T) {
	s := compile(t, strict)
	seeded.Check(t, func(t *rapid.T) {
		compact, indented := answer(t)
		for _, whole := range []string{compact, indented} {
			got, err := s.Read("Here: " + whole[:rapid.IntRange(0, len(whole)-1).Draw(t, "cut")])
			require.Error(t, err, got)
		}
	})
}

// floods are what a model stuck in a loop repeats.
var floods = []string{"{", "[", "]", `{"a":`, "[1] ", "{}", `{"a":"x"},`, "[]]", `"`, ` "a`, ` \"`, "1 ", "1", " ", "`", "<think>", "</think>", "{ x ", "[1```"}

func TestAFloodGetsAShortError(t *testing.T) {
	for _, source := range []string{strict, mood} {
		for _, unit := range floods {
			_, err := compile(t, source).Read(strings.Repeat(unit, 100_000/len(unit)))
			require.Error(t, err, unit)
			assert.Less(t, len(err.Error()), 300, unit)
		}
	}
}

func BenchmarkReadFlood(b *testing.B) {
	s, err := schema.Compile(json.RawMessage(mood))
	require.NoError(b, err)
	for _, unit := range floods {
		reply := strings.Repeat(unit, 5<<20/len(unit))
		b.Run(unit, func(b *testing.B) {
			for b.Loop() {
				_, err := s.Read(reply)
				require.Error(b, err)
			}
		})
	}
}
