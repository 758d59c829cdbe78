package syntax

import (
	"strings"
	"unicode/utf8"
)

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
			s.searched, s.unsure = at, s.unsure || m.kind == endOfText
			return 0, 0, false
		}
		if end = s.passString(at); end > at {
			continue
		}
		r, width := utf8.DecodeRuneInString(s.text[at:])
		end = at + width
		if strings.ContainsRune(pair[0], r) {
			depth++
		} else if strings.ContainsRune(pair[1], r) {
			if depth--; depth == 0 {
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
