package render

import (
	"regexp"
	"slices"
	"strings"
)

var (
	pythonToken = regexp.MustCompile(`^(?:` +
		`(#.*)` +
		`|(?i:[rbfut]{0,2})("""|'''|"|')` +
		`|(\d[\w.]*)` +
		`|([\pL_][\pL\pN_]*)` +
		`|(?s:.))`)

	pythonKeywords = strings.Fields(`False None True and as assert async await break class continue
		def del elif else except finally for from global if import in is lambda nonlocal not or pass
		raise return try while with yield`)
)

// highlighter colours Python a line at a time, as it streams in. A general lexer would want the
// whole cell, and would load its languages at the start of every command.
type highlighter struct {
	quote string // what ends the string that is open, if one is
}

// highlight passes all of line to emit, piece by piece.
func (h *highlighter) highlight(line string, emit func(style, string)) {
	for line != "" {
		s, length := h.next(line)
		emit(s, line[:length])
		line = line[length:]
	}
}

// next returns the style and length of the token that text starts with.
func (h *highlighter) next(text string) (style, int) {
	if h.quote != "" {
		return green, h.restOfString(text)
	}
	match := pythonToken.FindStringSubmatch(text)
	length, comment, quote, number, name := len(match[0]), match[1], match[2], match[3], match[4]
	switch {
	case comment != "":
		return dim, length
	case quote != "":
		h.quote = quote
		return green, length + h.restOfString(text[length:])
	case number != "":
		return yellow, length
	case slices.Contains(pythonKeywords, name):
		return magenta, length
	case name != "" && strings.HasPrefix(text[length:], "("):
		return blue, length
	}
	return plain, length
}

// restOfString returns how much of text belongs to the open string, and closes it if it ends there.
func (h *highlighter) restOfString(text string) int {
	for i := 0; i < len(text); i++ {
		switch {
		case text[i] == '\\':
			i++
		case strings.HasPrefix(text[i:], h.quote):
			end := i + len(h.quote)
			h.quote = ""
			return end
		case text[i] == '\n' && len(h.quote) == 1:
			h.quote = ""
			return i
		}
	}
	return len(text)
}
