package render

import (
	"cmp"
	"io"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
)

const firingLayout = "Mon 2006-01-02 15:04:05 MST"

// Schedules writes a table of schedules, each with its next two times and how its session's last turn went.
func Schedules(w io.Writer, schedules []starter.Schedule, now time.Time) {
	rows := [][]entry{heading("ID", "SESSION", "WHEN", "ZONE", "NEXT", "THEN", "TEXT", "FOR", "LAST TURN")}
	for _, s := range schedules {
		next, then := entry{"never", yellow}, entry{"-", plain}
		if s.Paused {
			next.text = "paused"
		} else if len(s.Next) > 0 {
			next = entry{nextFiring(s, now), plain}
			if len(s.Next) > 1 {
				then.text = firing(s, 1)
			}
		}
		rows = append(rows, []entry{
			{Line(s.ID, 0), bold}, {Line(s.Session, 0), plain}, {Line(when(s), 40), plain},
			{cmp.Or(Line(s.Zone, 0), "-"), plain}, next, then, {Line(strings.TrimSpace(s.Text), 40), plain},
			{cmp.Or(Line(s.Turn.Context.String(), 40), "-"), plain}, lastTurn(s.LastTurn),
		})
	}
	dropIfBlank(rows, "FOR")
	writeTable(w, rows)
}

// AddedSchedule says in one clean line when a schedule fires.
func AddedSchedule(s starter.Schedule, now time.Time) string {
	line := "schedule " + s.ID + " wakes " + phrase.Quote(s.Session) + ": " + strings.TrimSpace(when(s)+" "+s.Zone)
	if s.Paused {
		return Clean(line + ", but it is paused")
	}
	return Clean(line + ", next " + nextFiring(s, now))
}

func when(s starter.Schedule) string {
	if s.Every != 0 {
		return "every " + s.Every.String()
	}
	return s.Cron
}

// firing writes one of a schedule's next times, in its zone or else in this machine's.
func firing(s starter.Schedule, i int) string {
	if s.Zone == "" {
		return s.Next[i].Local().Format(firingLayout)
	}
	return s.Next[i].Format(firingLayout)
}

func nextFiring(s starter.Schedule, now time.Time) string {
	return firing(s, 0) + " (" + relative(s.Next[0], now) + ")"
}

func lastTurn(state api.State) entry {
	text := cmp.Or(string(state.Status), "-")
	if state.Reason != "" && !state.Status.Open() {
		text += ": " + state.Reason
	}
	return entry{Line(text, 80), statusStyles[state.Status]}
}
