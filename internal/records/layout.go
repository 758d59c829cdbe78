package records

import (
	"bufio"
	"bytes"
	"regexp"
	"slices"
	"strings"
)

// sampleRows is how many rows show a table's layout.
const sampleRows = 50

// layout is how a table is written.
type layout struct {
	// separator is "" in a table of one column, whose text may then hold any of them.
	separator string
	// headerLine is where the header starts. What is above it is a title, a comment or "sep=".
	headerLine int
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
	from, bestScore := best.headerLine, []int{}
	for _, separator := range separators {
		rows := belowTitle(readSample(sample, separator, from))
		if len(rows) == 0 || len(rows[0].cells) < 2 {
			continue
		}
		width := len(rows[0].cells)
		if score := []int{countOfWidth(rows, width), width}; slices.Compare(score, bestScore) > 0 {
			best, bestScore = layout{separator, rows[0].line}, score
		}
	}
	return best
}

// readSample returns the first rows that are not empty, from a line on.
func readSample(sample []byte, separator string, from int) (rows []row) {
	s := newScanner(bufio.NewReader(bytes.NewReader(sample)))
	s.skipTo(from)
	for len(rows) < sampleRows {
		r, err := s.row(separator)
		if cut := len(sample) == sampleBytes && s.peek() == eof; err != nil || cut && len(rows) > 0 {
			break
		}
		if !r.empty() {
			rows = append(rows, r)
		}
	}
	return rows
}

// belowTitle leaves out the lines above a table. They have one cell each, but so has the header of
// a single column, whose text may hold separators. So they must be set apart or read as a phrase,
// and all the rows below must be of one width.
func belowTitle(rows []row) []row {
	header := slices.IndexFunc(rows, func(r row) bool {
		return len(r.cells) > 1 && slices.ContainsFunc(r.cells[1:], cell.filled) && !isComment(r)
	})
	if header < 1 || len(rows[0].cells) == 0 {
		return rows
	}
	table := rows[header:]
	if isComment(rows[0]) {
		return table
	}
	apart := table[0].line > rows[header-1].line+1
	phrase := strings.Contains(strings.TrimSpace(rows[0].cells[0].text), " ")
	if (apart || phrase) && len(table) > 1 && countOfWidth(table, len(table[0].cells)) == len(table) && !slices.ContainsFunc(table[0].cells, isProse) {
		return table
	}
	return rows
}

// isComment is false of a header whose first column is named "#".
func isComment(r row) bool {
	return len(r.cells) > 0 && !r.cells[0].quoted && strings.HasPrefix(r.cells[0].text, "# ") && strings.TrimSpace(r.cells[0].text) != "#"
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
