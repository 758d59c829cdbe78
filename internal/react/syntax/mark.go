package syntax

import (
	"regexp"
	"strings"
)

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
	// markStarts spares the pattern most of the text, which matters because Settled runs on every token.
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
