package kernel

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// maxOutput is the most text that an outcome's Output holds, not counting the line that marks a cut.
const maxOutput = 16 << 10

// An excerpt is what a supervisor keeps of a stream: all of a short one, or else its first and its last
// bytes, joined. Each part is one character longer than maxOutput/2, so a cut never meets the join.
type excerpt struct {
	Kept []byte `json:"kept"`
	Size int64  `json:"size"` // of the whole stream
}

// String returns the stream as text. The cut counts the stream's own bytes, but is placed by the
// size of the text, which is greater where bytes had to be replaced.
func (e excerpt) String() string {
	kept := string(e.Kept)
	if whole := printable(kept); int64(len(kept)) == e.Size && len(whole) <= maxOutput {
		return whole
	}
	head := kept[:fit(kept, utf8.DecodeRuneInString, func(s string, n int) string { return s[n:] })]
	tail := kept[len(kept)-fit(kept, utf8.DecodeLastRuneInString, func(s string, n int) string { return s[:len(s)-n] }):]
	cut := e.Size - int64(len(head)+len(tail))
	return fmt.Sprintf("%s\n[truncated %d bytes]\n%s", printable(head), cut, printable(tail))
}

// fit returns how many bytes, in whole characters from one end of s, make half of maxOutput as text.
func fit(s string, next func(string) (rune, int), drop func(string, int) string) int {
	rest := s
	for room := maxOutput / 2; rest != ""; {
		r, size := next(rest)
		room -= utf8.RuneLen(printableRune(r))
		if room < 0 {
			break
		}
		rest = drop(rest, size)
	}
	return len(s) - len(rest)
}

// printable puts U+FFFD for each byte that is not UTF-8, and for NUL, which many stores refuse.
func printable(s string) string { return strings.Map(printableRune, s) }

func printableRune(r rune) rune {
	if r == 0 {
		return utf8.RuneError
	}
	return r
}
