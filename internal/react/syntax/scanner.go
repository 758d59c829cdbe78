package syntax

import (
	"regexp"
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
	// unsure is set once a decision has depended on where the text ends, so more text could change it.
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
		case m.kind == actionLabel && s.observing && !m.startsLine && !s.callFollows(m.end): // This is a tool's output, and no label.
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

type kind int

// The kinds are numbered as the groups of markPattern.
const (
	endOfText kind = iota
	thinkStart
	thinkEnd
	endToken
	thoughtLabel
	inputLabel
	actionLabel
	observationLabel
	questionLabel
	answerLabel
	answerHeading
)

var (
	markPattern = regexp.MustCompile(`^(?:(` + openTag + `)|(` + closeTag + `)` +
		`|(<\|(?:im_end|endoftext|end_of_text|eot_id|eom_id|end|return)\|>|<(?:/s|eos|end_of_turn|｜end▁of▁sentence｜)>)` +
		`|(?i:(?:(thought)|(action[ _]?input)|(action)|(observation)|(question)|(final[ _]?answer))(?: ?#?\d+)?[*_` + "`" + `]*[ \t]*[:：]` +
		`|(final answer)[*_]*[ \t]*\r?\n))`)
	// markStarts spares the pattern most of the text, which matters because CanStop runs on every token.
	markStarts = []string{"<", "thought", "action", "observation", "question", "final"}
)

// A mark is a label such as "**Action 1:**", a tag, or the end of the text.
type mark struct {
	kind       kind
	start, end int
	startsLine bool
	// unclosed is emphasis that opens before a label and goes on past it, as in "**Final Answer: 5**".
	unclosed string
}

func (m mark) isLabel() bool { return m.kind >= thoughtLabel }

// breaksOff reports whether the mark ends an unfinished call.
func (m mark) breaksOff() bool { return !m.isLabel() || m.startsLine }

// findMark finds the next tag, or the next word and colon that may be a label.
func findMark(text string, from int) mark {
	const longest = 64
	for i := from; i < len(text); i++ {
		if !mayStartMark(text[i:]) {
			continue
		}
		if groups := markPattern.FindStringSubmatchIndex(text[i:min(i+longest, len(text))]); groups != nil {
			m := mark{kind: thinkStart, start: i, end: i + groups[1]}
			for groups[2*m.kind] < 0 {
				m.kind++
			}
			return m
		}
	}
	return mark{kind: endOfText, start: len(text), end: len(text)}
}

func mayStartMark(text string) bool {
	const lowerCase = 0x20
	for _, start := range markStarts {
		if text[0]|lowerCase == start[0] && strings.EqualFold(text[:min(len(start), len(text))], start) {
			return true
		}
	}
	return false
}

var bracketPairs = map[rune][2]string{'(': {"(（", ")）"}, '（': {"(（", ")）"}, '[': {"[", "]"}, '{': {"{", "}"}}

// closingBracket finds the partner of the bracket at open. Strings hide both brackets and marks.
func (s *scanner) closingBracket(open int) (at, end int, ok bool) {
	if open < s.searched {
		return 0, 0, false
	}
	first, _ := utf8.DecodeRuneInString(s.text[open:])
	pair, depth := bracketPairs[first], 0
	m := s.next(open)
	for at = open; ; at = end {
		if at > m.start {
			m = s.next(at)
		}
		if at == m.start && m.breaksOff() {
			s.searched = at
			s.unsure = s.unsure || m.kind == endOfText
			return 0, 0, false
		}
		end = s.passString(at)
		if end > at {
			continue
		}
		r, width := utf8.DecodeRuneInString(s.text[at:])
		end = at + width
		if strings.ContainsRune(pair[0], r) {
			depth++
		} else if strings.ContainsRune(pair[1], r) {
			depth--
			if depth == 0 {
				return at, end, true
			}
		}
	}
}

// passString returns the end of the string that opens at i, or i if none does. It has to tell a
// quote from an apostrophe, and from a quote that the model forgot to close.
func (s *scanner) passString(i int) int {
	if openingQuote(s.text[i:]) == nil || !mayOpenString(s.text[:i]) {
		return i
	}
	q, ok := cutQuoted(s.text[i:])
	if !ok {
		s.unsure = true
		return i
	}
	if q.brokenLine {
		after := strings.TrimLeft(s.text[i+q.width:], " \t")
		r, _ := utf8.DecodeRuneInString(after)
		s.unsure = s.unsure || !utf8.FullRuneInString(after)
		if after != "" && !strings.ContainsRune(",:)]}，：）\r\n", r) {
			return i
		}
	}
	return i + q.width
}

func mayOpenString(before string) bool {
	for range 2 {
		if n := len(before); n > 0 && strings.ContainsRune(prefixLetters, rune(before[n-1])) {
			before = before[:n-1]
		}
	}
	last, _ := utf8.DecodeLastRuneInString(before)
	return before == "" || strings.ContainsRune(blanks+`([{,:="'（，：`, last)
}
