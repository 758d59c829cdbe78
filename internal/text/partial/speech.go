package partial

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A Literal is the text that a call of local.send begins with.
type Literal struct {
	text strings.Builder
	// Whole means that the call has no more text than this. Otherwise it may go on, as with an f-string's field or a +.
	Whole bool
}

// Text returns the literal's value so far.
func (l *Literal) Text() string { return l.text.String() }

// Speech finds the literals that Python code gives to local.send. Its zero value is ready to use.
type Speech struct {
	// Literals are those so far, in order. Only the last can still grow.
	Literals []*Literal

	// rest is what has come, and cannot be read until more has.
	rest string
	// afterCR means that the last piece ended in a CR, so that an LF is the same line break.
	afterCR bool
	// open holds the strings and fields that the scanner is inside, the innermost last.
	open  []scope
	stage stage
	// parentheses counts those around the literal, beside the call's own.
	parentheses int
}

// A scope is a string, or a field of an f-string.
type scope struct {
	// quote ends a string. It is empty for a field.
	quote          string
	raw, formatted bool
	// brackets counts those that are open in a field, and inSpec means that its colon has come.
	brackets int
	inSpec   bool
}

// A stage says what the tokens so far have been of `local.send(text="…")`.
type stage int

const (
	elsewhere stage = iota
	afterDot        // of some other attribute, so that x.local is not local
	afterLocal
	afterLocalDot
	afterSend
	atArgument
	afterKeyword
	inLiteral // which goes on through strings that stand side by side
	afterLiteral
)

var lineBreaks = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Add takes the next piece of the code, which must be whole characters.
func (s *Speech) Add(code string) {
	if code == "" {
		return
	}
	endsInCR := strings.HasSuffix(code, "\r")
	if s.afterCR {
		code = strings.TrimPrefix(code, "\n")
	}
	s.afterCR = endsInCR
	s.rest += lineBreaks.Replace(code)
	for s.rest != "" {
		n := s.step()
		if n == 0 {
			return
		}
		s.rest = s.rest[n:]
	}
}

// step reads the start of s.rest. Like each method that it calls, it returns how many bytes it has read, or 0 if
// it needs more.
func (s *Speech) step() int {
	switch {
	case len(s.open) == 0:
		return s.readCode(s.takeToken)
	case s.inner().quote != "":
		return s.readString()
	case s.inner().inSpec:
		return s.readSpec()
	}
	return s.readCode(s.takeFieldToken)
}

func (s *Speech) inner() *scope { return &s.open[len(s.open)-1] }

func (s *Speech) close() { s.open = s.open[:len(s.open)-1] }

var stringPrefixes = []string{"", "r", "u", "b", "br", "rb", "f", "fr", "rf", "t", "tr", "rt"}

// readCode reads a space, a comment, the opening of a string, or a token: a name, or any other character.
func (s *Speech) readCode(take func(token string)) int {
	switch s.rest[0] {
	case ' ', '\t', '\f', '\n', '\\':
		return 1
	case '#':
		return max(0, strings.IndexByte(s.rest, '\n'))
	}
	n := strings.IndexFunc(s.rest, func(r rune) bool { return !inName(r) })
	if n < 0 {
		return 0
	}
	if prefix := strings.ToLower(s.rest[:n]); strings.ContainsAny(s.rest[n:n+1], `"'`) && slices.Contains(stringPrefixes, prefix) {
		return s.openString(prefix)
	}
	n = max(n, 1)
	take(s.rest[:n])
	return n
}

func inName(r rune) bool {
	return r == '_' || r >= utf8.RuneSelf || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
}

// takeToken follows the tokens of a call.
func (s *Speech) takeToken(token string) {
	ended := s.stage == inLiteral || s.stage == afterLiteral
	switch {
	case s.stage == afterLocal && token == ".":
		s.stage = afterLocalDot
	case s.stage == afterLocalDot && token == "send":
		s.stage = afterSend
	case s.stage == afterSend && token == "(":
		s.stage, s.parentheses = atArgument, 0
	case s.stage == atArgument && token == "(":
		s.parentheses++
	case s.stage == atArgument && token == "text":
		s.stage = afterKeyword
	case s.stage == afterKeyword && token == "=":
		s.stage = atArgument
	case ended && s.parentheses > 0 && token == ")":
		s.stage = afterLiteral
		s.parentheses--
	case ended && s.parentheses == 0 && (token == ")" || token == ","):
		s.Literals[len(s.Literals)-1].Whole = true
		s.stage = elsewhere
	case token == ".":
		s.stage = afterDot
	case token == "local" && s.stage != afterDot && s.stage != afterLocalDot:
		s.stage = afterLocal
	default:
		s.stage = elsewhere
	}
}

