package syntax

import (
	"regexp"
	"strings"
	"unicode/utf8"
)

const (
	openingFence     = "```[a-z]*[ \t]*\r?\n"
	closingOrnaments = "*`.。;"
	// beforeInput may stand between a tool's name and "Action Input:", and so may "()".
	beforeInput = blanks + "*`\"'”].,"
)

var (
	// head is a tool's name with the bracket after it, if any.
	head = regexp.MustCompile(`^(?:` + openingFence + "|[\\s\\pZ*`\"'“\\[>-])*" +
		`([\pL\pN_](?:[\pL\pN_.-]*[\pL\pN_])?)` + "[*`]*[ \t]*([(（])?")
	// inputLead runs from "Action Input:" to its value.
	inputLead = regexp.MustCompile(`^(?:` + openingFence + `|\s)*`)
	// moreArithmetic is the "*4" of "calculator(2+3)*4". To drop it would give a wrong result in silence.
	moreArithmetic = regexp.MustCompile(`^( *(?:\*\*|//|[-+*/%])(?:[-+ (]|abs|round|min|max)*\d(?:[-+*/%\d.,() ]|abs|round|min|max)*)(?:=.*)?$`)
)

// An action is the text under an Action label.
type action struct {
	// name is empty if there is no call.
	name, arguments string
	// end is where the Action line ends, and rest is where what follows it starts.
	end, rest int
	// closed means that the arguments have reached their end.
	closed bool
}

// leftBehind reports whether the action is complete, and something other than a closing tag follows.
func (s *scanner) leftBehind(a action) bool {
	rest := strings.TrimLeft(s.text[a.rest:], blanks)
	return a.closed && !s.unsure && !strings.HasPrefix(closeTag, rest) && !strings.HasPrefix(rest, closeTag)
}

// callFollows looks no further than the line, so that a finished line is never read in a new way.
func (s *scanner) callFollows(from int) bool {
	_, _, open := s.head(from)
	return open >= 0 && !strings.Contains(s.text[from:open], "\n")
}

// head reads a tool's name. Its bracket is at open, which is -1 if there is none.
func (s *scanner) head(from int) (name string, nameEnd, open int) {
	at := head.FindStringSubmatchIndex(s.text[from:])
	if at == nil {
		return "", from, -1
	}
	open = at[4]
	if open >= 0 {
		open += from
	}
	return s.text[from+at[2] : from+at[3]], from + at[3], open
}

// action passes the text under an Action label.
func (s *scanner) action(label mark) action {
	name, nameEnd, open := s.head(label.end)
	var a action
	if input, ok := s.inputAfter(nameEnd); ok && name != "" {
		a = s.input(name, input)
	} else if open >= 0 {
		a = s.call(name, open)
	} else {
		a.rest = s.lineEnd(label.end, mark.breaksOff)
	}
	a.end = label.end + len(trimEnd(s.text[label.end:a.rest]))
	s.pos = a.rest
	return a
}

// inputAfter finds LangChain's "Action Input:", if that is what follows a tool's name.
func (s *scanner) inputAfter(nameEnd int) (mark, bool) {
	m := s.next(nameEnd)
	between := strings.Trim(s.text[nameEnd:m.start], beforeInput)
	return m, m.kind == inputLabel && (between == "" || between == "()")
}

// call reads from the bracket at open to the end of the line on which it closes.
func (s *scanner) call(name string, open int) action {
	_, width := utf8.DecodeRuneInString(s.text[open:])
	inner := open + width
	if at, end, ok := s.closingBracket(open); ok {
		a := action{name: name, arguments: s.text[inner:at], rest: s.lineEnd(end, anyMark), closed: true}
		if tail := moreArithmetic.FindStringSubmatch(trimEnd(s.text[end:a.rest])); tail != nil {
			a.arguments = s.text[open:end] + strings.TrimRight(tail[1], "., ")
		}
		if at == inner && s.next(end).kind == endOfText {
			s.unsure = true // "Action Input:" may yet follow.
		}
		return a
	}
	// The brackets do not pair, as in "search(sad :( face)". One that ends the line will do.
	a := action{rest: s.lineEnd(inner, mark.breaksOff)}
	line := strings.TrimRight(trimEnd(s.text[inner:a.rest]), blanks+closingOrnaments)
	for _, bracket := range []string{")", "）"} {
		if arguments, ok := strings.CutSuffix(line, bracket); ok {
			a.name, a.arguments = name, arguments
		}
	}
	return a
}

// input reads the value of "Action Input:": a line, or more if a bracket or a quote goes on.
func (s *scanner) input(name string, label mark) action {
	start := label.end + len(inputLead.FindString(s.text[label.end:]))
	if m := s.next(label.end); m.breaksOff() && m.start <= start {
		return action{name: name, rest: label.end, closed: m.kind != endOfText}
	}
	value := start + len(keyword.FindString(s.text[start:]))
	end, closed := s.valueEnd(value)
	a := action{name: name, rest: s.lineEnd(end, anyMark), closed: closed}
	if end > value && (s.text[start] == '{' || strings.Trim(s.text[end:a.rest], blanks+closingOrnaments) == "") {
		a.arguments = s.text[start:end]
	} else if line := trimEnd(s.text[:a.rest]); len(line) > start {
		a.arguments = strings.TrimSuffix(line[start:], label.unclosed)
	}
	return a
}

// valueEnd passes the brackets or the string at start, if there is such a thing.
func (s *scanner) valueEnd(start int) (end int, closed bool) {
	if !strings.ContainsAny(s.text[start:min(start+1, len(s.text))], "([{") {
		return s.passString(start), true
	}
	if _, end, ok := s.closingBracket(start); ok {
		return end, true
	}
	return start, false
}
