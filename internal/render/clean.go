package render

import (
	"strings"
	"unicode/utf8"

	"github.com/clipperhouse/displaywidth"

	"github.com/dormouse/dormouse/internal/text/phrase"
)

// Clean makes any text safe to print. It keeps newlines and tabs, and reads CR LF as a newline.
// Every other control code, and invalid UTF-8, becomes a visible mark such as ␛ or �.
func Clean(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t' || !phrase.IsControl(r):
			return r
		case r < ' ':
			return '␀' + r
		}
		return utf8.RuneError
	}, strings.ReplaceAll(s, "\r\n", "\n"))
}

var flatten = strings.NewReplacer("\n", " ", "\t", " ")

// Line makes any text one safe line of at most width columns, which ends in "…" if it was cut.
// A width of 0 cuts nothing.
func Line(s string, width int) string {
	s = flatten.Replace(strings.Trim(Clean(s), "\n"))
	if width <= 0 {
		return s
	}
	return displaywidth.TruncateString(s, width, "…")
}

// Quote writes s as one word of a shell command, which is safe to print and to paste.
func Quote(s string) string { return phrase.Quote(s) }

// settled returns how much of a growing text [Clean] will treat the same whatever comes next:
// all but a final CR, or a character whose last bytes are still to come.
func settled(s string) int {
	for i := len(s) - 1; i >= max(0, len(s)-utf8.UTFMax); i-- {
		if utf8.RuneStart(s[i]) {
			if s[i:] == "\r" || !utf8.FullRuneInString(s[i:]) {
				return i
			}
			break
		}
	}
	return len(s)
}
