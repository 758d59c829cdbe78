package records

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dormouse/dormouse/internal/text/plainjson"
)

// table makes objects of the rows of CSV and its kin, or of a sheet.
type table struct {
	// read returns the next row, from the header on.
	read func() (row, error)
	// A table has either a layout or a sheet's name.
	layout
	sheet   string
	header  []cell
	columns []column
	sums    sums
}

type column struct {
	// key is the name, as JSON.
	key []byte
	// unnamed columns are left out where they are empty, as a spreadsheet leaves them at the right.
	unnamed bool
	// padded means that the name has spaces around it, which then pad the column's values too.
	padded bool
}

func newTable(s *scanner, l layout) *table {
	s.skipTo(l.headerLine)
	return &table{read: func() (row, error) { return s.row(l.separator) }, layout: l}
}

func (t *table) next() (Record, error) {
	for {
		r, err := t.read()
		record := Record{Line: r.line, Sheet: t.sheet}
		switch {
		case err != nil:
			return Record{}, err
		case r.empty() && (len(t.header) != 1 || !r.isEmptyValue()):
		case t.header == nil && r.err != nil:
			return Record{}, fmt.Errorf("%s, the header: %w", record.Place(), r.err)
		case t.header == nil:
			t.header, t.columns = r.cells, nameColumns(r.cells)
		case r.err != nil:
			record.Err = r.err
			return record, nil //nolint:nilerr // It is the row's error, not the file's.
		case t.fenced && len(r.cells) == 1 && r.cells[0].text == fence:
		case len(t.header) > 1 && slices.Equal(r.cells, t.header): // as where two files were joined
		case t.sums.areIn(r):
		case t.sums.rows == 0 && r.filled() < len(t.header) && isUnits(r, t.peek()):
			t.sums.add(r)
			record.Err = errUnits
			return record, nil
		default:
			t.sums.add(r)
			record.JSON, record.Err = t.object(r.cells)
			return record, nil
		}
	}
}

// peek returns the next row, and leaves it, or its error, to be read.
func (t *table) peek() row {
	read := t.read
	r, err := read()
	t.read = func() (row, error) {
		t.read = read
		return r, err
	}
	return r
}

func nameColumns(header []cell) []column {
	written := map[string]bool{}
	for _, c := range header {
		written[strings.TrimSpace(c.text)] = true
	}
	columns, uses := make([]column, len(header)), map[string]int{}
	for i, c := range header {
		name := strings.TrimSpace(c.text)
		columns[i] = column{unnamed: name == "", padded: name != c.text}
		if name == "" {
			name = fmt.Sprint("column_", i+1)
		}
		// A name that is made up gives way to any that is written.
		base := name
		for uses[name] > 0 || written[name] && name != strings.TrimSpace(c.text) {
			uses[base] = max(uses[base], 1) + 1
			name = fmt.Sprint(base, "_", uses[base])
		}
		uses[name]++
		columns[i].key = plainjson.AppendString(nil, name)
	}
	return columns
}

func (t *table) object(cells []cell) (json.RawMessage, error) {
	if t.sheet != "" { // A sheet's rows end at their last value, and no cell is in doubt.
		if len(t.columns) < len(cells) {
			t.columns = nameColumns(slices.Concat(t.header, make([]cell, len(cells)-len(t.header))))
		}
		cells = append(cells, make([]cell, len(t.columns)-len(cells))...)
	}
	shared := min(len(cells), len(t.columns))
	if slices.ContainsFunc(cells[shared:], cell.filled) {
		return nil, fmt.Errorf("got %d cells, and the header has %d: put quotes around text that holds %q", len(cells), len(t.columns), t.separator)
	}
	if slices.ContainsFunc(t.columns[shared:], func(c column) bool { return !c.unnamed }) {
		return nil, fmt.Errorf("got %d cells, and the header has %d: add those that are missing, and put quotes around text of several lines", len(cells), len(t.columns))
	}
	object := []byte{'{'}
	for i, column := range t.columns[:shared] {
		value := cells[i].text
		if column.unnamed && !cells[i].filled() {
			continue
		}
		if column.padded && !cells[i].quoted {
			value = strings.TrimSpace(value)
		}
		if len(object) > 1 {
			object = append(object, ',')
		}
		object = plainjson.AppendString(append(append(object, column.key...), ':'), value)
	}
	return append(object, '}'), nil
}

