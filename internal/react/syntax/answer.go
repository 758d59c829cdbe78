package syntax

import (
	"cmp"
	"regexp"
	"strings"
	"unicode"
)

var fence = regexp.MustCompile("```+([a-z]*)")

// wrapped is an answer that is all one piece of emphasis or of code.
var wrapped = regexp.MustCompile("^(?:\\*\\*([^*\\n]+)\\*\\*|\\*([^*\\n]+)\\*|`([^`\\n]+)`)([.!]?)$")

// fragment is what a stop sequence or a token limit leaves of "Observation:". Within a line it must
// be no word of its own.
var fragment = regexp.MustCompile(`(?:\n[ \t#*]*(?:Ob|(?i:obs(?:e(?:r(?:v(?:a(?:t(?:i(?:on?)?)?)?)?)?)?)?))(?: \d+)?\**` +
	`|\**Obse(?:r(?:v(?:a(?:t(?:io?)?)?)?)?)?)$`)

// trimEnd cuts blanks and a fragment from the end of text.
func trimEnd(text string) string {
	const longest = 32 // Looking no further back spares the pattern a search of the whole text.
	text = strings.TrimRight(text, blanks)
	tail := max(0, len(text)-longest)
	if at := fragment.FindStringIndex(text[tail:]); at != nil {
		return strings.TrimRight(text[:tail+at[0]], blanks)
	}
	return text
}

// answer passes the text under a Final Answer label. It reports false if that is empty.
func (s *scanner) answer(label mark) (rawAnswer, bool) {
	s.pos = s.answerEnd(label.end)
	text := s.text[label.end:s.pos]
	// The whole word is no fragment: it may well end a list.
	if !strings.HasSuffix(strings.ToLower(strings.TrimRight(text, blanks+"*0123456789")), "observation") {
		text = trimEnd(text)
	}
	text = strings.TrimSpace(text)
	empty := strings.Trim(strings.TrimSuffix(text, label.unclosed), blanks+"`") == ""
	return rawAnswer{text: text, unclosed: label.unclosed, before: s.text[s.floor:label.start]}, !empty
}

// answerEnd finds where an answer that starts at from ends. It may hold labels of its own, as a quiz or a
// report does. They end it only if they lead to a call or to another answer: then the model has gone on
// with the loop, from the first of them.
func (s *scanner) answerEnd(from int) int {
	var (
		first    = -1
		previous kind
		fences   int
		// struck means that HTML's <s> is open, so that the next </s> is no end token.
		struck bool
	)
	for at := from; ; {
		m := s.next(at)
		fences += strings.Count(s.text[at:m.start], "```")
		struck = struck || strings.Contains(s.text[at:m.start], "<s>")
		at = m.end
		switch quoted := fences%2 == 1; {
		case m.kind == endOfText:
			return m.start
		case struck && s.text[m.start:m.end] == "</s>":
			struck = false
		case !m.isLabel():
			if s.endsAnswer(m, from, quoted) {
				return m.start
			}
		case m.startsLine && !quoted:
			if first < 0 {
				first = m.start
			}
			if m.start < s.resumed || s.resumes(m, previous) {
				s.resumed = max(s.resumed, m.start)
				return first
			}
			previous = m.kind
		}
	}
}

// resumes reports whether a label below an answer is a step of the loop. An answer straight after a
// question is not: it belongs to a quiz that the model is writing.
func (s *scanner) resumes(m mark, previous kind) bool {
	switch m.kind {
	case actionLabel:
		_, nameEnd, open := s.head(m.end)
		return s.callFollows(m.end) && !strings.Contains(s.text[nameEnd:open], " ") && !s.proseFollows(open)
	case inputLabel:
		return previous == actionLabel
	}
	return m.kind == answerLabel && previous != questionLabel
}

// proseFollows reports whether words come after the call whose bracket is at open, and before the next
// label. A model that calls a tool stops there, or makes up the result.
func (s *scanner) proseFollows(open int) bool {
	call := trimEnd(s.text[open:s.next(open).start])
	closing := strings.LastIndexAny(call, ")]）")
	return closing >= 0 && strings.ContainsFunc(call[closing:], unicode.IsLetter)
}

// endsAnswer tells a tag that the model meant from one that its answer, which starts at from, speaks of.
func (s *scanner) endsAnswer(tag mark, from int, quoted bool) bool {
	before, after := strings.TrimRight(s.text[from:tag.start], " \t"), strings.TrimLeft(s.text[tag.end:], " \t\r")
	if tag.kind != endToken {
		return !quoted && (before == "" || strings.HasSuffix(before, "\n"))
	}
	return after == "" || !quoted && (after[0] == '\n' || after[0] == '<')
}

// A rawAnswer still has the ends of any emphasis or fence that it was written in.
type rawAnswer struct {
	text, unclosed, before string
}

func (a rawAnswer) tidy() string {
	text := a.text
	if strings.Count(a.before, "```")%2 == 1 {
		text = beforeClosingFence(text)
	} else if strings.Count(text, "```")%2 == 1 {
		text = strings.TrimSuffix(text, "```")
	}
	if line, _, _ := strings.Cut(text, "\n"); a.unclosed != "" && strings.Count(line, a.unclosed)%2 == 1 {
		at := strings.LastIndex(line, a.unclosed)
		text = text[:at] + text[at+len(a.unclosed):]
	}
	return cmp.Or(wrapped.ReplaceAllString(strings.TrimSpace(text), "$1$2$3$4"), a.text)
}

// beforeClosingFence cuts text that began inside a fence. One that names a language opens another.
func beforeClosingFence(text string) string {
	depth := 0
	for _, at := range fence.FindAllStringSubmatchIndex(text, -1) {
		if at[2] < at[3] {
			depth++
			continue
		}
		if depth == 0 {
			return text[:at[0]]
		}
		depth--
	}
	return text
}
