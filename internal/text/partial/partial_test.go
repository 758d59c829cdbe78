package partial

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

type found struct {
	Text  string
	Whole bool
}

// read feeds the pieces of a call's arguments, and checks that each only adds whole characters to what was found.
func read(t require.TestingT, pieces ...string) (code string, all []found) {
	var decoder Code
	var speech Speech
	all = []found{}
	for _, piece := range pieces {
		more := decoder.Add(piece)
		code += more
		speech.Add(more)
		for i, literal := range speech.Literals {
			if i == len(all) {
				all = append(all, found{})
			}
			require.True(t, strings.HasPrefix(literal.Text(), all[i].Text) && utf8.ValidString(literal.Text()))
			all[i] = found{literal.Text(), literal.Whole}
		}
	}
	return code, all
}

func arguments(code string) string {
	data, _ := json.Marshal(map[string]string{"code": code})
	return string(data)
}

func TestWhatACellThatIsNotWholeOrNotPythonGives(t *testing.T) {
	for code, want := range map[string][]found{
		`await local.send("Hello, wor`:               {{"Hello, wor", false}},
		`await local.send("caf\u00`:                  {{"caf", false}},
		`await local.send("a\N{EM DASH}b")`:          {{"a", false}},
		`await local.send("a\ud83d\ude00")`:          {{"a", false}},
		`await local.send("yes" if ok else "no")`:    {{"yes", false}},
		"!echo it's\nawait local.send('after')":      {{"after", true}},
		"```python\nawait local.send('fenced')\n```": {{"fenced", true}},
	} {
		_, got := read(t, arguments(code))
		assert.Equal(t, want, got, code)
	}
}

func TestOnlyTheStringUnderCodeIsCode(t *testing.T) {
	for given, want := range map[string]string{
		`{"why": {"code": "no"}, "n": 12, "code" : "yes", "more": "no"}`: "yes",
		`{"why": "\"code\": \"no\""}`:                                    "",
		`{"code": ["no"]}`:                                               "",
		`["code", "no"]`:                                                 "",
		`{"code": "up to\q here"}`:                                       "up to",
		`{"code": "\ud83d alone \ud83d\ud83d\ude00"}`:                    "\ufffd alone \ufffd😀",
	} {
		whole, _ := read(t, given)
		bytewise, _ := read(t, strings.Split(given, "")...)
		assert.Equal(t, []string{want, want}, []string{whole, bytewise}, given)
	}
}

func oneOf(t *rapid.T, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "") }

func drawString(t *rapid.T) string {
	prefix, quote := oneOf(t, "", "", "", "r", "f", "F", "rf", "u"), oneOf(t, `"`, `'`, `"""`, `'''`)
	other := map[byte]string{'"': `'`, '\'': `"`}[quote[0]]
	parts := []string{
		"Hello", " ", "é", "日本", "😀", "#", ")", other, other + other + other, `\` + quote[:1], `\\`, `\n`, `\t`, `\a`, `\0`, `\18`, `\101`, `\7777`,
		`\x41`, `\xe9`, `\u00e9`, `\U0001f600`, `\d`, `\é`, "\\\n", "\\\r\n", "{{", "}}", "{x}", "{x!r:#>{n}}", "{ {1: 2}[1] }", "{x:" + other + "^9}",
		"{d[" + other + "}" + other + "]}", "{local.send(" + other + "field" + other + ")}", `\{x}`, "local.send(" + other + "inside" + other + ")",
	}
	if len(quote) == 3 {
		parts = append(parts, "\n", "\r\n", "\r", quote[:1]+" ", quote[:2]+" ")
	}
	if strings.ContainsAny(prefix, "fF") {
		parts = append(parts, "{d["+quote+"k"+quote+"]}") // Only from Python 3.12 on.
	}
	return prefix + quote + strings.Join(rapid.SliceOfN(rapid.SampledFrom(parts), 0, 5).Draw(t, "parts"), "") + quote
}

func drawStatement(t *rapid.T) string {
	adjacent := []string{drawString(t)}
	for rapid.IntRange(0, 3).Draw(t, "more") == 0 {
		adjacent = append(adjacent, drawString(t))
	}
	text := strings.Join(adjacent, oneOf(t, " ", "\n  ", " # local.send('no')\n"))
	argument := fmt.Sprintf(oneOf(t, "%s", "%s", "\n  %s,\n", "text = %s", "(%s)", "(%s).upper()", "%s + x", "%s.strip()", "%s, files=['a']", "x + %s", "g(%s)", "b'a', %s"), text)
	return fmt.Sprintf(oneOf(t,
		"await local.send(%s)", "await local.send(%s)", "if x: r = await local . send (%s)", "await local.\\\nsend(%s)",
		"print(%s)", "x.local.send(%s)", "local.local.send(%s)", "nonlocal_.send(%s)", "local.sender(%s)", "élocal.send(%s)",
		"# local.send('no') it's\nprint(%s)", `"""local.send('no')"""; print(%s)`,
	), argument)
}

// drawPieces writes code as a call's arguments, with any character as an escape, and cuts those at any bytes.
func drawPieces(t *rapid.T, code string) (pieces []string) {
	var written strings.Builder
	written.WriteString(oneOf(t, `{"code":"`, "\n{ \"code\" : \"", `{"why": ["code", 1.5], "code": "`))
	escapeAll := rapid.Bool().Draw(t, "escape all")
	for _, r := range code {
		if quoted, _ := json.Marshal(string(r)); !escapeAll || r < 'z' {
			written.Write(quoted[1 : len(quoted)-1])
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&written, `\u%04X`, unit)
		}
	}
	longest := rapid.SampledFrom([]int{1, 3, 20}).Draw(t, "longest")
	for rest := written.String() + `"}`; rest != ""; {
		n := min(len(rest), rapid.IntRange(1, longest).Draw(t, ""))
		pieces = append(pieces, rest[:n])
		rest = rest[n:]
	}
	return pieces
}

func TestLiteralsAreAsPythonReadsThemWhereverTheArgumentsAreCut(t *testing.T) {
	python := exec.CommandContext(t.Context(), "python3", "testdata/literals.py")
	cells, err := python.StdinPipe()
	require.NoError(t, err)
	answers, err := python.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, python.Start())
	t.Cleanup(func() { _ = python.Wait() })
	ask, answer := json.NewEncoder(cells), json.NewDecoder(answers)

	compared := 0
	seeded.Check(t, func(t *rapid.T) {
		for range 10 {
			code := strings.Join(rapid.SliceOfN(rapid.Custom(drawStatement), 1, 3).Draw(t, "statements"), oneOf(t, "\n", "\r\n"))
			var want []found
			require.NoError(t, ask.Encode(code))
			require.NoError(t, answer.Decode(&want))
			decoded, got := read(t, drawPieces(t, code)...)
			require.Equal(t, code, decoded)
			if want != nil {
				require.Equal(t, want, got, code)
				compared += len(want)
			}
		}
	})
	assert.Greater(t, compared, 300, "too few of the cells were Python that speaks")
}
