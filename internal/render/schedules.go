package render

import (
	"cmp"
	"io"
	"strings"
	"time"
)

// Schedule is a row of [Schedules].
type Schedule struct {
	ID, Session, When, Zone, Text string
	// Next is shown in the zone that each time has.
	Next   []time.Time
	Paused bool
}

// Schedules writes a table of schedules, each with its next two times.
func Schedules(w io.Writer, schedules []Schedule, now time.Time) {
	rows := [][]cell{heading("ID", "SESSION", "WHEN", "ZONE", "NEXT", "THEN", "TEXT")}
	for _, s := range schedules {
		next, then := cell{"never", yellow}, cell{"-", plain}
		if s.Paused {
			next.text = "paused"
		} else if len(s.Next) > 0 {
			next = cell{Firing(s.Next[0], now), plain}
			if len(s.Next) > 1 {
				then.text = s.Next[1].Format(firingLayout)
			}
		}
		rows = append(rows, []cell{
			{Line(s.ID, 0), bold}, {Line(s.Session, 0), plain}, {Line(s.When, 40), plain},
			{cmp.Or(Line(s.Zone, 0), "-"), plain}, next, then, {Line(strings.TrimSpace(s.Text), 40), plain},
		})
	}
	writeTable(w, rows)
}

const firingLayout = "Mon 2006-01-02 15:04:05 MST"

// Firing writes one of a schedule's times, and how far it is from now.
func Firing(t, now time.Time) string { return t.Format(firingLayout) + " (" + relative(t, now) + ")" }
