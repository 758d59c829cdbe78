package calculator_test

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/tools/calculator"
)

var (
	numbers = rapid.OneOf(
		rapid.StringMatching(`\d|[1-9]\d{1,2}`),
		rapid.StringMatching(`\d{0,3}\.\d{0,3}[05]`),
		rapid.StringMatching(`[1-9](_?\d){5,40}`),
		rapid.StringMatching(`\d\.\d{0,17}[eE][-+]?[0-3]?\d`),
		rapid.SampledFrom([]string{"0.0", "1.", "0x1F", "0b11", "0o17", "00", "1e308", "5e-324", "1e400", "9007199254740993", "9007199254740992.0", "10**400"}),
	)
	operators = rapid.SampledFrom([]string{"+", "-", "*", "/", "//", "%", "**", " ** -", " // -", " % -"})
	// powers have results so large that every bit of them is printed.
	powers = rapid.StringMatching(`[1-9]\d?\.\d{1,9} \*\* [2-9]\d(\.\d{1,3})?|1\.0{9}\d{3} \*\* [1-9]e11|0\.\d\d[1-9] \*\* -[4-9]\d`)
)

func expression(t *rapid.T, depth int) string {
	if depth == 0 {
		return numbers.Draw(t, "number")
	}
	inner := func() string { return expression(t, rapid.IntRange(0, depth-1).Draw(t, "depth")) }
	switch rapid.IntRange(0, 7).Draw(t, "kind") {
	case 2:
		return rapid.SampledFrom([]string{"-", "+", "- -"}).Draw(t, "sign") + inner()
	case 3:
		return rapid.SampledFrom([]string{"", "abs", "round"}).Draw(t, "function") + "(" + inner() + ")"
	case 4:
		return fmt.Sprintf("round(%s, %d)", inner(), rapid.IntRange(-20, 20).Draw(t, "digits"))
	case 5:
		return rapid.SampledFrom([]string{"min", "max"}).Draw(t, "function") + "(" + inner() + ", " + inner() + ")"
	case 6:
		return "(" + inner() + operators.Draw(t, "operator") + inner() + ")"
	}
	return inner() + operators.Draw(t, "operator") + inner()
}

func TestAgreesWithPython(t *testing.T) {
	python := exec.Command(cmp.Or(os.Getenv("DORMOUSE_TEST_PYTHON"), "python3"), "-I", "testdata/oracle.py")
	var remarks bytes.Buffer
	python.Stderr = &remarks
	in, err := python.StdinPipe()
	require.NoError(t, err)
	out, err := python.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, python.Start())
	replies := bufio.NewScanner(out)

	asked, refused := 0, 0
	defer func() {
		assert.NoError(t, cmp.Or(in.Close(), python.Wait()), remarks.String())
		oneOff := strings.Count(remarks.String(), "pow is one off")
		t.Logf("%d expressions, %d refused, %d where C's pow is not the nearest float", asked, refused, oneOff)
		assert.Less(t, refused, asked/5, "too few have a value to show anything")
		assert.Less(t, oneOff, asked/500)
	}()
	seeded.Check(t, func(t *rapid.T) {
		for range 10 {
			for _, text := range []string{expression(t, 1), expression(t, 2), expression(t, 3), expression(t, 5), powers.Draw(t, "power")} {
				got, err := calculator.Evaluate(text)
				if asked++; err != nil {
					got = "error"
					refused++
				}
				fmt.Fprintln(in, got, text)
				require.True(t, replies.Scan(), text)
				require.Equal(t, "right", replies.Text(), "%s gave %s: %v", text, got, err)
			}
		}
	})
}
