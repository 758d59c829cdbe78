package records

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/xuri/excelize/v2"
)

// book is a workbook that a test fills.
type book struct {
	*excelize.File
	t *testing.T
}

func newBook(t *testing.T) book { return book{excelize.NewFile(), t} }

// put writes rows into a sheet, from a cell such as B3 down.
func (b book) put(sheet, from string, rows ...[]any) book {
	_, err := b.NewSheet(sheet)
	require.NoError(b.t, err)
	column, line, err := excelize.CellNameToCoordinates(from)
	require.NoError(b.t, err)
	for i, values := range rows {
		place, _ := excelize.CoordinatesToCellName(column, line+i)
		require.NoError(b.t, b.SetSheetRow(sheet, place, &values))
	}
	return b
}

// read returns each record as its JSON or its error, or else the file's error.
func (b book) read(options Options) (all []string) {
	path := filepath.Join(b.t.TempDir(), "rows.xlsx")
	require.NoError(b.t, b.SaveAs(path))
	file, err := Open(path, options)
	if err != nil {
		return []string{err.Error()[len(path)+2:]}
	}
	defer file.Close()
	for record, err := range file.All() {
		require.NoError(b.t, err)
		if record.Err != nil {
			all = append(all, record.Err.Error())
		} else {
			all = append(all, string(record.JSON))
		}
	}
	return all
}

func TestACellReadsTheSameInEveryCountry(t *testing.T) {
	day, tenth := time.Date(2024, 3, 4, 0, 0, 0, 0, time.UTC), 0.1
	for _, c := range []struct {
		value  any
		format any
		want   string
	}{
		{day, 14, "2024-03-04"},
		{day, `[$-407]d\.\ mmmm\ yy;@`, "2024-03-04"},
		{day.Add(14*time.Hour + 30*time.Minute), 22, "2024-03-04 14:30:00"},
		{0.75, "h:mm AM/PM", "18:00:00"},
		{1.5, "[h]:mm", "36:00:00"},
		{1.5, 46, "36:00:00"},
		{7, 0, "7"},
		{tenth + 0.2, 0, "0.3"},
		{1234.567, `#,##0 "days"`, "1234.567"},
		{-1234.5, `[$$-409]#,##0.00;[Red]\(#,##0.00\)`, "-1234.5"},
		{0.256, 9, "25.6%"},
		{-0.001, 10, "-0.1%"},
		{0.25, "0.00%", "25%"},
		{123, "00000", "00123"},
		{1234567890123456, 1, "1234567890123456"},
		{1.0 / 3e6, 11, "0.000000333333333333333"},
		{"00123", 49, "00123"},
		{"1E5", 0, "1E5"},
		{"45000", 14, "45000"},
		{true, 0, "TRUE"},
		{"two\nlines", 0, `two\nlines`},
	} {
		for _, from1904 := range []bool{false, true} {
			b := newBook(t)
			require.NoError(t, b.SetWorkbookProps(&excelize.WorkbookPropsOptions{Date1904: &from1904}))
			b.put("Sheet1", "A1", []any{"x"}, []any{c.value})
			var style excelize.Style
			if code, ok := c.format.(string); ok {
				style.CustomNumFmt = &code
			} else {
				style.NumFmt, _ = c.format.(int)
			}
			id, err := b.NewStyle(&style)
			require.NoError(t, err)
			require.NoError(t, b.SetCellStyle("Sheet1", "A2", "A2", id))
			assert.Equal(t, []string{`{"x":"` + c.want + `"}`}, b.read(Options{}), "%v as %v", c.value, c.format)
		}
	}
}

func TestAFormulaWithNoSavedValueIsWorkedOut(t *testing.T) {
	b := newBook(t).put("Sheet1", "A1", []any{"sum", "n"}, []any{nil, 2}, []any{nil, 0})
	require.NoError(t, b.SetCellFormula("Sheet1", "A2", "B2*21"))
	require.NoError(t, b.SetCellFormula("Sheet1", "A3", "NOSUCH(B3)"))
	got := b.read(Options{})
	require.Len(t, got, 2)
	assert.JSONEq(t, `{"sum":"42","n":"2"}`, got[0])
	assert.Contains(t, got[1], `row 3 of sheet "Sheet1": the formula in A3 has no saved value`)
}

func TestTheTableIsFoundOnItsSheet(t *testing.T) {
	table := [][]any{{"a", "b", "c"}, {1, nil, 3}, {}, {4}}
	for name, b := range map[string]book{
		"alone":          newBook(t).put("Sheet1", "A1", table...),
		"moved":          newBook(t).put("Sheet1", "C4", table...),
		"title":          newBook(t).put("Sheet1", "A1", []any{"Report"}).put("Sheet1", "A2", table...),
		"moved title":    newBook(t).put("Sheet1", "B2", []any{"Sales report"}, []any{"For May"}).put("Sheet1", "B5", table...),
		"centred title":  newBook(t).put("Sheet1", "B1", []any{"Report"}).put("Sheet1", "A3", table...),
		"details":        newBook(t).put("Sheet1", "A1", []any{"Exported", "today"}).put("Sheet1", "A3", table...),
		"after an empty": newBook(t).put("Data", "A1", table...),
		"after notes":    newBook(t).put("Sheet1", "A1", []any{"Read me"}, []any{"From the shop"}).put("Data", "A1", table...),
	} {
		assert.Equal(t, []string{`{"a":"1","b":"","c":"3"}`, `{"a":"4","b":"","c":""}`}, b.read(Options{}), name)
	}
	noted := newBook(t).put("Sheet1", "A1", []any{"a", "b"}, []any{1, 2, nil, "check"})
	assert.Equal(t, []string{`{"a":"1","b":"2","column_4":"check"}`}, noted.read(Options{}))
}

func TestNoSheetIsLeftOutInSilence(t *testing.T) {
	b := newBook(t).put("May", "A1", []any{"a"}, []any{1}).put("June", "A1", []any{"a", "b"}, []any{2, 3}).put("Old", "A1", []any{"a"}, []any{4})
	require.NoError(t, b.SetSheetVisible("Old", false))
	assert.Equal(t, []string{`the sheets "May", "June" each have rows: pick one with --sheet`}, b.read(Options{}))
	assert.Equal(t, []string{`{"a":"1"}`, `{"a":"2","b":"3"}`}, b.read(Options{EverySheet: true}))
	assert.Equal(t, []string{`{"a":"4"}`}, b.read(Options{Sheet: "old"}))
	assert.Equal(t, []string{`it has no sheet "July": give --sheet one of "Sheet1", "May", "June", "Old"`}, b.read(Options{Sheet: "July"}))
}

func TestAnArchiveThatIsNoWorkbookIsRefused(t *testing.T) {
	for size, want := range map[uint64]string{0: "no whole .xlsx workbook", maxWorkbookBytes + 1: "over the limit of 536870912 bytes"} {
		var data bytes.Buffer
		archive := zip.NewWriter(&data)
		_, err := archive.CreateRaw(&zip.FileHeader{Name: "word/document.xml", UncompressedSize64: size})
		require.NoError(t, err)
		require.NoError(t, archive.Close())
		path := filepath.Join(t.TempDir(), "a.xlsx")
		require.NoError(t, os.WriteFile(path, data.Bytes(), 0o600))
		_, err = Open(path, Options{})
		assert.ErrorContains(t, err, want)
	}
}