// takeFieldToken looks for the end of an f-string's field.
func (s *Speech) takeFieldToken(token string) {
	field := s.inner()
	switch {
	case token == "}" && field.brackets == 0:
		s.close()
	case token == ":" && field.brackets == 0:
		field.inSpec = true
	case strings.ContainsAny(token, "([{"):
		field.brackets++
	case strings.ContainsAny(token, ")]}"):
		field.brackets--
	}
}

// readSpec reads a character of a field's format, in which quotes and # are plain text.
func (s *Speech) readSpec() int {
	switch s.rest[0] {
	case '{':
		s.open = append(s.open, scope{})
	case '}':
		s.close()
	}
	return 1
}

func (s *Speech) openString(prefix string) int {
	text := s.rest[len(prefix):]
	quote := strings.Repeat(text[:1], 3)
	switch {
	case strings.HasPrefix(text, quote):
	case strings.HasPrefix(quote, text):
		return 0
	default:
		quote = text[:1]
	}
	switch {
	case strings.ContainsAny(prefix, "bt"): // Neither bytes nor a template is text.
		s.stage = elsewhere
	case s.stage == atArgument:
		s.Literals = append(s.Literals, new(Literal))
		s.stage = inLiteral
	case s.stage != inLiteral:
		s.stage = elsewhere
	}
	s.open = append(s.open, scope{quote: quote, raw: strings.Contains(prefix, "r"), formatted: strings.ContainsAny(prefix, "ft")})
	return len(prefix) + len(quote)
}

// readString reads the next plain text of a string, or an escape, a brace or its end.
func (s *Speech) readString() int {
	in, c := *s.inner(), s.rest[0]
	switch {
	case strings.HasPrefix(s.rest, in.quote):
		s.close()
		return len(in.quote)
	case strings.HasPrefix(in.quote, s.rest):
		return 0
	case c == '\n' && len(in.quote) == 1: // It is no Python, but may be a line for the shell, such as !echo it's.
		s.close()
		s.stage = elsewhere
		return 1
	case c == '\\':
		return s.readEscape(in)
	case in.formatted && (c == '{' || c == '}'):
		return s.readBrace()
	}
	n := len(s.rest)
	if special := strings.IndexAny(s.rest[1:], "\"'\n\\{}"); special >= 0 {
		n = 1 + special
	}
	s.say(s.rest[:n])
	return n
}

func (s *Speech) say(text string) {
	if s.stage == inLiteral {
		s.Literals[len(s.Literals)-1].text.WriteString(text)
	}
}

func (s *Speech) readBrace() int {
	switch {
	case len(s.rest) < 2:
		return 0
	case s.rest[1] == s.rest[0]:
		s.say(s.rest[:1])
		return 2
	case s.rest[0] == '{':
		s.open = append(s.open, scope{})
	}
	s.stage = elsewhere // Only the cell can know what comes next.
	return 1
}

var (
	simpleEscapes = map[byte]string{'\n': "", '\\': `\`, '\'': "'", '"': `"`, 'a': "\a", 'b': "\b", 'f': "\f", 'n': "\n", 'r': "\r", 't': "\t", 'v': "\v"}
	hexDigits     = map[byte]int{'x': 2, 'u': 4, 'U': 8}
)

func (s *Speech) readEscape(in scope) int {
	if len(s.rest) < 2 {
		return 0
	}
	letter := s.rest[1]
	value, simple := simpleEscapes[letter]
	switch {
	case in.raw && simple:
		s.say(s.rest[:2])
		return 2
	case in.raw:
	case simple:
		s.say(value)
		return 2
	case '0' <= letter && letter <= '7':
		return s.readNumber(1, 3, 8)
	case hexDigits[letter] > 0:
		return s.readNumber(2, hexDigits[letter], 16)
	case letter == 'N': // Only Python has the table of names. In an f-string, the name is then passed over as a field.
		s.stage = elsewhere
		return 2
	}
	s.say(`\`)
	return 1
}

// readNumber reads an escape whose digits begin at start, and are at most so many.
func (s *Speech) readNumber(start, most, base int) int {
	end := start
	for ; end < start+most; end++ {
		if end == len(s.rest) {
			return 0
		}
		if _, err := strconv.ParseUint(s.rest[end:end+1], base, 8); err != nil {
			break
		}
	}
	number, err := strconv.ParseInt(s.rest[start:end], base, 32)
	if err != nil || !utf8.ValidRune(rune(number)) { // The cell would raise.
		s.stage = elsewhere
	}
	s.say(string(rune(number)))
	return end
}
