package render

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/clipperhouse/displaywidth"
	"github.com/dustin/go-humanize"

	"github.com/dormouse/dormouse/api"
)

const (
	barWidth    = 24
	minBarWidth = 6
	// lineInterval is how often progress is told where a line cannot be redrawn.
	lineInterval = 10 * time.Second
)

// Progress shows how far some rows have got: on a terminal as a bar that is redrawn in place, and
// elsewhere as a plain line now and then.
type Progress struct {
	w       io.Writer
	palette palette
	redraw  bool
	drawn   string

	began, told time.Time
	doneAtStart int // the rows that were done at the first update, and so say nothing of the rate
}

// NewProgress returns a progress that has shown nothing yet.
func NewProgress(w io.Writer) *Progress {
	return &Progress{w: w, palette: paletteFor(w), redraw: IsTerminal(w) && os.Getenv("TERM") != "dumb"}
}

// Update shows the tally as of now. It can be called at any rate.
func (p *Progress) Update(t api.Tally, now time.Time) {
	if p.began.IsZero() {
		p.began, p.told = now, now
		p.doneAtStart = t.Completed + t.Failed
	}
	switch {
	case p.redraw:
		if line := p.bar(t, p.facts(t, now), columns(p.w)); line != p.drawn {
			p.drawn = line
			fmt.Fprint(p.w, "\r"+line+"\x1b[K")
		}
	case now.Sub(p.told) >= lineInterval:
		p.told = now
		fmt.Fprintln(p.w, p.facts(t, now))
	}
}

// Clear takes the bar away, so that something else can be written. The next update brings it back.
func (p *Progress) Clear() {
	if p.drawn != "" {
		p.drawn = ""
		fmt.Fprint(p.w, "\r\x1b[K")
	}
}

func (p *Progress) facts(t api.Tally, now time.Time) string {
	done := t.Completed + t.Failed
	facts := []string{humanize.Comma(int64(done)) + "/" + humanize.Comma(int64(t.Rows))}
	if t.Failed > 0 {
		facts = append(facts, humanize.Comma(int64(t.Failed))+" failed")
	}
	if elapsed := now.Sub(p.began); done > p.doneAtStart && elapsed > 0 {
		perSecond := float64(done-p.doneAtStart) / elapsed.Seconds()
		left := time.Duration(float64(t.Rows-done) / perSecond * float64(time.Second))
		facts = append(facts, rate(perSecond), roughly(left)+" left")
	}
	if t.Usage.Requests > t.Usage.Unreported {
		facts = append(facts, totalTokens(t.Usage)+" tokens")
	}
	return strings.Join(facts, " · ")
}

// bar fits in one row of a terminal, since only the last row can be redrawn.
func (p *Progress) bar(t api.Tally, facts string, columns int) string {
	if columns == 0 {
		columns = 80
	}
	width := min(barWidth, columns-displaywidth.String(facts)-2)
	if width < minBarWidth || t.Rows == 0 {
		return Line(facts, max(columns-1, 1))
	}
	done := width * (t.Completed + t.Failed) / t.Rows
	failed := width * t.Failed / t.Rows
	return p.palette.paint(green, strings.Repeat("█", done-failed)) + p.palette.paint(red, strings.Repeat("█", failed)) +
		p.palette.paint(dim, strings.Repeat("░", width-done)) + " " + facts
}

func rate(perSecond float64) string {
	if perSecond < 1 {
		return fmt.Sprintf("%.1f/min", perSecond*60)
	}
	return fmt.Sprintf("%.1f/s", perSecond)
}

// roughly writes a duration as "12s", "3m05s" or "2h10m".
func roughly(d time.Duration) string {
	d = d.Round(time.Second)
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	}
	return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
}
