package render

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/clipperhouse/displaywidth"
)

// An entry is one field of a table. Its text is one clean line.
type entry struct {
	text  string
	style style
}

func heading(titles ...string) (row []entry) {
	for _, title := range titles {
		row = append(row, entry{title, dim})
	}
	return row
}

// writeTable aligns by display width, which text/tabwriter does not know.
func writeTable(w io.Writer, rows [][]entry) {
	widths := map[int]int{}
	for _, row := range rows {
		for i, e := range row {
			widths[i] = max(widths[i], displaywidth.String(e.text))
		}
	}
	p := paletteFor(w)
	for _, row := range rows {
		var line strings.Builder
		for i, e := range row {
			line.WriteString(p.paint(e.style, e.text))
			line.WriteString(strings.Repeat(" ", widths[i]-displaywidth.String(e.text)+2))
		}
		fmt.Fprintln(w, strings.TrimRight(line.String(), " "))
	}
}

// dropIfBlank takes a column out of a table if it holds nothing but dashes.
func dropIfBlank(rows [][]entry, title string) {
	column := slices.Index(rows[0], entry{title, dim})
	if slices.ContainsFunc(rows[1:], func(row []entry) bool { return row[column].text != "-" }) {
		return
	}
	for i, row := range rows {
		rows[i] = slices.Delete(row, column, column+1)
	}
}
