package render

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/clipperhouse/displaywidth"
)

// cell is a table's entry. Its text is one clean line.
type cell struct {
	text  string
	style style
}

func heading(titles ...string) (row []cell) {
	for _, title := range titles {
		row = append(row, cell{title, dim})
	}
	return row
}

// writeTable aligns by display width, which text/tabwriter does not know.
func writeTable(w io.Writer, rows [][]cell) {
	widths := map[int]int{}
	for _, row := range rows {
		for i, c := range row {
			widths[i] = max(widths[i], displaywidth.String(c.text))
		}
	}
	p := paletteFor(w)
	for _, row := range rows {
		var line strings.Builder
		for i, c := range row {
			line.WriteString(p.paint(c.style, c.text))
			line.WriteString(strings.Repeat(" ", widths[i]-displaywidth.String(c.text)+2))
		}
		fmt.Fprintln(w, strings.TrimRight(line.String(), " "))
	}
}

// dropIfBlank takes a column out of a table if it holds nothing but dashes.
func dropIfBlank(rows [][]cell, title string) {
	column := slices.Index(rows[0], cell{title, dim})
	if slices.ContainsFunc(rows[1:], func(row []cell) bool { return row[column].text != "-" }) {
		return
	}
	for i, row := range rows {
		rows[i] = slices.Delete(row, column, column+1)
	}
}
