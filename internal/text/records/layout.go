package records

import (
	"bufio"
	"bytes"
	"regexp"
	"slices"
	"strings"
)

const (
	// sampleRows is how many rows show a table's layout.
	sampleRows = 50
	fence      = "```"
)

// layout is how a table is written.
type layout struct {
	// separator is "" in a table of one column, whose text may then hold any of them.
	separator string
	// headerLine is where the header starts. What is above it is a title, a comment or "sep=".
	headerLine int
	// fenced means that the table was copied with the Markdown fence around it.
	fenced bool
}

// separatorLine is how a file tells Excel its separator.
var separatorLine = regexp.MustCompile(`(?i)^"?sep=([\t -~])"?[,;\t]*\n`)

// guessLayout picks the separator under which the most rows are as wide as the header.
func guessLayout(sample []byte) layout {
	best, separators := layout{headerLine: 1}, []string{"\t", ";", ",", "|"}
	if match := separatorLine.FindSubmatch(sample); match != nil {
		best = layout{separator: string(match[1]), headerLine: 2}
		separators = []string{best.separator}
	}
	best.fenced = bytes.HasPrefix(sample, []byte(fence))
	if best.fenced {
		best.headerLine = 2
	}
	from, bestScore := best.headerLine, []int{}
	if rows := belowHeading(readSample(sample, "", from)); len(rows) > 0 {
		best.headerLine = rows[0].line
	}
	for _, separator := range separators {
		rows := belowGroups(belowTitle(readSample(sample, separator, from)))
		if len(rows) == 0 || len(rows[0].cells) < 2 {
			continue
		}
		width := len(rows[0].cells)
		if score := []int{countOfWidth(rows, width), width}; slices.Compare(score, bestScore) > 0 {
			best.separator, best.headerLine = separator, rows[0].line
			bestScore = score
		}
	}
	return best
}

// readSample returns the first rows that are not empty, from a line on and below any comments.
func readSample(sample []byte, separator string, from int) (rows []row) {
	s := newScanner(bufio.NewReader(bytes.NewReader(sample)))
	s.skipTo(from)
	for len(rows) < sampleRows {
		r, err := s.row(separator)
		if cut := len(sample) == sampleBytes && s.peek() == eof; err != nil || cut && len(rows) > 0 {
			break
		}
		isValue := separator == "" && len(rows) > 0 && r.isEmptyValue()
		if isValue || !r.empty() && (len(rows) > 0 || !isComment(r)) {
			rows = append(rows, r)
		}
	}
	return rows
}

// belowHeading leaves out the title of a single column, which has a gap under it.
func belowHeading(rows []row) []row {
	for i := 1; i+1 < len(rows) && isPhrase(rows[i-1]); i++ {
		if rows[i].line > rows[i-1].line+1 && !isPhrase(rows[i]) && rows[i+1].line == rows[i].line+1 {
			return rows[i:]
		}
	}
	return rows
}

// belowTitle leaves out the lines above a table. They have one cell each, but so has the header of
// a single column, whose text may hold separators. So they must be set apart, span the table or
// read as a phrase, and all the rows below must be of one width.
func belowTitle(rows []row) []row {
	if table := belowDetails(rows); table != nil {
		return table
	}
	header := slices.IndexFunc(rows, func(r row) bool {
		return len(r.cells) > 1 && slices.ContainsFunc(r.cells[1:], cell.filled) && !isComment(r)
	})
	if header < 1 || len(rows[0].cells) == 0 {
		return rows
	}
	table := rows[header:]
	apart := table[0].line > rows[header-1].line+1
	spans := header == 1 && len(rows[0].cells) == len(table[0].cells) // as a merged cell does
	even := len(table) > 1 && countOfWidth(table, len(table[0].cells)) == len(table)
	if (apart || spans || isPhrase(rows[0])) && even && !slices.ContainsFunc(table[0].cells, isProse) {
		return table
	}
	return rows
}

// belowDetails returns the table under lines such as "Exported,2024-05-31", or nil. Those are narrower
// than its header, and set apart.
func belowDetails(rows []row) []row {
	widest := 0
	for i, r := range rows {
		table, apart := rows[i:], i > 0 && r.line > rows[i-1].line+1
		named := !slices.ContainsFunc(r.cells[:r.width()], func(c cell) bool { return !c.filled() || isProse(c) })
		if apart && named && 1 < widest && widest < r.width() && len(table) > 1 && countOfWidth(table, len(r.cells)) == len(table) {
			return table
		}
		widest = max(widest, r.width())
	}
	return nil
}

// belowGroups leaves out a row of names that span several columns, as merged cells do, above a row that
// names every column. A header with a name missing looks the same, so either each name must span, or the
// row below must have a name above figures.
func belowGroups(rows []row) []row {
	if len(rows) < 3 || rows[1].width() < rows[0].width() {
		return rows
	}
	groups, names := rows[0].cells[:rows[0].width()], rows[1].cells[:rows[1].width()]
	spans := len(groups) > 0 && slices.ContainsFunc(groups[1:], func(c cell) bool { return !c.filled() })
	if !spans || slices.ContainsFunc(names, func(c cell) bool { return isProse(c) || !c.hasLetter() }) {
		return rows
	}
	for column := range names {
		if hasOnlyFigures(rows[2:], column) {
			return rows[1:]
		}
	}
	if 2*rows[0].filled() <= len(names) {
		return rows[1:]
	}
	return rows
}

// hasOnlyFigures reports whether a column has values, all of them the like of numbers or dates.
func hasOnlyFigures(rows []row, column int) (found bool) {
	for _, r := range rows {
		if column < len(r.cells) && r.cells[column].filled() {
			if r.cells[column].hasLetter() {
				return false
			}
			found = true
		}
	}
	return found
}

// isComment is false of a header whose first column is named "#".
func isComment(r row) bool {
	return len(r.cells) > 0 && !r.cells[0].quoted && strings.HasPrefix(r.cells[0].text, "# ") && strings.TrimSpace(r.cells[0].text) != "#"
}

func isPhrase(r row) bool {
	return len(r.cells) > 0 && strings.Contains(strings.TrimSpace(r.cells[0].text), " ")
}

// isProse reports whether a cell is more like part of a sentence than a column's name.
func isProse(c cell) bool { return strings.HasPrefix(c.text, " ") || len(c.text) > 60 }

func countOfWidth(rows []row, width int) (count int) {
	for _, r := range rows {
		if r.err == nil && len(r.cells) == width {
			count++
		}
	}
	return count
}

func (s *scanner) skipTo(line int) {
	for s.line < line && s.take() != eof {
		continue
	}
}
