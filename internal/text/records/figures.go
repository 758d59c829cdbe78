package records

// This file knows the two rows that a spreadsheet puts around its figures: units and totals.

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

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
