package schema

import (
	"regexp"
	"strings"
)

const (
	thinkOpen  = "<think>"
	thinkClose = "</think>"
	fence      = "```"
	space      = " \t\r\n"
)

// standing is how much the place of a value in a reply marks it as the answer.
type standing int

const (
	aside   standing = iota // a citation such as [1], a checkbox, or a scalar in mid-sentence
	inline                  // in a line of prose
	ownLine                 // alone on its lines, as in a fence
)

// candidate is a stretch of a reply that was meant as one JSON value. It may be broken.
type candidate struct {
	text     string
	standing standing
}

// These patterns see only the next few bytes, so that a scan stays linear.
const lookahead = 80

var (
	// What follows a bracket tells JSON, even sloppy JSON, from prose such as {name} or [a link].
	objectStart = regexp.MustCompile(`^(["'“{}\[#]|/[/*]|\.\.\.|[\pL\d_-]+\s*:)`)
	arrayStart  = regexp.MustCompile(`^(["'“{\[\]]|/[/*]|\.\.\.|-?\d|(?i:true|false|null|none)\s*[,\]])`)
	interval    = regexp.MustCompile(`^[-\d.]+, ?[-\w.∞]+\)`)
	// spill is what follows an object that was closed too early, or is one of an unopened list.
	spill    = regexp.MustCompile(`^,\s*(\{|"[^"]*"\s*:)`)
	citation = regexp.MustCompile(`^\[(\d{1,3}| )\]$`)
	literal  = regexp.MustCompile(`^(true|false|null|-?\d[\d.eE+-]*)`)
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
			found = append(found, candidate{rest[:size], stand(reply[:at], rest[:size], rest[size:])})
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
		stray := strings.HasPrefix(next, "}") || strings.HasPrefix(next, "]")
		if !stray && (text[0] != '{' || !spill.MatchString(next)) {
			return size
		}
		size += bracketed(text[size:], 1)
	}
}

// bracketed measures text up to the bracket that brings depth to 0. A value that is never closed
// ends with its fence, its thought, or the reply.
func bracketed(text string, depth int) int {
	var quote byte // the one that the string we are in was opened with
	var last byte  // the last one outside a string that is not a space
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
			depth, last = depth+1, c
		case c == '}', c == ']':
			if depth, last = depth-1, c; depth == 0 {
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
				return 0 // The quote was a stray one, in a thought.
			}
			return i + 1
		}
	}
	return 0
}

func stand(before, value, after string) standing {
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
