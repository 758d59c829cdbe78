package render

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/clipperhouse/displaywidth"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

var statusStyles = map[api.Status]style{
	api.StatusRunning:   cyan,
	api.StatusYielded:   magenta,
	api.StatusCompleted: green,
	api.StatusExhausted: yellow,
	api.StatusTimeout:   yellow,
	api.StatusCut:       yellow,
	api.StatusRefused:   red,
	api.StatusCancelled: yellow,
	api.StatusFailed:    red,
}

// Sessions writes a table of sessions, with times as seen from now. Tokens and cost take in the children's.
// The columns for agents and costs are there only if some session has one.
func Sessions(w io.Writer, sessions []store.Session, spends map[string]starter.Spend, now time.Time) {
	rows := [][]cell{heading("SESSION", "STATUS", "STEP", "AGENT", "MODEL", "TOKENS", "COST", "UPDATED", "WAITING FOR")}
	for _, s := range sessions {
		usage, cost := s.Usage, "-"
		if usage.Merge(spends[s.Name].Children); usage.USD > 0 {
			cost = dollars(usage.USD)
		}
		rows = append(rows, []cell{
			{Line(s.Name, 0), bold}, // Whole, as the next command needs it.
			{Line(string(s.Status), 0), statusStyles[s.Status]},
			{strconv.Itoa(s.Step), plain},
			{cmp.Or(Line(s.Agent, 40), "-"), plain},
			{cmp.Or(Line(s.Model, 40), "-"), plain},
			{spentTokens(usage), plain},
			{cost, plain},
			{relative(s.UpdatedAt, now), plain},
			{waitingFor(s.State, now), plain},
		})
	}
	dropIfBlank(rows, "AGENT")
	dropIfBlank(rows, "COST")
	writeTable(w, rows)
}

// dropIfBlank takes a column out of a table if it holds nothing but dashes.
func dropIfBlank(rows [][]cell, title string) {
	column := slices.Index(rows[0], cell{title, dim})
	if slices.ContainsFunc(rows[1:], func(row []cell) bool { return row[column].text != "-" }) {
		return
	}
	for i, row := range rows {
		rows[i] = slices.Delete(row, column, column+1)
	}
}

func waitingFor(state api.State, now time.Time) string {
	reason := Line(cmp.Or(state.Reason, "wait"), 40)
	switch {
	case state.Status != api.StatusYielded:
		return ""
	case state.WakeAt.IsZero():
		return reason + " (until woken)"
	case state.WakeAt.After(now):
		return fmt.Sprintf("%s (wakes %s)", reason, relative(state.WakeAt, now))
	}
	return fmt.Sprintf("%s (due %s)", reason, relative(state.WakeAt, now))
}

// cell is a table's entry. Its text is one clean line.
type cell struct {
	text  string
	style style
}

func heading(titles ...string) (row []cell) {
	for _, title := range titles {
		row = append(row, cell{title, dim})
	}
	return row
}

// writeTable aligns by display width, which text/tabwriter does not know.
func writeTable(w io.Writer, rows [][]cell) {
	widths := map[int]int{}
	for _, row := range rows {
		for i, c := range row {
			widths[i] = max(widths[i], displaywidth.String(c.text))
		}
	}
	p := paletteFor(w)
	for _, row := range rows {
		var line strings.Builder
		for i, c := range row {
			line.WriteString(p.paint(c.style, c.text))
			line.WriteString(strings.Repeat(" ", widths[i]-displaywidth.String(c.text)+2))
		}
		fmt.Fprintln(w, strings.TrimRight(line.String(), " "))
	}
}
