package records

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"
)

const (
	zipSignature = "PK\x03\x04"
	// maxWorkbookBytes is the most that a workbook may have, packed or unpacked. It is held in memory.
	maxWorkbookBytes = 512 << 20
)

// workbook reads the sheets of an .xlsx file, one after another.
type workbook struct {
	file *excelize.File
	// uncalculated means that a program wrote formulas, and left their values for Excel to work out.
	uncalculated bool
	// tables are those that have yet to be read.
	tables []*table
}

func openWorkbook(r io.Reader, options Options) (*workbook, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxWorkbookBytes+1))
	if err != nil {
		return nil, err
	}
	// With the two limits equal, nothing goes to a temporary file.
	file, err := excelize.OpenReader(bytes.NewReader(data), excelize.Options{UnzipSizeLimit: maxWorkbookBytes, UnzipXMLSizeLimit: maxWorkbookBytes})
	switch {
	case len(data) > maxWorkbookBytes || err != nil && strings.Contains(err.Error(), "size exceeds"): // The error has no type.
		return nil, fmt.Errorf("unpacked, it is over the limit of %d bytes: save the sheet as CSV", maxWorkbookBytes)
	case err != nil || len(file.GetSheetList()) == 0:
		return nil, errors.New("it is a ZIP archive, but no whole .xlsx workbook: save it as .xlsx or CSV, or unpack it")
	}
	w := &workbook{file: file, uncalculated: isUncalculated(file)}
	if err := plainFormats(file); err != nil {
		return nil, fmt.Errorf("its styles cannot be read (%w): save it again from a spreadsheet, or as CSV", err)
	}
	return w, w.pickSheets(options)
}

func (w *workbook) next() (Record, error) {
	for ; len(w.tables) > 0; w.tables = w.tables[1:] {
		record, err := w.tables[0].next()
		if !errors.Is(err, io.EOF) {
			return record, err
		}
	}
	return Record{}, io.EOF
}

// pickSheets never leaves out a table in silence, only what is hidden, empty or notes.
func (w *workbook) pickSheets(options Options) error {
	var sheets []*sheet
	for _, name := range w.file.GetSheetList() {
		visible, _ := w.file.GetSheetVisible(name) // It fails only for a name that no sheet could have.
		if options.Sheet == "" && !visible || options.Sheet != "" && !strings.EqualFold(options.Sheet, name) {
			continue
		}
		s, err := w.openSheet(name)
		if err != nil {
			return fmt.Errorf("sheet %q: %w", name, err)
		}
		if len(s.ahead) > 1 || options.Sheet != "" {
			sheets = append(sheets, s)
		}
	}
	if options.Sheet != "" && len(sheets) == 0 {
		return fmt.Errorf("it has no sheet %.40q: give --sheet one of %s", options.Sheet, quoteAll(w.file.GetSheetList()))
	}
	if !options.EverySheet {
		sheets = withoutNotes(sheets)
	}
	var names []string
	for _, s := range sheets {
		names = append(names, s.name)
		w.tables = append(w.tables, &table{read: s.row, sheet: s.name})
	}
	if len(names) > 1 && !options.EverySheet {
		return fmt.Errorf("the sheets %s each have rows: pick one with --sheet", quoteAll(names))
	}
	return nil
}

// withoutNotes leaves out the sheets of one column beside a wider table that has no such column.
func withoutNotes(sheets []*sheet) []*sheet {
	var columns []string
	for _, s := range sheets {
		if header := s.ahead; len(header) > 0 && header[0].width() > 1 {
			for _, c := range header[0].cells {
				columns = append(columns, strings.ToLower(c.text))
			}
		}
	}
	return slices.DeleteFunc(sheets, func(s *sheet) bool {
		return columns != nil && s.ahead[0].width() == 1 && !slices.Contains(columns, strings.ToLower(s.ahead[0].cells[0].text))
	})
}

func quoteAll(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = strconv.Quote(name)
	}
	return strings.Join(quoted, ", ")
}

