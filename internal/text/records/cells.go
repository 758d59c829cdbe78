package records

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
)

// maxCells is the most that one row may have.
const maxCells = 1 << 16

const mendQuotes = `put quotes around the whole cell, and write each quote within it twice`

// row is one row of a table, as cells.
type row struct {
	line  int
	cells []cell
	err   error
}

type cell struct {
	text   string
	quoted bool
}

func (c cell) filled() bool { return strings.TrimSpace(c.text) != "" }

func (c cell) hasLetter() bool { return strings.ContainsFunc(c.text, unicode.IsLetter) }

func (r row) empty() bool { return r.err == nil && !slices.ContainsFunc(r.cells, cell.filled) }

// isEmptyValue reports whether the row is "", which is how one column's empty cell differs from a blank line.
func (r row) isEmptyValue() bool { return len(r.cells) == 1 && r.cells[0].quoted }

// filled counts the cells that are.
func (r row) filled() (count int) {
	for _, c := range r.cells {
		if c.filled() {
			count++
		}
	}
	return count
}

// width counts the cells up to the last that is filled.
func (r row) width() int {
	width := len(r.cells)
	for width > 0 && !r.cells[width-1].filled() {
		width--
	}
	return width
}

// row reads the next row. The separator is one byte, or none in a table of one column.
func (s *scanner) row(separator string) (row, error) {
	if s.peek() == eof {
		return row{}, io.EOF
	}
	s.begin()
	r, ends := row{line: s.line}, separator+"\n"
	for {
		start, line := len(s.text), s.line
		quoted, sound := s.takeCell(ends)
		switch {
		case !sound && s.line > line:
			return row{}, fmt.Errorf("line %d: a quote is not closed, so the rows after it cannot be told apart: %s", line, mendQuotes)
		case !sound:
			r.err = errors.New("a quote is out of place: " + mendQuotes)
		case s.over:
			r.err = s.tooLarge()
		case len(r.cells) == maxCells:
			r.err = fmt.Errorf("the row is over the limit of %d cells: check that the file is a table", maxCells)
		case r.err == nil:
			r.add(s.text[start:], quoted)
		}
		if end := s.take(); end == '\n' || end == eof {
			return r, nil
		}
	}
}

// takeCell stops before the byte that ends a cell. A cell is not sound if its quotes do not pair up.
func (s *scanner) takeCell(ends string) (quoted, sound bool) {
	line := s.line
	if s.takeWhile(" "); !s.at(`"`) {
		s.takeUntil(ends)
		return false, true
	}
	for s.at(`"`) {
		s.take()
		if s.takeUntil(`"`); s.take() == eof {
			return true, false
		}
	}
	if s.takeWhile(" "); s.peek() == eof || s.at(ends) {
		return true, true
	}
	// Tabs and single columns are often written with no quoting, so there it is text that starts with a quote.
	s.takeUntil(ends)
	return false, s.line == line && (ends == "\t\n" || ends == "\n")
}

func (r *row) add(written []byte, quoted bool) {
	if quoted {
		written = bytes.Trim(written, " ")
		written = bytes.ReplaceAll(written[1:len(written)-1], []byte(`""`), []byte(`"`))
	}
	r.cells = append(r.cells, cell{string(written), quoted})
}
