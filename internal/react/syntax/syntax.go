// Package syntax reads what a model writes in a ReAct loop: a generation, an Action line, and a
// recorded trace. It forgives the ways in which small models depart from the format.
//
// It is pure, knows no tool, and takes time in proportion to the text.
package syntax

import "strings"

// A Turn is what a generation asks for: an answer, an action, or, if it is all empty, neither.
type Turn struct {
	// Answer is trimmed. It runs to the end, or to where the model goes on with the loop.
	Answer string
	// Line is the Action line as written, which [ParseAction] may yet refuse. It spans lines where
	// the call does. Prefix runs to its end from "Thought:", or else from where thinking ends.
	Prefix, Line string
}

// Parse finds the action or the answer, whichever comes first outside <think>.
func Parse(generation string) Turn {
	turn, _ := read(generation)
	return turn
}

// CanStop reports whether a generation that is still being written can be stopped: it has a complete
// action and has gone on to something else, so no further text can change what [Parse] gives.
//
// A generation that opens with prose cannot be stopped until it has closed a think block, because a
// chat template may have opened one for it.
func CanStop(partial string) bool {
	_, canStop := read(partial)
	return canStop
}

// Trace returns every Action line of a recorded trace, bad ones too, and its last final answer.
func Trace(text string) (lines []string, answer string) {
	s, _ := outsideThink(text)
	var final rawAnswer
	for m := s.advance(); m.kind != endOfText; m = s.advance() {
		switch m.kind {
		case actionLabel:
			lines = append(lines, text[m.start:s.action(m).end])
		case answerLabel:
			if a, ok := s.answer(m); ok {
				final = a
			}
		}
	}
	return lines, final.tidy()
}

func read(text string) (turn Turn, canStop bool) {
	s, certain := outsideThink(text)
	start := -1
	for {
		switch m := s.advance(); m.kind {
		case endOfText, endToken:
			return Turn{}, false
		case thoughtLabel:
			if start < 0 {
				start = m.start
			}
		case answerLabel:
			if a, ok := s.answer(m); ok {
				return Turn{Answer: a.tidy()}, false
			}
		case actionLabel:
			if start < 0 {
				start = s.floor
			}
			a := s.action(m)
			rest := text[a.end:]
			thinking := strings.LastIndex(rest, openTag) > strings.LastIndex(rest, closeTag)
			turn = Turn{Prefix: strings.TrimLeft(text[start:a.end], blanks), Line: text[m.start:a.end]}
			return turn, certain && s.leftBehind(a) && !thinking
		}
	}
}

// outsideThink returns a scanner that is past any thinking that has only a closing tag. It is
// certain if no further text can move that place.
//
// Such a tag cannot take back the action of a generation that opened in the format and has left that
// action behind. If it could, no generation without tags could ever be stopped.
func outsideThink(text string) (_ *scanner, certain bool) {
	s := &scanner{text: text}
	m := s.next(0)
	inFormat := (m.kind == thoughtLabel || m.kind == actionLabel) && strings.Trim(fence.ReplaceAllString(text[:m.start], ""), blanks) == ""
	for ; m.kind != endOfText; m = s.next(s.pos) {
		s.pos = m.end
		switch m.kind {
		case thinkEnd:
			return &scanner{text: text, pos: m.end, floor: m.end}, !s.unsure
		case thinkStart, endToken:
			return &scanner{text: text}, !s.unsure
		case answerLabel:
			inFormat = false
		case actionLabel:
			if a := s.action(m); inFormat && s.leftBehind(a) {
				return &scanner{text: text}, true
			}
			inFormat = false
		}
	}
	return &scanner{text: text}, false
}
