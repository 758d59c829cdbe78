package render

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/clipperhouse/displaywidth"
)

// Clean makes any text safe to print. It keeps newlines and tabs, and reads CR LF as a newline.
// Every other control code, and invalid UTF-8, becomes a visible mark such as ␛ or �.
func Clean(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t' || !isControl(r):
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
func Quote(s string) string {
	switch {
	case s != "" && !strings.ContainsFunc(s, needsQuotes):
		return s
	case utf8.ValidString(s) && !strings.ContainsFunc(s, isControl):
		return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
	}
	var escaped strings.Builder
	for _, b := range []byte(s) {
		if b < ' ' || b > '~' || b == '\'' || b == '\\' {
			fmt.Fprintf(&escaped, `\%03o`, b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return "$'" + escaped.String() + "'"
}

func needsQuotes(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./:@+,", r)
}

// isControl reports whether r can command a terminal, break a line or reorder the text around it.
func isControl(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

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
