package render

import (
	"fmt"
	"strings"

	"github.com/clipperhouse/displaywidth"
)

const (
	labelWidth  = 8
	marginWidth = labelWidth + len(" | ")
	tabWidth    = 4
	// longWord is the most bytes that are moved to the next row together. It keeps text flowing in
	// a script that has no spaces.
	longWord = 24
)

// lane is the look of one kind of text.
type lane struct {
	label string
	// caption, if set, follows the label on a row of its own.
	caption string
	// gutter starts each row, so that no text can pass for another kind, even without colour.
	gutter       string
	margin, text style
	// apart puts a blank line above and below.
	apart bool
}

// page lays text out in blocks, each behind its lane's margin:
//
//	python │ for n in range(3):
//	       │     print(n)
//
// On a terminal it wraps long lines itself, as the terminal would carry them under the margin.
// Blank lines at either end of a block are dropped, and a block with nothing else never shows.
type page struct {
	palette
	columns func() int // 0 means no wrapping
	out     strings.Builder

	used bool // something is on the page
	gap  bool // a blank line is owed before the next block

	block
}

// block is the state of the block that is being written.
type block struct {
	lane
	room     int // columns to the right of the margin, or 0 for no limit
	started  bool
	column   int
	newlines int    // owed before the next word
	spaces   []byte // owed before the next word
	word     []byte // waits to learn whether it fits
	run      []byte // is placed, and waits to be painted
}

// begin ends the current block, and starts one in l.
func (p *page) begin(l lane) {
	p.end()
	p.lane = l
	if columns := p.columns(); columns > 0 {
		p.room = max(columns-marginWidth-1, 2)
	}
}

// end finishes the current block's last row.
func (p *page) end() {
	p.flush()
	if p.started {
		p.out.WriteByte('\n')
		p.gap = p.apart
	}
	p.block = block{}
}

// show writes a whole block.
func (p *page) show(l lane, text string) {
	p.begin(l)
	p.write(text)
	p.end()
}

// write adds untrusted text to the current block.
func (p *page) write(text string) {
	for _, r := range Clean(text) {
		switch r {
		case '\n':
			p.placeWord()
			p.newlines++
			p.spaces = nil
		case ' ', '\t':
			p.placeWord()
			p.spaces = append(p.spaces, byte(r))
		default:
			p.word = append(p.word, string(r)...)
			if len(p.word) >= longWord {
				p.placeWord()
			}
		}
	}
	// The last word may be half of one. It waits only where the rest might not fit.
	if p.room == 0 || p.column+len(p.spaces)+longWord <= p.room {
		p.placeWord()
	}
	p.paintRun()
}

// writeStyled is write in another style than the lane's.
func (p *page) writeStyled(s style, text string) {
	p.flush()
	usual := p.text
	p.text = s
	p.write(text)
	p.flush()
	p.text = usual
}

// take returns what has been laid out since the last call. No style is left on at its end.
func (p *page) take() string {
	defer p.out.Reset()
	return p.out.String()
}

func (p *page) flush() {
	p.placeWord()
	p.paintRun()
}

func (p *page) paintRun() {
	p.out.WriteString(p.paint(p.text, string(p.run)))
	p.run = p.run[:0]
}

// placeWord lays out the waiting word, after the white space that it owes.
func (p *page) placeWord() {
	if len(p.word) == 0 {
		return
	}
	if !p.started {
		p.firstRow()
	}
	for ; p.newlines > 0; p.newlines-- {
		p.nextRow()
	}
	if p.room > 0 && p.column > 0 && p.column+len(p.spaces)+displaywidth.Bytes(p.word) > p.room {
		p.nextRow()
		p.spaces = nil
	}
	if p.column == 0 {
		p.out.WriteByte(' ') // The space after the gutter comes only now, so that a blank row ends with none.
	}
	for _, r := range string(p.spaces) + string(p.word) {
		p.place(r)
	}
	p.spaces, p.word = p.spaces[:0], p.word[:0]
}

func (p *page) place(r rune) {
	if r == '\t' && p.room > 0 { // The terminal's own tab stops take no account of the margin.
		for range tabWidth - p.column%tabWidth {
			p.place(' ')
		}
		return
	}
	// Terminals disagree about marks that combine. Counting one column for each only wraps early.
	width := max(displaywidth.Rune(r), 1)
	if p.room > 0 && p.column+width > p.room {
		p.nextRow()
		p.out.WriteByte(' ')
	}
	p.run = append(p.run, string(r)...)
	p.column += width
}

func (p *page) firstRow() {
	if p.used && (p.gap || p.apart) {
		p.out.WriteByte('\n')
	}
	p.used, p.started = true, true
	p.gap, p.newlines = false, 0 // Nothing is owed any more.
	if p.caption == "" {
		p.writeMargin(p.label, p.gutter)
		return
	}
	p.writeMargin(p.label, p.caption)
	p.nextRow()
}

func (p *page) nextRow() {
	p.paintRun()
	p.out.WriteByte('\n')
	p.writeMargin("", p.gutter)
	p.column = 0
}

func (p *page) writeMargin(label, gutter string) {
	p.out.WriteString(p.paint(p.margin, fmt.Sprintf("%*s %s", labelWidth, label, gutter)))
}
