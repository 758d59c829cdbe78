package schema

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// maxCandidates is how many of a reply's values are tried, the likeliest first.
const maxCandidates = 1000

var (
	errNoJSON    = errors.New("the reply holds no JSON: answer with one JSON value that matches the schema")
	errNoScalar  = errors.New("the reply is not one JSON value: answer with the value alone, in double quotes if it is a string")
	errRepeating = errors.New("the reply repeats the schema: answer with a value that matches it")
)

// Read returns the JSON value in a model's reply, valid and compact, but otherwise as written. Its
// error is for the model to read: one line of at most about 3,000 characters.
//
// Only an outermost value outside <think> counts. Of several that are valid, one on lines of its own
// beats one in a sentence, and then the last wins.
func (s *Schema) Read(reply string) (string, error) {
	candidates := s.candidates(strings.Trim(strings.ToValidUTF8(reply, "\ufffd"), space+"\ufeff"))
	slices.Reverse(candidates)
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.position, a.position) })

	answer, err := s.choose(candidates[:min(len(candidates), maxCandidates)])
	if err != nil {
		return "", forModel(err)
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, []byte(answer))
	return compact.String(), err
}

func (s *Schema) candidates(reply string) []candidate {
	if json.Valid([]byte(reply)) {
		return []candidate{{reply, ownLine}}
	}
	found := scan(reply, s.scalar)
	if len(found) > 0 || s.scalar {
		return found
	}
	// A schema may allow a scalar, such as null, without asking for one.
	return slices.DeleteFunc(scan(reply, true), func(c candidate) bool { return c.position != ownLine })
}

type failure struct {
	candidate
	err error
}

// choose takes the first valid candidate, unless one before it was a failed try at the same answer:
// then the valid one is only an example or a draft.
func (s *Schema) choose(candidates []candidate) (string, error) {
	var failures []failure
	none := errNoJSON
	if s.scalar {
		none = errNoScalar
	}
	for _, c := range candidates {
		if isScalar(c.text) && c.position != ownLine && !onlyScalar(c, candidates) {
			continue
		}
		value, err := decode(c.text)
		if err == nil && s.echoes(value) {
			none = errRepeating
			continue
		}
		if err == nil {
			err = s.compiled.Validate(value)
		}
		if err != nil {
			if c.position != aside {
				failures = append(failures, failure{c, err})
			}
			continue
		}
		for _, failed := range failures {
			if c.position == aside || resembles(failed.text, c.text, value) {
				return "", failed.err
			}
		}
		return c.text, nil
	}
	if len(failures) == 0 {
		return "", none
	}
	// The longest is the likeliest to have been meant as the answer.
	return "", slices.MaxFunc(failures, func(a, b failure) int {
		return cmp.Or(cmp.Compare(a.position, b.position), cmp.Compare(len(a.text), len(b.text)))
	}).err
}

// onlyScalar reports whether a scalar in a sentence is safe to take: it ends its line, and the
// reply has no other of its type, as "4 out of 5" has.
func onlyScalar(c candidate, all []candidate) bool {
	return c.position == inline && !slices.ContainsFunc(all, func(other candidate) bool {
		return other.text != c.text && typeOf(other.text) == typeOf(c.text)
	})
}

// typeOf is the same for any two values of one JSON type.
func typeOf(text string) byte {
	switch c := text[0]; {
	case c == 'f':
		return 't'
	case c == '-', '0' <= c && c <= '9':
		return '0'
	default:
		return c
	}
}

// resembles reports whether failed has the type of a valid value and, for an object, one of its keys.
func resembles(failed, valid string, value any) bool {
	if typeOf(failed) != typeOf(valid) {
		return false
	}
	object, _ := value.(map[string]any)
	const enough = 20 // More keys would make a long reply slow.
	keys := slices.Sorted(maps.Keys(object))
	return len(keys) == 0 || slices.ContainsFunc(keys[:min(len(keys), enough)], func(key string) bool {
		return strings.Contains(failed, `"`+key+`"`) || strings.Contains(failed, `'`+key+`'`)
	})
}

// echoes reports whether value is the schema said back, which a lax schema would accept.
func (s *Schema) echoes(value any) bool {
	said, _ := value.(map[string]any)
	own, _ := s.document.(map[string]any)
	if own["properties"] != nil {
		return reflect.DeepEqual(said["properties"], own["properties"])
	}
	return len(own) > 0 && reflect.DeepEqual(said, own)
}

const (
	thinkOpen  = "<think>"
	thinkClose = "</think>"
	fence      = "```"
	space      = " \t\r\n"
)

// A position is where a value is in a reply. The greater it is, the likelier that value is the answer.
type position int

const (
	aside   position = iota // a citation such as [1], a checkbox, or a scalar in mid-sentence
	inline                  // in a line of prose
	ownLine                 // alone on its lines, as in a fence
)

// candidate is a stretch of a reply that was meant as one JSON value. It may be broken.
type candidate struct {
	text     string
	position position
}

// lookahead is how many bytes the patterns below see, so that a scan stays linear.
const lookahead = 80

