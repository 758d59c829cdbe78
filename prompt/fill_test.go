package prompt_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/internal/text/placeholder"
	"github.com/dormouse/dormouse/prompt"
)

func TestFillReplacesOnlyNames(t *testing.T) {
	values := map[string]string{"a": "A", "empty": "", "größe": "G", "文本": "W", "नाम": "N", "a.b": "D", "_1": "U", "Price ($)": "P"}
	const same = "unchanged"
	for _, c := range []struct{ text, own, mlflow string }{
		{"{a}{a} {empty}.", "AA .", same},
		{"{größe} {文本} {नाम} {_1}", "G W N U", same},
		{"{{a}}", "{a}", "A"},
		{"{{ a }} {{\na\t}} {{a.b}}", "{{ a }} {{\na\t}} {a.b}", "A A D"},
		{"{Price ($)} {{Price ($)}} {Cost ($)} {{Cost ($)}}", "P {Price ($)} {Cost ($)} {{Cost ($)}}", "{Price ($)} P {Cost ($)} {{Cost ($)}}"},
		{"{{{a}}}", "{{a}}", "{A}"},
		{"{{a} {a}}", "{A A}", same},
		{`{"answer": "…"}`, same, same},
		{`{"x": {"y": {}}}`, same, same},
		{`{{"x": 1}}`, same, same},
		{`{"x": {"y": {a}}}`, `{"x": {"y": A}}`, same},
		{`{"x": {{a}}}`, `{"x": {a}}`, `{"x": A}`},
		{"{} {0} {1a} { a } {a b} {a.c} {a-b} {a:>3} {a!r} {{a.}} } {", same, same},
	} {
		for syntax, want := range map[api.Syntax]string{"": c.own, api.SyntaxMLflow: c.mlflow} {
			if want == same {
				want = c.text
			}
			got, err := prompt.Fill(c.text, syntax, values)
			require.NoError(t, err)
			assert.Equal(t, want, got, "%q in syntax %q", c.text, syntax)
		}
	}
}

func TestMissingVariablesAreNamedOnceInOrder(t *testing.T) {
	const text = "{b} {a} {{c}} {b} {d}"
	assert.Equal(t, []string{"b", "a", "d"}, placeholder.Required(text, ""))
	assert.Equal(t, []string{"c"}, placeholder.Required(text, api.SyntaxMLflow))
	assert.Equal(t, []string{"a b"}, placeholder.Optional("{a} {a b} {{c d}} { e } {a b}", ""))

	_, err := prompt.Fill(text, "", map[string]string{"a": ""})
	assert.EqualError(t, err, "the variables b, d have no values")
	assert.ErrorIs(t, err, prompt.ErrInvalid)
	_, err = prompt.Fill(text, api.SyntaxMLflow, nil)
	assert.EqualError(t, err, "the variable c has no value")
}

func TestAnyValueIsInsertedAsItIs(t *testing.T) {
	value := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{`C:\new\1`, "$1", "${a}", "{a}", "{{b}}", "{", "}", "%s"}))
	prose := rapid.SampledFrom([]string{"", " ", "é\n", `{"a": {"b": []}}`, "{}", "} ", "{ {1}", "\xff"})
	seeded.Check(t, func(t *rapid.T) {
		values := map[string]string{"a": value.Draw(t, "a"), "b": value.Draw(t, "b")}
		var own, mlflow, want strings.Builder
		for _, name := range rapid.SliceOf(rapid.SampledFrom([]string{"a", "b"})).Draw(t, "names") {
			between := prose.Draw(t, "prose")
			own.WriteString(between + "{" + name + "}{{" + name + "}}")
			mlflow.WriteString(between + "{{ " + name + " }}{" + name + "}")
			want.WriteString(between + values[name] + "{" + name + "}")
		}
		for syntax, text := range map[api.Syntax]string{"": own.String(), api.SyntaxMLflow: mlflow.String()} {
			got, err := prompt.Fill(text, syntax, values)
			require.NoError(t, err)
			require.Equal(t, want.String(), got)
		}
	})
}

func TestLongTextsOfBracesAreFilled(t *testing.T) {
	for _, unit := range []string{"{", "{a", "{{a", "{{ "} {
		text := strings.Repeat(unit, 50_000)
		got, err := prompt.Fill(text+" {a}", "", map[string]string{"a": "A"})
		require.NoError(t, err)
		assert.Equal(t, text+" A", got)
	}
}
