package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
)

// samples are the results of one measure's rounds.
type samples []float64

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func (s *samples) add(d time.Duration) { *s = append(*s, milliseconds(d)) }

func (s samples) median() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

func (s samples) sum() (total float64) {
	for _, value := range s {
		total += value
	}
	return total
}

func (s samples) String() string {
	switch len(s) {
	case 0:
		return ""
	case 1:
		return figure(s[0])
	default:
		return fmt.Sprintf("%s (%s–%s)", figure(s.median()), figure(slices.Min(s)), figure(slices.Max(s)))
	}
}

func figure(value float64) string {
	if value < 10 {
		return strconv.FormatFloat(value, 'f', 1, 64)
	}
	return strconv.FormatFloat(value, 'f', 0, 64)
}

// results are a table with a row for each contender.
type results struct {
	figures map[cell]samples
	texts   map[cell]string
	// unwritten are the columns that have been filled since the last flush.
	unwritten []string
}

type cell struct {
	row    *contender
	column string
}

func (r *results) add(row *contender, column string, value float64) {
	at := r.open(row, column)
	r.figures[at] = append(r.figures[at], value)
}

func (r *results) say(row *contender, column, text string) {
	at := r.open(row, column)
	r.texts[at] = text
}

func (r *results) open(row *contender, column string) cell {
	if r.figures == nil {
		r.figures, r.texts = map[cell]samples{}, map[cell]string{}
	}
	if !slices.Contains(r.unwritten, column) {
		r.unwritten = append(r.unwritten, column)
	}
	return cell{row, column}
}

// flush writes the new columns as a Markdown table.
func (r *results) flush(w io.Writer) {
	writeHead(w, append([]string{""}, r.unwritten...))
	for _, row := range contenders {
		var texts []string
		for _, column := range r.unwritten {
			texts = append(texts, r.texts[cell{row, column}]+r.figures[cell{row, column}].String())
		}
		if strings.Join(texts, "") != "" {
			writeRow(w, append([]string{row.name}, texts...))
		}
	}
	r.unwritten = nil
}

func writeHead(w io.Writer, columns []string) {
	_, _ = fmt.Fprintln(w)
	writeRow(w, columns)
	writeRow(w, slices.Repeat([]string{"---"}, len(columns)))
}

func writeRow(w io.Writer, texts []string) {
	_, _ = fmt.Fprintln(w, "|", strings.Join(texts, " | "), "|")
}
