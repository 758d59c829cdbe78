package render

import (
	"encoding/json"
	"strings"

	"github.com/dormouse/dormouse/internal/text/partial"
	"github.com/dormouse/dormouse/store"
)

// draft shows one response, and remembers how much of each part it has shown.
type draft struct {
	page  *page
	parts map[partID]*part
	fed   *part // the part that had the last chunk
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

// rest returns what whole adds to the part, if it goes on from it. A provider may have trimmed the
// white space around whole.
func (p *part) rest(whole string) (string, bool) {
	const space = " \t\r\n"
	for _, start := range []string{p.text.String(), strings.TrimLeft(p.text.String(), space)} {
		if rest, ok := strings.CutPrefix(whole, start); ok {
			return rest, true
		}
	}
	return "", strings.Trim(whole, space) == strings.Trim(p.text.String(), space)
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
	if d.fed != p {
		d.release()
		d.fed = p
	}
	p.text.WriteString(chunk.Text)
	text := p.text.String()
	if p.code != nil {
		d.showUpTo(p, p.code.read(chunk.Text))
	} else {
		d.showUpTo(p, text[:stablePrefix(text)])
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
		if _, ok := p.rest(whole); !ok {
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
	rest, _ := p.rest(whole)
	d.showUpTo(p, p.text.String()+rest)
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
		d.showUpTo(p, code)
	}
}

// abandon ends a draft that will get no more.
func (d *draft) abandon() {
	d.release()
	d.page.end()
}

// release shows the bytes of prose that waited for the next chunk.
func (d *draft) release() {
	if d.fed != nil && d.fed.code == nil {
		d.showUpTo(d.fed, d.fed.text.String())
	}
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

// codeOf returns a call's Python, if it is a well-formed call of the one tool.
func codeOf(call store.ToolCall) (string, bool) {
	var arguments map[string]any
	if call.Name != "python" || json.Unmarshal([]byte(call.Arguments), &arguments) != nil {
		return "", false
	}
	code, ok := arguments["code"].(string)
	return code, ok
}

// codeReader takes whole lines of code out of arguments that are still arriving.
type codeReader struct {
	decoder partial.Code
	code    strings.Builder
	// line is the one that is not whole yet.
	line string
}

// read takes more of the arguments, and returns all the whole lines so far.
func (r *codeReader) read(arguments string) string {
	more := r.decoder.Add(arguments)
	r.line += more
	if end := strings.LastIndexByte(more, '\n'); r.decoder.Ended() {
		r.take(len(r.line))
	} else if end >= 0 {
		r.take(len(r.line) - len(more) + end + 1)
	}
	return r.code.String()
}

func (r *codeReader) take(n int) {
	r.code.WriteString(r.line[:n])
	r.line = r.line[n:]
}
