package render

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/dormouse/dormouse/starter"
)

var draftLane = lane{label: "draft", gutter: "┆", margin: green}

// Draft shows speech as it is written. A terminal has it under all else, and erases it when it is sent or withdrawn.
// Anything else gets it as it comes. Both are told of one that is withdrawn, as a person may have read it.
func (s *Stream) Draft(news starter.Draft) {
	defer s.send()
	switch {
	case s.footer.fits():
		s.footer.update(news)
	case news.Status == starter.DraftWriting:
		if s.page.lane != draftLane || s.drafting != news.ID {
			s.page.begin(draftLane)
		}
		s.drafting = news.ID
		s.page.write(news.Text)
	}
	if news.Status == starter.DraftWithdrawn {
		s.page.show(warningLane, "a draft was withdrawn: it was not said")
	}
}

// A footer holds the open drafts, in the rows below a terminal's cursor. The cursor stays where the page ends, so
// erasing from there on takes the footer away, however the terminal has been resized since.
type footer struct {
	palette
	// size gives zeros for a writer that cannot take text back.
	size   func() (columns, rows int)
	drafts []starter.Draft
	drawn  bool
}

// These sequences are the VT100's.
const (
	eraseBelow    = "\x1b[J"
	rowDown       = "\x1bD" // It scrolls at the bottom, and keeps the column.
	rowsUp        = "\x1b[%dA"
	saveCursor    = "\x1b7"
	restoreCursor = "\x1b8"
)

func terminalSize(w io.Writer) (columns, rows int) {
	file, ok := w.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return 0, 0
	}
	columns, rows, _ = term.GetSize(int(file.Fd())) // It gives zeros for what is no terminal.
	return columns, rows
}

func (f *footer) fits() bool {
	columns, rows := f.size()
	return len(f.drafts) > 0 || columns > 0 && rows > 0
}

func (f *footer) update(news starter.Draft) {
	i := slices.IndexFunc(f.drafts, func(d starter.Draft) bool { return d.ID == news.ID })
	switch writing := news.Status == starter.DraftWriting; {
	case writing && i < 0:
		f.drafts = append(f.drafts, news)
	case writing:
		f.drafts[i].Text += news.Text
	case i >= 0:
		f.drafts = slices.Delete(f.drafts, i, i+1)
	}
}

// around returns what writes more of the page, and puts the footer back under it.
func (f *footer) around(text string) string {
	if f.drawn {
		text = eraseBelow + text
	}
	rows := f.rows()
	f.drawn = len(rows) > 0
	if !f.drawn {
		return text
	}
	room := strings.Repeat(rowDown, len(rows)) + fmt.Sprintf(rowsUp, len(rows))
	return text + room + saveCursor + "\r\n" + strings.Join(rows, "\r\n") + restoreCursor
}

// rows lays the drafts out. It keeps only their end, as what scrolls off the screen could not be erased.
func (f *footer) rows() []string {
	if len(f.drafts) == 0 {
		return nil
	}
	columns, height := f.size()
	if columns <= marginWidth+2 { // Rows would wrap, and so be miscounted.
		return nil
	}
	p := &page{palette: f.palette, columns: func() int { return columns }}
	for _, draft := range f.drafts {
		p.show(draftLane, draft.Text)
	}
	rows := strings.FieldsFunc(p.take(), func(r rune) bool { return r == '\n' })
	if most := max(2, height*2/3); len(rows) > most {
		p.show(draftLane, "…")
		rows = append([]string{strings.TrimSuffix(p.take(), "\n")}, rows[len(rows)-most+1:]...)
	}
	return rows
}
