package syntax_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/react/syntax"
)

var arguments = map[string]string{
	`f()`:                              `[]`,
	`f("70 * 7.5")`:                    `"70 * 7.5"`,
	`f({"query": "gout", "top_k": 2})`: `{"query":"gout","top_k":2}`,
	`f(z='<é>', a=[True, null],)`:      `{"z":"<é>","a":[true,null]}`,
	`f({"a": 1},)`:                     `{"a":1}`,
	`f({{"a": 1}})`:                    `{"a":1}`,
	`f({“a”： ‘b’， ”c”: 2.0})`: `{"a":"b","c":2.0}`,
	`f("a", 2)`:                           `["a",2]`,
	`f(("a", 2))`:                         `["a",2]`,
	`f({3, 1, 3})`:                        `[3,1]`,
	`f("gout", top_k=2)`:                  `["gout",{"top_k":2}]`,
	`f(gout, acute, top_k=2)`:             `["gout, acute",{"top_k":2}]`,
	`f(query=gout, acute, top_k = 2)`:     `{"query":"gout, acute","top_k":2}`,
	`f(q="a, b=1")`:                       `{"q":"a, b=1"}`,
	"f(\n a=1, # one\n b=2,\n)":           `{"a":1,"b":2}`,
	`f(2*3)`:                              `"2*3"`,
	`f((2+3)*4)`:                          `"(2+3)*4"`,
	`f(2+3)*4`:                            `"(2+3)*4"`,
	`f(max(1, 2))`:                        `"max(1, 2)"`,
	`f(round(2.55, ndigits=1))`:           `"round(2.55, ndigits=1)"`,
	`f(expression=2*3)`:                   `{"expression":"2*3"}`,
	`f(1e400)`:                            `"1e400"`,
	`f([-1e400, 0x_ff, 10_000])`:          `["-1e400",255,10000]`,
	`f(007)`:                              `"007"`,
	`f(1j)`:                               `"1j"`,
	`f(a==1)`:                             `"a==1"`,
	`f(Nonesuch)`:                         `"Nonesuch"`,
	`f(what's gout?)`:                     `"what's gout?"`,
	`f(#1 cause)`:                         `"#1 cause"`,
	`f(sad :( face)`:                      `"sad :( face"`,
	`f("a :) b")`:                         `"a :) b"`,
	`f("what's \"gout\" (acute) - AND?")`: `"what's \"gout\" (acute) - AND?"`,
	`f("C:\Users\é")`:                     `"C:\\Users\\é"`,
	`f("\ud83d\ude00 \ud83d")`:            `"😀 �"`,
	`f(f"{x}" Rb'\n')`:                    `"{x}\\n"`,
	"f(\"a\r\nb\")":                       `"a\nb"`,
	"f\nAction Input: {\n\"a\": 1\n} ok":  `{"a":1}`,
	"f\nAction Input: (2+3)*4":            `"(2+3)*4"`,
	"f\nAction Input: a=1, b='x'":         `{"a":1,"b":"x"}`,
	"[f]\nAction Input:":                  `[]`,
}

func TestArgumentsAreLiteralsOrOneString(t *testing.T) {
	for text, want := range arguments {
		call, ok := syntax.ParseAction("Action: " + text)
		assert.True(t, ok, text)
		assert.Equal(t, want, string(call.Args), text)
	}
}

func TestArgumentsAreReadyToBind(t *testing.T) {
	type named = map[string]json.RawMessage
	one, list := json.RawMessage(`1`), json.RawMessage(`[1]`)
	for text, want := range map[string]syntax.Call{
		`files.read-all()`: {Name: "files.read-all"},
		`查(1)`:             {Name: "查", Positional: []json.RawMessage{one}},
		`f([1])`:           {Name: "f", Positional: []json.RawMessage{one}},
		`f([1], 1)`:        {Name: "f", Positional: []json.RawMessage{list, one}},
		`f({'a': 1})`:      {Name: "f", Named: named{"a": one}},
		`f([1], a=1)`:      {Name: "f", Positional: []json.RawMessage{list}, Named: named{"a": one}},
	} {
		call, _ := syntax.ParseAction("Action: " + text)
		call.Args = nil
		assert.Equal(t, want, call, text)
	}
}

func TestLineWithoutACallIsRefused(t *testing.T) {
	for _, line := range []string{
		"", "f(1)", "Thought: f(1)", "Action:", "Action: f", "Action: f 2+2", "Action: (1)", `Action: f("2+2"`, "Action: f[1]", "Action: I will use f(1)",
	} {
		_, ok := syntax.ParseAction(line)
		assert.False(t, ok, line)
	}
}

func TestLiteralPastALimitIsAString(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + "1" + strings.Repeat("]", depth) }
	for within, past := range map[string]string{nested(100): nested(101), strings.Repeat("9", 4300): strings.Repeat("9", 4301)} {
		for text, want := range map[string]string{within: within, past: `"` + past + `"`} {
			call, ok := syntax.ParseAction("Action: f(" + text + ")")
			require.True(t, ok)
			assert.Equal(t, want, string(call.Args))
		}
	}
}
