package syntax

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/unicode/runenames"

	"github.com/dormouse/dormouse/internal/text/plainjson"
)

// What is past these limits is no literal, and so is read as a string.
const (
	maxDepth       = 100
	maxNumberBytes = 4300
)

const digits = `\d(?:_?\d)*`

var (
	numeral = regexp.MustCompile(`^(?:0[xX](?:_?[[:xdigit:]])+|0[oO](?:_?[0-7])+|0[bB](?:_?[01])+` +
		`|(?:` + digits + `(?:\.(?:` + digits + `)?)?|\.` + digits + `)(?:[eE][-+]?` + digits + `)?)`)
	leadingZero = regexp.MustCompile(`^0[0_]*[1-9][\d_]*$`)

	constants = [][2]string{
		{"True", "true"}, {"False", "false"}, {"None", "null"},
		{"true", "true"}, {"false", "false"}, {"null", "null"},
		{"set()", "[]"},
	}
)

// reader reads Python's literals by recursive descent.
type reader struct {
	text        string
	pos, depth  int
	lastNewline int
}

func newReader(text string) *reader {
	return &reader{text: text, lastNewline: strings.LastIndexByte(text, '\n')}
}

// parseLiterals reads the whole text as literals parted by commas, and reports if it has a comma.
func parseLiterals(text string) (values []value, comma, ok bool) {
	return newReader(text).items("")
}

func (r *reader) rest() string { return r.text[r.pos:] }

// space passes blanks and comments. On the last line # is none: a comment there would hide the
// call's bracket, so it is text such as "#1 cause".
func (r *reader) space() {
	for {
		r.pos = len(r.text) - len(strings.TrimLeft(r.rest(), blanks+"\f\u00a0\u3000"))
		if r.pos > r.lastNewline || !strings.HasPrefix(r.rest(), "#") && !strings.HasPrefix(r.rest(), "\\\n") {
			return
		}
		r.pos += strings.IndexByte(r.rest(), '\n')
	}
}

// accept passes any one of the tokens. The token "" is the end of the text.
func (r *reader) accept(tokens ...string) bool {
	r.space()
	for _, token := range tokens {
		if strings.HasPrefix(r.rest(), token) && (token != "" || r.rest() == "") {
			r.pos += len(token)
			return true
		}
	}
	return false
}

// each calls read for every item up to the closer, and reports if it passed a comma.
func (r *reader) each(closer string, read func() bool) (comma, ok bool) {
	for !r.accept(closer) {
		if !read() {
			return false, false
		}
		if !r.accept(",", "，") {
			return comma, r.accept(closer)
		}
		comma = true
	}
	return comma, true
}

func (r *reader) items(closer string) (items []value, comma, ok bool) {
	comma, ok = r.each(closer, func() bool {
		item, ok := r.value()
		items = append(items, item)
		return ok
	})
	if !ok {
		return nil, false, false
	}
	return items, comma, true
}

func (r *reader) value() (value, bool) {
	if r.depth > maxDepth {
		return value{}, false
	}
	r.depth++
	defer func() { r.depth-- }()

	switch {
	case r.accept("["):
		items, _, ok := r.items("]")
		return array(items), ok
	case r.accept("("):
		items, comma, ok := r.items(")")
		if len(items) == 1 && !comma {
			return items[0], ok
		}
		return array(items), ok
	case r.accept("{"):
		return r.braces()
	}
	for _, constant := range constants {
		if r.accept(constant[0]) {
			return value{json: []byte(constant[1])}, true
		}
	}
	if text, ok := r.strings(); ok {
		return str(text), true
	}
	return r.number()
}

// braces reads a dict or a set.
func (r *reader) braces() (value, bool) {
	var keys []string
	var items []value
	_, ok := r.each("}", func() bool {
		item, ok := r.value()
		if ok && r.accept(":", "：") {
			keys = append(keys, item.key())
			item, ok = r.value()
		}
		items = append(items, item)
		return ok
	})
	switch {
	case !ok:
		return value{}, false
	case len(keys) == len(items):
		return object(keys, items), true
	case len(items) == 1 && items[0].isObject():
		return items[0], true // Models copy {{"a": 1}} from prompt templates.
	}
	return set(items), len(keys) == 0
}

// number reads a number with at most one sign. As in Python, brackets may follow the sign.
func (r *reader) number() (value, bool) {
	sign, brackets := "", 0
	if r.accept("-") {
		sign = "-"
	} else {
		r.accept("+")
	}
	for r.accept("(") {
		brackets++
	}
	text := numeral.FindString(r.rest())
	r.pos += len(text)
	for brackets > 0 && r.accept(")") {
		brackets--
	}
	if text == "" || brackets > 0 || len(text) > maxNumberBytes || leadingZero.MatchString(text) {
		return value{}, false
	}
	if i, ok := new(big.Int).SetString(sign+text, 0); ok {
		return value{json: []byte(i.String())}, true
	}
	f, err := strconv.ParseFloat(sign+text, 64)
	if err != nil {
		return str(sign + text), true // JSON has no infinity, and a tool may know what to do with 1e400.
	}
	return value{json: []byte(formatFloat(f))}, true
}

// formatFloat is Python's repr, which keeps 2.0 apart from 2.
func formatFloat(f float64) string {
	if size := math.Abs(f); size >= 1e16 || size != 0 && size < 1e-4 {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// A value is a literal as JSON. An array keeps its items, and an object its keys as well.
type value struct {
	json  json.RawMessage
	keys  []string
	items []value
}

func (v value) isObject() bool { return v.json[0] == '{' }
func (v value) isArray() bool  { return v.json[0] == '[' }

// key is what json.dumps makes of a dict's key: a string as it is, and else its JSON.
func (v value) key() string {
	var text string
	if v.json[0] != '"' || json.Unmarshal(v.json, &text) != nil {
		return string(v.json)
	}
	return text
}

func (v value) positional() []json.RawMessage {
	var items []json.RawMessage
	for _, item := range v.items {
		items = append(items, item.json)
	}
	return items
}

func (v value) named() map[string]json.RawMessage {
	if len(v.keys) == 0 {
		return nil
	}
	named := make(map[string]json.RawMessage, len(v.keys))
	for i, key := range v.keys {
		named[key] = v.items[i].json
	}
	return named
}

func str(text string) value { return value{json: plainjson.AppendString(nil, text)} }

func array(items []value) value {
	parts := make([][]byte, len(items))
	for i, item := range items {
		parts[i] = item.json
	}
	return value{json: fmt.Appendf(nil, "[%s]", bytes.Join(parts, []byte(","))), items: items}
}

// set keeps the first of equal items, in the order written.
func set(items []value) value {
	var distinct []value
	seen := map[string]bool{}
	for _, item := range items {
		if !seen[string(item.json)] {
			seen[string(item.json)] = true
			distinct = append(distinct, item)
		}
	}
	return array(distinct)
}

// object gives a repeated key its first place and its last value, as Python does.
func object(keys []string, items []value) value {
	var v value
	places := map[string]int{}
	for i, key := range keys {
		if place, ok := places[key]; ok {
			v.items[place] = items[i]
			continue
		}
		places[key] = len(v.keys)
		v.keys, v.items = append(v.keys, key), append(v.items, items[i])
	}
	parts := make([][]byte, len(v.keys))
	for i, key := range v.keys {
		parts[i] = fmt.Appendf(nil, "%s:%s", str(key).json, v.items[i].json)
	}
	v.json = fmt.Appendf(nil, "{%s}", bytes.Join(parts, []byte(",")))
	return v
}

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
		r.pos += len(prefix) + q.width
		found = true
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
