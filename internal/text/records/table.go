package records

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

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