// maxCells is the most that one row may have.
const maxCells = 1 << 16

const quotingAdvice = `put quotes around the whole cell, and write each quote within it twice`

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

// filled counts the cells that are not blank.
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
		quoted, wellFormed := s.takeCell(ends)
		switch {
		case !wellFormed && s.line > line:
			return row{}, fmt.Errorf("line %d: a quote is not closed, so the rows after it cannot be told apart: %s", line, quotingAdvice)
		case !wellFormed:
			r.err = errors.New("a quote is out of place: " + quotingAdvice)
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

// takeCell stops before the byte that ends a cell. A cell is not well formed if its quotes do not pair up.
func (s *scanner) takeCell(ends string) (quoted, wellFormed bool) {
	line := s.line
	s.takeWhile(" ")
	if !s.at(`"`) {
		s.takeUntil(ends)
		return false, true
	}
	for s.at(`"`) {
		s.take()
		s.takeUntil(`"`)
		if s.take() == eof {
			return true, false
		}
	}
	s.takeWhile(" ")
	if s.peek() == eof || s.at(ends) {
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

// A spreadsheet may put two rows around its figures that are not data: units above, and totals below.

var errUnits = errors.New("it has only units above columns of numbers: remove it, or if it is data, fill its empty cells")

var totalLabels = []string{"total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal", "suma"}

// number reads a figure such as 1234.5, 1234,5 or $1,234.50.
func (c cell) number() (float64, bool) {
	const longest = 40
	if len(c.text) > longest || c.hasLetter() {
		return 0, false
	}
	text, comma := strings.TrimFunc(c.text, func(r rune) bool { return r == ' ' || r == '%' || unicode.Is(unicode.Sc, r) }), "."
	if strings.Contains(text, ".") {
		comma = ""
	}
	number, err := strconv.ParseFloat(strings.ReplaceAll(text, ",", comma), 64)
	return number, err == nil
}

// isUnits reports whether a table's first row says only what the numbers of the next are counted in.
func isUnits(first, next row) bool {
	const longest = 12
	for i, c := range first.cells[:first.width()] {
		if !c.filled() {
			continue
		}
		if i >= len(next.cells) || utf8.RuneCountInString(c.text) > longest || strings.ContainsAny(c.text, "0123456789") {
			return false
		}
		if _, ok := next.cells[i].number(); !ok {
			return false
		}
	}
	return 0 < first.filled() && first.filled() < next.filled()
}

// sums adds up each column of the rows so far.
type sums struct {
	rows    int
	columns []float64
}

func (s *sums) add(r row) {
	s.rows++
	s.columns = append(s.columns, make([]float64, max(0, len(r.cells)-len(s.columns)))...)
	for i, c := range r.cells {
		if number, ok := c.number(); ok {
			s.columns[i] += number
		}
	}
}

// areIn reports whether a row is a label such as "Total" and some of the sums, and so holds nothing of its own.
func (s *sums) areIn(r row) bool {
	if s.rows < 2 || r.filled() < 2 || r.width() > len(s.columns) {
		return false
	}
	label := slices.IndexFunc(r.cells, cell.filled)
	if text := strings.Trim(r.cells[label].text, " :"); !slices.ContainsFunc(totalLabels, func(l string) bool { return strings.EqualFold(l, text) }) {
		return false
	}
	for i := label + 1; i < r.width(); i++ {
		number, ok := r.cells[i].number()
		if r.cells[i].filled() && (!ok || math.Abs(number-s.columns[i]) > 1e-9*max(1, math.Abs(number))) {
			return false
		}
	}
	return true
}
