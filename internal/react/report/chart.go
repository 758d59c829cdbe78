package report

import (
	"fmt"
	"math"
	"strings"
)

// A chart's heights are in pixels, and its widths in per cent. So it fills any screen, and its text
// keeps its size.
const (
	rowHeight  = 66
	axisHeight = 22
)

// chart has a row of error bars for each metric.
type chart struct {
	Title string
	// Legend says whether the bars are of two models, which must be told apart.
	Legend bool
	Height int
	Ticks  []tick
	Rows   []row
}

type tick struct {
	X, Label string
	// Zero marks the line of no difference.
	Zero bool
}

type row struct {
	Name, Figures string
	Y             int
	Bars          []bar
}

type bar struct {
	// Class picks its colour and its marker's shape.
	Class        string
	Y            int
	X, Low, High string
}

// axis is the range that a chart spans.
type axis struct{ low, high float64 }

func (a axis) place(value float64) string {
	return fmt.Sprintf("%.2f%%", 100*min(max((value-a.low)/(a.high-a.low), 0), 1))
}

func (a axis) bar(class string, y int, e Estimate) bar {
	return bar{Class: class, Y: y, X: a.place(e.Value), Low: a.place(e.Low), High: a.place(e.High)}
}

// ticks parts the axis into quarters.
func (a axis) ticks(label func(float64) string) (ticks []tick) {
	for i := range 5 {
		value := a.low + (a.high-a.low)*float64(i)/4
		ticks = append(ticks, tick{X: a.place(value), Label: strings.Replace(label(value), ".0", "", 1), Zero: a.low < 0 && i == 2})
	}
	return ticks
}

func (c *chart) add(name, figures string, bars ...bar) {
	c.Rows = append(c.Rows, row{Name: name, Figures: figures, Y: len(c.Rows) * rowHeight, Bars: bars})
	c.Height = len(c.Rows)*rowHeight + axisHeight
}

func rateChart(metrics []Metric) chart {
	a := axis{0, 1}
	c := chart{Title: "Share of records", Legend: true, Ticks: a.ticks(percent)}
	for _, m := range metrics {
		c.add(m.Name, percent(m.Base.Value)+" → "+percent(m.Adapter.Value), a.bar("base", 35, m.Base), a.bar("adapter", 53, m.Adapter))
	}
	return c
}

// differenceChart is centred on zero, and just wide enough for every interval.
func differenceChart(metrics []Metric) chart {
	const step = 0.1
	reach := step
	for _, m := range metrics {
		reach = max(reach, -m.Difference.Low, m.Difference.High)
	}
	reach = min(math.Ceil(reach/step)*step, 1)
	a := axis{-reach, reach}
	c := chart{Title: "Adapter minus base, in points", Ticks: a.ticks(points)}
	for _, m := range metrics {
		c.add(m.Name, points(m.Difference.Value)+" "+verdict(m.Difference), a.bar("change "+verdict(m.Difference), 44, m.Difference))
	}
	return c
}
