package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/bench/internal/harness"
)

// results are a table with a row for each contender.
type results struct {
	figures map[cell]harness.Samples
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
		r.figures, r.texts = map[cell]harness.Samples{}, map[cell]string{}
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
	clear(r.texts) // Every measure has a column of notes.
}

func writeHead(w io.Writer, columns []string) {
	_, _ = fmt.Fprintln(w)
	writeRow(w, columns)
	writeRow(w, slices.Repeat([]string{"---"}, len(columns)))
}

func writeRow(w io.Writer, texts []string) {
	_, _ = fmt.Fprintln(w, "|", strings.Join(texts, " | "), "|")
}
