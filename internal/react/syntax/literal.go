package syntax

import (
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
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
