package syntax

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	openTag  = "<think>"
	closeTag = "</think>"

	blanks   = " \t\r\n"
	emphasis = "*_`"
	// ornaments may stand between the start of a line and its label.
	ornaments = emphasis + " \t#>+-•\u00a0\u3000\ufeff"
)

// scanner goes through a text once, from mark to mark.
type scanner struct {
	text string
	pos  int
	// floor is where the last think block ended, which counts as the start of a line.
	floor int
	// searched is how far a bracket was followed in vain. None before it is followed again.
	searched int
	// resumed is where the loop was last seen to go on after an answer, so that none before it is searched again.
	resumed int
	// observing means that the last label was "Observation:".
	observing bool
	// unsure is set once something was decided by the text's ending where it does.
	unsure bool
}

// advance passes the next mark that counts, and returns it. None does inside <think>.
func (s *scanner) advance() mark {
	for {
		m := s.next(s.pos)
		s.pos = m.end
		switch {
		case m.kind == thinkStart:
			_, after, _ := strings.Cut(s.text[m.end:], closeTag)
			s.pos = len(s.text) - len(after)
			s.floor = s.pos
		case m.kind == thinkEnd:
			s.floor = s.pos
		case m.kind == questionLabel: // Each hit of a search has one, so it does not end an observation.
		case m.kind == actionLabel && s.observing && !m.startsLine && !s.callFollows(m.end): // A tool's words.
		default:
			s.observing = m.kind == observationLabel
			return m
		}
	}
}

// next finds the first mark at or after from.
func (s *scanner) next(from int) mark {
	for at := from; ; {
		m := findMark(s.text, at)
		if m.kind == endOfText {
			return m
		}
		at = m.end
		if !m.isLabel() {
			if before := s.text[:m.start]; strings.HasSuffix(before, " `") || strings.HasSuffix(before, ` "`) {
				continue // The text speaks of the tag.
			}
			return m
		}
		if label, ok := s.label(m); ok {
			label.start = max(label.start, from)
			return label
		}
	}
}

// label widens a word and its colon to take in their ornaments. It reports false if they are prose.
func (s *scanner) label(m mark) (mark, bool) {
	word, before := s.text[m.start:m.end], s.text[s.floor:m.start]
	plain := strings.TrimRight(before, emphasis)
	switch closer := mirror(before[len(plain):]); {
	case closer == "" && strings.HasPrefix(s.text[m.end:], "** "): // As in "**Step 3: Final Answer:** 5".
		m.end += len("**")
	case strings.HasSuffix(strings.TrimRight(word, blanks+":："), closer):
	case strings.HasPrefix(s.text[m.end:], closer):
		m.end += len(closer)
	default:
		m.unclosed = closer
	}
	heading := m.kind == answerHeading
	if heading {
		m.kind = answerLabel
	}
	if above := trimOrnaments(before); above == "" || strings.HasSuffix(above, "\n") {
		m.start -= len(strings.TrimLeft(before[len(above):], blanks))
		m.startsLine = true
		return m, true
	}
	m.start = s.floor + len(plain)
	return m, !heading && s.countsInLine(m, word, plain)
}

// countsInLine tells a label in the middle of a line from prose such as "the next action: rest" or
// "Mechanism of Action: unknown".
func (s *scanner) countsInLine(m mark, word, before string) bool {
	sentence := strings.TrimRight(before, " \t")
	last, _ := utf8.DecodeLastRuneInString(sentence)
	spaced := len(sentence) < len(before) || unicode.In(last, unicode.Han, unicode.Hiragana, unicode.Katakana) || last == '，'
	newSentence := strings.ContainsRune(".!?:;)}…。！？：；）", last)
	capital := unicode.IsUpper(rune(word[0]))
	switch {
	case !spaced && !newSentence:
		return false
	case m.kind == inputLabel:
		return true
	case m.kind == actionLabel:
		return capital && newSentence || (capital || newSentence) && s.callFollows(m.end)
	}
	return newSentence || capital && !endsInDeterminer(sentence)
}

func endsInDeterminer(text string) bool {
	switch strings.ToLower(text[len(strings.TrimRightFunc(text, unicode.IsLetter)):]) {
	case "a", "an", "the", "my", "our", "your", "this", "next":
		return true
	}
	return false
}

// trimOrnaments cuts what may lead a label from the end of text, with the number of a list item.
func trimOrnaments(text string) string {
	text = strings.TrimRight(text, ornaments)
	if strings.HasSuffix(text, ".") || strings.HasSuffix(text, ")") {
		if rest := strings.TrimRight(text[:len(text)-1], "0123456789"); len(rest) < len(text)-1 {
			return strings.TrimRight(rest, ornaments)
		}
	}
	return text
}

// mirror returns the emphasis that closes the one given.
func mirror(opened string) string {
	closed := []byte(opened)
	slices.Reverse(closed)
	return string(closed)
}

// lineEnd finds where the line ends, or the first mark on it that stops it.
func (s *scanner) lineEnd(from int, stops func(mark) bool) int {
	for {
		m := s.next(from)
		if i := strings.IndexByte(s.text[from:m.start], '\n'); i >= 0 {
			return from + i
		}
		if stops(m) {
			return m.start
		}
		from = m.end
	}
}

func anyMark(mark) bool { return true }
