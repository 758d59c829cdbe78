package syntax

import (
	"cmp"
	"regexp"
	"strings"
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
	m := s.next(label.end)
	for !m.breaksOff() {
		m = s.next(m.end)
	}
	s.pos = m.start
	text := strings.TrimSpace(trimEnd(s.text[label.end:m.start]))
	empty := strings.Trim(strings.TrimSuffix(text, label.unclosed), blanks+"`") == ""
	return rawAnswer{text: text, unclosed: label.unclosed, before: s.text[s.floor:label.start]}, !empty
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
		} else if depth--; depth < 0 {
			return text[:at[0]]
		}
	}
	return text
}