// sheet streams the rows of a sheet.
type sheet struct {
	*workbook
	name string
	// shown and stored go through the rows side by side, with number formats and without.
	shown, stored *excelize.Rows
	line          int
	// ahead are the rows that were read to find the header, from the header on.
	ahead []row
}

func (w *workbook) openSheet(name string) (_ *sheet, err error) {
	s := &sheet{workbook: w, name: name}
	s.shown, err = w.file.Rows(name)
	if err != nil {
		return nil, err
	}
	s.stored, err = w.file.Rows(name)
	if err != nil {
		return nil, err
	}
	for len(s.ahead) < sampleRows {
		r, err := s.readRow()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if !r.empty() && (len(s.ahead) > 0 || !isComment(r)) {
			s.ahead = append(s.ahead, r)
		}
	}
	s.ahead = s.ahead[findHeader(s.ahead):]
	return s, nil
}

// findHeader looks at the first rows of a sheet as if they were CSV, with no empty columns at the left.
func findHeader(rows []row) int {
	left, right := maxCells, 0
	for _, r := range rows {
		if first := slices.IndexFunc(r.cells, cell.filled); first >= 0 {
			left, right = min(left, first), max(right, r.width())
		}
	}
	if right == 0 {
		return 0
	}
	even := slices.Clone(rows)
	for i, r := range rows {
		even[i].cells = slices.Concat(r.cells, make([]cell, right))[left:right]
	}
	if right-left == 1 {
		return len(rows) - len(belowHeading(even))
	}
	return len(rows) - len(belowGroups(belowTitle(even)))
}

// row returns the next row, from the header on.
func (s *sheet) row() (row, error) {
	if len(s.ahead) == 0 {
		return s.readRow()
	}
	r := s.ahead[0]
	s.ahead = s.ahead[1:]
	return r, nil
}

func (s *sheet) readRow() (row, error) {
	if !s.shown.Next() || !s.stored.Next() {
		if err := s.shown.Error(); err != nil {
			return row{}, err
		}
		return row{}, io.EOF
	}
	s.line++
	shown, err := s.shown.Columns()
	if err != nil {
		return row{}, err
	}
	stored, err := s.stored.Columns(excelize.Options{RawCellValue: true})
	if err != nil {
		return row{}, err
	}
	r := row{line: s.line, cells: make([]cell, len(shown))}
	for i, text := range shown[:min(len(shown), len(stored))] {
		text = plainValue(text, stored[i])
		if s.uncalculated && (stored[i] == "" || stored[i] == "0") { // Some programs store 0 for every formula.
			text, err = s.calculate(i+1, text)
			if err != nil {
				r.err = err
			}
		}
		r.cells[i].text = strings.ReplaceAll(text, "\r\n", "\n")
	}
	return r, nil
}

// calculate returns the value of the formula in a column of this row, or text if it has none.
func (s *sheet) calculate(column int, text string) (string, error) {
	place, _ := excelize.CoordinatesToCellName(column, s.line) // Both came from a cell.
	formula, err := s.file.GetCellFormula(s.name, place)
	if err != nil || formula == "" {
		return text, err
	}
	shown, err := s.file.CalcCellValue(s.name, place)
	if err != nil {
		return "", fmt.Errorf("the formula in %s has no saved value, and cannot be worked out (%.80w): open the file in a spreadsheet, and save it", place, err)
	}
	stored, err := s.file.CalcCellValue(s.name, place, excelize.Options{RawCellValue: true})
	return plainValue(shown, stored), err
}

func isUncalculated(file *excelize.File) (found bool) {
	sign := []byte("</f></c>")
	if calc, err := file.GetCalcProps(); err == nil && calc.FullCalcOnLoad != nil && *calc.FullCalcOnLoad {
		sign = []byte("</f>")
	}
	for _, part := range file.Pkg.Range {
		xml, _ := part.([]byte)
		found = found || bytes.Contains(xml, sign)
	}
	return found
}
