package kernel_test

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

func TestOutputIsWhatATerminalWouldShow(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, "import os, subprocess, sys\ndef put(text): sys.stdout.write(text)")

	s.exchange(t, []exchange{
		{name: "a warning in a bar", code: `for n in range(3001):
    put(f"\r{n:4} " + "█" * 10)
    if n == 1500: print("careful", file=sys.stderr)`, output: "1500 ██████████careful\n3000 ██████████"},
		{name: "nested bars", code: `for n in range(9000): put(f"\router {n // 100}\n\rinner {n % 100:2}\x1b[A")`, output: "outer 89\ninner 99"},
		{name: "C code and a child", code: `os.write(1, b"1\r"); subprocess.run(["printf", r"2|\b/\n"]);`, output: "2/\n"},
		{name: "a bar that is erased", code: `put("50%\r   \rok\n60%\r\x1b[K")`, output: "ok\n"},
		{name: "a bar before the value", code: `put("1\r2\r"); 3`, output: "2\n3"},
		{name: "Windows line endings", code: `put("a \r\n\r\nb\r\r\n")`, output: "a \r\n\r\nb\n"},
		{name: "codes that would hide text", code: `put("a\n\x1b[2J\x1b[Hb\x1b]0;no end\nc\x1b")`, output: "a\nb]0;no end\nc"},
		{name: "a value in colour", code: `type("A", (), {"__repr__": lambda _: "\x1b[1ma\rb\x1b[0m"})()`, output: "a\rb"},
		{name: "an error in colour", code: `raise OSError("\x1b[31m" + "red")`, err: "OSError: red"},
	})

	output := s.eval(t, `for n in range(100000): put(f"\x1b[32m....\r{n:05}\x1b[0m\n")`)
	assert.Regexp(t, `^00000\n00001\n[\d\n]+\[truncated 583616 bytes\][\d\n]+99998\n99999\n$`, output)

	peak := s.eval(t, `import tracemalloc
from _dormouse.terminal import Terminal
tracemalloc.start()
terminal = Terminal()
for data in b"a\n" * 300 + b"\x1b[300A", *[b"x" * 60000] * 200, b"\r", *[b"\x1b]" + b"y" * 60000] * 200: terminal.write(data)
tracemalloc.get_traced_memory()[1] >> 20`)
	assert.Equal(t, "0", peak, "MiB")
}

// A screen is a terminal as a grid of characters, as wide and as high as what is written to it.
type screen struct {
	rows        [][]rune
	row, column int
}

func (s *screen) do(code string) {
	row := s.rows[s.row]
	switch code {
	case "\x1b[1;31m", "\x1b[?25l", "\x1b(B", "\x1b]8;;http://a\x1b\\", "\x1b]0;title\a":
	case "\r", "\x1b[G":
		s.column = 0
	case "\b":
		s.column = max(s.column-1, 0)
	case "\x1b[2D":
		s.column = max(s.column-2, 0)
	case "\x1b[2C":
		s.column += 2
	case "\x1b[A":
		s.row = max(s.row-1, 0)
	case "\x1b[2F":
		s.row = max(s.row-2, 0)
		s.column = 0
	case "\x1b[B":
		s.row = min(s.row+1, len(s.rows)-1)
	case "\x1b[J":
		s.rows = s.rows[:s.row+1]
		fallthrough
	case "\x1b[K":
		s.rows[s.row] = row[:min(s.column, len(row))]
	case "\x1b[1K":
		copy(row, slices.Repeat([]rune{' '}, s.column+1))
	case "\x1b[2K":
		s.rows[s.row] = nil
	case "\n", "\r\n":
		s.row++
		s.column = 0
		if s.row == len(s.rows) {
			s.rows = append(s.rows, nil)
		}
	default:
		for _, r := range code {
			row = append(row, slices.Repeat([]rune{' '}, max(s.column+1-len(row), 0))...)
			row[s.column] = r
			s.column++
		}
		s.rows[s.row] = row
	}
}

func TestTerminalAgreesWithAGridHoweverItsInputIsCut(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, `from _dormouse.terminal import Terminal
def shown(data, size):
    terminal = Terminal()
    for start in range(0, len(data), size): terminal.write(data[start:start + size])
    return terminal.text()
def show(data):
    texts = {shown(data, size) for size in (1, 2, 3, 7, 10000)}
    assert len(texts) == 1, texts
    print(texts.pop().encode().hex(), end="")`)
	code := rapid.SampledFrom([]string{
		"a", "bcdef", "é█", "🐭", " ", "[1m", "\n", "\r\n", "\r", "\b",
		"\x1b[A", "\x1b[B", "\x1b[2C", "\x1b[2D", "\x1b[2F", "\x1b[G", "\x1b[J", "\x1b[K", "\x1b[1K", "\x1b[2K",
		"\x1b[1;31m", "\x1b[?25l", "\x1b(B", "\x1b]8;;http://a\x1b\\", "\x1b]0;title\a",
	})

	seeded.Check(t, func(r *rapid.T) {
		codes := rapid.SliceOfN(code, 30, 100).Draw(r, "codes")
		want := screen{rows: [][]rune{nil}}
		for _, code := range codes {
			want.do(code)
		}

		got, err := hex.DecodeString(s.eval(t, fmt.Sprintf("show(bytes.fromhex('%x'))", strings.Join(codes, ""))))

		require.NoError(r, err)
		lines := strings.Split(string(got), "\n")
		require.Len(r, lines, len(want.rows))
		for i, line := range lines {
			require.Equal(r, strings.TrimRight(string(want.rows[i]), " "), strings.TrimRight(line, " \r"))
		}
	})
}
