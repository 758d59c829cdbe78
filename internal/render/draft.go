package render

import (
	"strings"

	"github.com/dormouse/dormouse/store"
)

// draft shows one response, and remembers how much of each part it has shown.
type draft struct {
	page  *page
	parts map[partID]*part
	last  *part // the part that wrote last
}

type partID struct {
	kind store.ChunkKind
	call int
}

// part is a response's reasoning, its prose, or one call's arguments.
type part struct {
	lane lane
	text strings.Builder
	// shown counts the bytes on the page: of text, or for a call, of its code.
	shown int

	code   *codeReader // nil, unless it is a call
	python highlighter
}

func newDraft(p *page) *draft {
	p.gap = true
	return &draft{page: p, parts: map[partID]*part{}}
}

func (d *draft) part(id partID) *part {
	if d.parts[id] == nil {
		switch id.kind {
		case store.ChunkReasoning:
			d.parts[id] = &part{lane: thinkingLane}
		case store.ChunkArguments:
			d.parts[id] = &part{lane: pythonLane, code: &codeReader{}}
		default:
			d.parts[id] = &part{lane: notesLane}
		}
	}
	return d.parts[id]
}

// add shows as much of a chunk as can be shown yet.
func (d *draft) add(chunk store.Chunk) {
	p := d.part(partID{chunk.Kind, chunk.Call})
	p.text.WriteString(chunk.Text)
	text := p.text.String()
	if p.code != nil {
		d.showUpTo(p, p.code.read(text))
	} else {
		d.showUpTo(p, text[:settled(text)])
	}
}

// leadsTo reports whether every part so far is the start of that part of r.
func (d *draft) leadsTo(r store.ModelResponse) bool {
	for id, p := range d.parts {
		var whole string
		switch {
		case id.kind == store.ChunkReasoning:
			whole = r.Reasoning
		case id.kind == store.ChunkContent:
			whole = r.Content
		case id.call >= 0 && id.call < len(r.ToolCalls):
			whole = r.ToolCalls[id.call].Arguments
		}
		// A provider may trim the white space around a part once it is whole.
		if !strings.HasPrefix(strings.TrimSpace(whole), strings.TrimSpace(p.text.String())) {
			return false
		}
	}
	return true
}

// complete shows the rest of a response that the draft leads to.
func (d *draft) complete(r store.ModelResponse) {
	d.completeProse(d.part(partID{kind: store.ChunkReasoning}), r.Reasoning)
	d.completeProse(d.part(partID{kind: store.ChunkContent}), r.Content)
	for i, call := range r.ToolCalls {
		d.completeCall(d.part(partID{store.ChunkArguments, i}), call)
	}
	d.page.end()
}

func (d *draft) completeProse(p *part, whole string) {
	sofar := p.text.String()
	if !strings.HasPrefix(whole, sofar) {
		whole = strings.TrimRight(sofar, " \t\r\n") + strings.TrimPrefix(strings.TrimSpace(whole), strings.TrimSpace(sofar))
	}
	d.showUpTo(p, whole)
}

func (d *draft) completeCall(p *part, call store.ToolCall) {
	code, ok := codeOf(call)
	switch {
	case !ok:
		d.page.show(badCallLane, call.Name+"("+call.Arguments+")")
	case !strings.HasPrefix(code, p.code.code.String()):
		// The arguments gave "code" twice. The last is what runs, so it is shown whole.
		d.showUpTo(&part{lane: pythonLane, code: p.code}, code)
	default:
		d.showUpTo(p, orElse(code, code+"# (no code)"))
	}
}

// abandon shows the prose that was held back, as no more will come.
func (d *draft) abandon() {
	if d.last != nil && d.last.code == nil {
		d.showUpTo(d.last, d.last.text.String())
	}
	d.page.end()
}

// showUpTo shows the end of text, whose start the part has shown already.
func (d *draft) showUpTo(p *part, text string) {
	if len(text) <= p.shown {
		return
	}
	fresh := text[p.shown:]
	p.shown = len(text)
	if d.last != p || d.page.lane != p.lane {
		d.last = p
		d.page.begin(p.lane)
	}
	if p.code == nil || !d.page.colour {
		d.page.write(fresh)
		return
	}
	for line := range strings.Lines(Clean(fresh)) {
		p.python.highlight(line, d.page.writeStyled)
	}
}
