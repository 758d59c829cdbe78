package draft

import (
	"strings"

	"github.com/dormouse/dormouse/llm"
)

const (
	openTag  = "<think>"
	closeTag = "</think>"
	blank    = " \t\r\n"
)

type thinkState int

const (
	undecided  thinkState = iota // nothing so far but space and perhaps part of openTag
	thinking                     // between the tags
	afterThink                   // in the space that follows closeTag
	prose
)

// A thinkFilter tells reasoning from content on servers that leave both in one
// text. Only a block at the very start counts: later, the tag is just a word.
type thinkFilter struct {
	emit    func(llm.DeltaKind, string)
	state   thinkState
	space   strings.Builder // leading space, which is content unless a block follows
	pending string          // what may yet turn out to be a tag
}

func (f *thinkFilter) write(text string) {
	text = f.pending + text
	f.pending = ""
	switch f.state {
	case undecided:
		rest := strings.TrimLeft(text, blank)
		f.space.WriteString(text[:len(text)-len(rest)])
		if thought, ok := strings.CutPrefix(rest, openTag); ok {
			f.enter(thinking, thought)
		} else if strings.HasPrefix(openTag, rest) {
			f.pending = rest
		} else {
			f.enter(prose, f.space.String()+rest)
		}
	case thinking:
		if thought, rest, ok := strings.Cut(text, closeTag); ok {
			f.emit(llm.DeltaReasoning, thought)
			f.enter(afterThink, rest)
			return
		}
		if i := strings.LastIndexByte(text, '<'); i >= 0 && strings.HasPrefix(closeTag, text[i:]) {
			text, f.pending = text[:i], text[i:]
		}
		f.emit(llm.DeltaReasoning, text)
	case afterThink:
		if rest := strings.TrimLeft(text, blank); rest != "" {
			f.enter(prose, rest)
		}
	case prose:
		f.emit(llm.DeltaContent, text)
	}
}

func (f *thinkFilter) enter(state thinkState, text string) {
	f.state = state
	f.write(text)
}

// flush gives up what was kept back for a tag that never came.
func (f *thinkFilter) flush() {
	switch f.state {
	case undecided:
		f.emit(llm.DeltaContent, f.space.String()+f.pending)
	case thinking:
		f.emit(llm.DeltaReasoning, f.pending)
	case afterThink, prose:
	}
}
