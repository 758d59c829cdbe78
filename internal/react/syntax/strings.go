package syntax

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/unicode/runenames"
)

const prefixLetters = "rbufRBUF"

var (
	stringPrefix = regexp.MustCompile(`^(?i:r[bf]?|[bf]r?|u)?`)
	// escape takes a surrogate pair whole, as JSON writes one.
	escape = regexp.MustCompile(`(?s)\\(?:[0-7]{1,3}|x[[:xdigit:]]{2}|u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}` +
		`|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|N\{[\w -]+\}|.)`)
	simpleEscapes = map[byte]string{
		'\n': "", '\\': `\`, '\'': "'", '"': `"`,
		'a': "\a", 'b': "\b", 'f': "\f", 'n': "\n", 'r': "\r", 't': "\t", 'v': "\v",
	}
)

// quotes lists what closes each kind of string, which is also what opens it. Models mix up left and
// right curly quotes, so either serves at both ends.
var quotes = [][]string{{`"""`}, {`'''`}, {`"`}, {`'`}, {"“", "”"}, {"‘", "’"}}

// quoted is a string as written.
type quoted struct {
	body string
	// width counts the quotes too.
	width int
	// brokenLine means that it holds a line break which Python would refuse.
	brokenLine bool
}

func quoteWidth(text string, kind []string) int {
	for _, quote := range kind {
		if strings.HasPrefix(text, quote) {
			return len(quote)
		}
	}
	return 0
}

// openingQuote returns the kind of quote that text starts with, or nil.
func openingQuote(text string) []string {
	for _, kind := range quotes {
		if quoteWidth(text, kind) > 0 {
			return kind
		}
	}
	return nil
}

// cutQuoted reads the string that text starts with. It reports false if there is none, or it has no end.
func cutQuoted(text string) (quoted, bool) {
	kind := openingQuote(text)
	if kind == nil {
		return quoted{}, false
	}
	start, brokenLine := len(kind[0]), false
	for i := start; i < len(text); i++ {
		if width := quoteWidth(text[i:], kind); width > 0 {
			return quoted{body: text[start:i], width: i + width, brokenLine: brokenLine}, true
		}
		switch text[i] {
		case '\\':
			i++
		case '\n':
			brokenLine = kind[0] != `"""` && kind[0] != `'''`
		}
	}
	return quoted{}, false
}

// strings reads and joins adjacent strings. Bytes are read as Latin-1, and an f-string as it stands.
func (r *reader) strings() (text string, found bool) {
	var joined strings.Builder
	for {
		r.space()
		prefix := strings.ToLower(stringPrefix.FindString(r.rest()))
		q, ok := cutQuoted(r.rest()[len(prefix):])
		if !ok {
			return joined.String(), found
		}
		r.pos, found = r.pos+len(prefix)+q.width, true
		body := strings.ReplaceAll(q.body, "\r\n", "\n")
		if !strings.Contains(prefix, "r") {
			body = escape.ReplaceAllStringFunc(body, func(e string) string { return unescape(e, strings.Contains(prefix, "b")) })
		}
		joined.WriteString(body)
	}
}

// unescape keeps an escape that means nothing as it is, so that "C:\Users" survives.
func unescape(e string, inBytes bool) string {
	if text, ok := simpleEscapes[e[1]]; ok {
		return text
	}
	switch letter := e[1]; {
	case '0' <= letter && letter <= '7':
		code := codePoint(e[1:], 8)
		if inBytes {
			code &= 0xff
		}
		return string(code)
	case letter >= utf8.RuneSelf, len(e) == len(`\x`), inBytes && letter != 'x':
		return e
	case letter == 'N':
		if r, ok := runesByName()[strings.ToUpper(e[len(`\N{`):len(e)-1])]; ok {
			return string(r)
		}
		return e
	}
	if high, low, ok := strings.Cut(e[2:], `\u`); ok {
		return string(utf16.DecodeRune(codePoint(high, 16), codePoint(low, 16)))
	}
	return string(codePoint(e[2:], 16))
}

func codePoint(digits string, base int) rune {
	code, _ := strconv.ParseInt(digits, base, 32) // One too large becomes U+FFFD in a string.
	return rune(code)
}

var runesByName = sync.OnceValue(func() map[string]rune {
	runes := map[string]rune{}
	for r := range rune(unicode.MaxRune) {
		if name := runenames.Name(r); name != "" && name[0] != '<' { // <control> and the like name a range.
			runes[name] = r
		}
	}
	return runes
})
