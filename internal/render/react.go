package render

import (
	"fmt"
	"io"

	"github.com/dustin/go-humanize"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/react/eval"
)

const stepWidth = 200

// Step writes an action and the start of its observation.
func Step(w io.Writer, step api.ReActStep) {
	p := paletteFor(w)
	fmt.Fprintf(w, "%s %s\n    %s\n", p.paint(dim, fmt.Sprintf("%3d", step.Step)), p.paint(cyan, Line(step.ActionLine, stepWidth)),
		p.paint(dim, "Observation: "+Line(step.Observation, stepWidth)))
}

// Comparison writes a table of an adapter beside its base. A change has a colour only if its test
// tells it from chance.
func Comparison(w io.Writer, c eval.Comparison) {
	const significant = 0.05
	share := func(s eval.Summary, metric int) cell {
		interval := s.Intervals.List()[metric]
		return cell{fmt.Sprintf("%5.1f%% [%.1f, %.1f]", 100*s.List()[metric], 100*interval[0], 100*interval[1]), plain}
	}
	rows := [][]cell{heading("METRIC", "BASE", "ADAPTER", "CHANGE", "GAINED", "LOST", "P")}
	for metric, d := range c.Difference.List() {
		change := cell{fmt.Sprintf("%+6.1f [%+.1f, %+.1f]", 100*d.Change, 100*d.Interval[0], 100*d.Interval[1]), plain}
		switch {
		case d.P < significant && d.Change > 0:
			change.style = green
		case d.P < significant:
			change.style = red
		}
		p := fmt.Sprintf("%.3f", d.P)
		if d.P < 0.001 {
			p = "<0.001"
		}
		rows = append(rows, []cell{
			{eval.Names[metric], bold}, share(c.Base, metric), share(c.Adapter, metric), change,
			{humanize.Comma(int64(d.Gained)), plain}, {humanize.Comma(int64(d.Lost)), plain}, {p, plain},
		})
	}
	writeTable(w, rows)
	fmt.Fprintln(w)
	Note(w, "%s · 95%% confidence intervals in brackets · P is McNemar's exact test", Count(c.Records, "record"))
}