var (
	// What follows a bracket tells JSON, even sloppy JSON, from prose such as {name} or [a link].
	objectStart = regexp.MustCompile(`^(["'“{}\[#]|/[/*]|\.\.\.|[\pL\d_-]+\s*:)`)
	arrayStart  = regexp.MustCompile(`^(["'“{\[\]]|/[/*]|\.\.\.|-?\d|(?i:true|false|null|none)\s*[,\]])`)
	interval    = regexp.MustCompile(`^[-\d.]+, ?[-\w.∞]+\)`)
	// continuation matches what follows an object that was closed too early, or is one of an unopened list.
	continuation = regexp.MustCompile(`^,\s*(\{|"[^"]*"\s*:)`)
	citation     = regexp.MustCompile(`^\[(\d{1,3}| )\]$`)
	literal      = regexp.MustCompile(`^(true|false|null|-?\d[\d.eE+-]*)`)
)

// scan returns a reply's outermost values in one pass, without those in the model's thoughts. It
// looks for strings, numbers and booleans only if asked to.
func scan(reply string, scalars bool) []candidate {
	var found []candidate
	for at := 0; at < len(reply); {
		rest := reply[at:]
		size := 0
		switch {
		case strings.HasPrefix(rest, thinkOpen):
			thought, _, _ := strings.Cut(rest, thinkClose)
			at += len(thought) + len(thinkClose)
			continue
		case strings.HasPrefix(rest, thinkClose):
			found = nil // The prompt opened the thought, so all before this was part of it.
		case opensValue(rest):
			size = valueSize(rest)
		case scalars && (at == 0 || strings.IndexByte(space+"*`:>", reply[at-1]) >= 0):
			size = scalarSize(rest)
		}
		if size > 0 {
			found = append(found, candidate{rest[:size], positionOf(reply[:at], rest[:size], rest[size:])})
		}
		at += max(size, 1)
	}
	return found
}

func peek(text string) string {
	text = strings.TrimLeft(text, space)
	return text[:min(len(text), lookahead)]
}

func opensValue(text string) bool {
	switch text[0] {
	case '{':
		return objectStart.MatchString(peek(text[1:]))
	case '[':
		next := peek(text[1:])
		return arrayStart.MatchString(next) && !interval.MatchString(next)
	}
	return false
}

// valueSize measures the object or array that starts text. If what follows shows it to be a piece
// of something larger, that is included, so the piece is never taken for a whole.
func valueSize(text string) int {
	size := bracketed(text, 0)
	for {
		next := peek(text[size:])
		unopened := strings.HasPrefix(next, "}") || strings.HasPrefix(next, "]")
		if !unopened && (text[0] != '{' || !continuation.MatchString(next)) {
			return size
		}
		size += bracketed(text[size:], 1)
	}
}

// bracketed measures text up to the bracket that brings depth to 0. A value that is never closed
// ends with its fence, its thought, or the reply.
func bracketed(text string, depth int) int {
	var quote byte // This opened the current string.
	var last byte  // This is the last byte outside a string that is not a space.
	for i := 0; i < len(text); i++ {
		c, rest := text[i], text[i:]
		switch {
		// No JSON string holds a line end, so these two are not part of one.
		case strings.HasPrefix(rest, "\n"+thinkClose), strings.HasPrefix(rest, thinkClose+"\n"):
			return i
		case quote != 0 && c == '\\':
			i++
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case strings.HasPrefix(rest, thinkClose), strings.HasPrefix(rest, fence):
			return i
		case c == '"', c == '\'' && strings.IndexByte("{[,:", last) >= 0:
			quote, last = c, c
		case c == '{', c == '[':
			depth++
			last = c
		case c == '}', c == ']':
			depth--
			last = c
			if depth == 0 {
				return i + 1
			}
		case strings.IndexByte(space, c) < 0:
			last = c
		}
	}
	return len(text)
}

// scalarSize measures the string, number or boolean that starts text. It is 0 if there is none.
func scalarSize(text string) int {
	if text[0] != '"' {
		size := len(strings.TrimRight(literal.FindString(text), "."))
		if size < len(text) && strings.IndexByte(space+".,;!*`", text[size]) < 0 {
			return 0
		}
		return size
	}
	for i := 1; i < len(text) && text[i] != '\n'; i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			if strings.Contains(text[:i], thinkClose) && !endsLine(text[i+1:], "`") {
				return 0 // The quote was an unpaired one, in a thought.
			}
			return i + 1
		}
	}
	return 0
}

func positionOf(before, value, after string) position {
	before = strings.TrimRight(before, " \t")
	startsLine := before == "" || strings.HasSuffix(before, "\n") || strings.HasSuffix(before, thinkClose) ||
		strings.HasSuffix(strings.TrimSuffix(before, "json"), fence)
	switch {
	case startsLine && endsLine(after, "`"):
		return ownLine
	case isScalar(value) && !endsLine(after, ".!*`"), len(value) <= len("[100]") && citation.MatchString(value):
		return aside
	default:
		return inline
	}
}

// endsLine reports whether the line that text starts has nothing but spaces and those marks.
func endsLine(text, marks string) bool {
	text = strings.TrimLeft(text, " \t\r"+marks)
	return text == "" || text[0] == '\n'
}

func isScalar(value string) bool { return value[0] != '{' && value[0] != '[' }
