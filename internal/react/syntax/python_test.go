package syntax_test

import (
	"bufio"
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

var (
	numbers = rapid.StringMatching(`(-|\+|- )?(0+|[1-9](_?\d){0,30}|0[xX](_?[0-9a-fA-F]){1,20}|0[oO](_?[0-7]){1,9}|0[bB](_?[01]){1,9}` +
		`|(\d(_?\d){0,18}\.(\d(_?\d){0,18})?|\.\d{1,9})([eE][-+]?\d\d?)?|\d{1,3}[eE]-?\d_?\d|\([1-9]\))`)
	// nearMisses are mostly not numbers, and then must be strings on both sides.
	nearMisses = rapid.StringMatching(`[-+]{0,2}[01][01_.xob]{0,4}(e-?1?)?`)
)

func pythonString(t *rapid.T, isBytes bool) string {
	prefixes := []string{"", "", "r", "R", "u", "U"}
	pieces := []string{"a", " ", "#", ")", "]", ",", "k=1", "Action: ", `\\`, `\'`, `\"`, `\n`, `\t\r\a\b\f\v`, `\0`, `\101`, `\xe9`, `\q`, `\/`, `\u00e9`, "\\\n"}
	if isBytes {
		prefixes = []string{"b", "B", "br", "Rb", "bR"}
	} else {
		pieces = append(pieces, "é", "痛", "😀", "“", "’", `\U0001F600`, `\N{Degree Sign}`, `\777`)
	}
	quote := rapid.SampledFrom([]string{`"`, `'`, `"""`, `'''`}).Draw(t, "quote")
	pieces = append(pieces, map[byte]string{'"': "'", '\'': `"`}[quote[0]])
	if len(quote) == 3 {
		pieces = append(pieces, "\n", "\nFinal Answer: ", quote[:2]+"a")
	}
	body := rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 5).Draw(t, "body")
	return rapid.SampledFrom(prefixes).Draw(t, "prefix") + quote + strings.Join(body, "") + quote
}

func literal(t *rapid.T, depth int) string {
	several := func(opener, closer string, item func() string) string {
		var items []string
		for range rapid.IntRange(0, 3).Draw(t, "items") {
			items = append(items, item())
		}
		if len(items) > 0 && rapid.Bool().Draw(t, "trailing comma") {
			items = append(items, "")
		}
		return opener + strings.Join(items, rapid.SampledFrom([]string{",", " , ", ",\n\t", ", # note\n"}).Draw(t, "comma")) + closer
	}
	inner := func() string { return literal(t, depth-1) }
	switch rapid.IntRange(0, 3+3*min(depth, 1)).Draw(t, "kind") {
	case 0:
		return numbers.Draw(t, "number")
	case 1:
		return pythonString(t, false)
	case 2:
		isBytes := rapid.Bool().Draw(t, "bytes")
		return pythonString(t, isBytes) + " " + pythonString(t, isBytes)
	case 3:
		return rapid.SampledFrom([]string{"True", "False", "None", "set()", "{1, 2, 0x2,}", "{'a'}"}).Draw(t, "constant")
	case 4:
		return several("[", "]", inner)
	case 5:
		return several("(", ")", inner)
	}
	keys := rapid.SampledFrom([]string{`"a"`, `'a'`, `'b\n'`, "2", "-1.5", "True", "None"})
	return several("{", "}", func() string { return keys.Draw(t, "key") + ": " + inner() })
}

func TestLiteralsAgreeWithPython(t *testing.T) {
	t.Parallel()
	python := exec.Command(cmp.Or(os.Getenv("DORMOUSE_TEST_PYTHON"), "python3"), "-I", "-Xutf8", "-Wignore", "testdata/literal.py")
	python.Stderr = t.Output()
	in, err := python.StdinPipe()
	require.NoError(t, err)
	out, err := python.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, python.Start())
	defer func() { assert.NoError(t, cmp.Or(in.Close(), python.Wait())) }()
	replies := bufio.NewScanner(out)

	seeded.Check(t, func(t *rapid.T) {
		for range 15 {
			for _, text := range []string{literal(t, 3), nearMisses.Draw(t, "near miss")} {
				require.NoError(t, json.NewEncoder(in).Encode(text))
				require.True(t, replies.Scan())
				call, _ := syntax.ParseAction("Action: f(" + text + ")")
				require.Equal(t, replies.Text(), string(call.Args), text)
				call, _ = syntax.ParseAction("Action: f(a=" + text + ", b=1)")
				require.Equal(t, replies.Text(), string(call.Named["a"]), text)
			}
		}
	})
}
