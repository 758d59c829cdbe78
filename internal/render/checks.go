package render

import (
	"io"
	"strings"
)

var checkStyles = map[string]style{"ok": green, "warn": yellow, "fail": red}

// Check is one thing that the doctor looked at. Its Status is "ok", "warn" or "fail".
type Check struct {
	Name, Status, Detail string
	// Advice says what to do about it, if anything.
	Advice string
}

// Checks writes each check, with its advice below it.
func Checks(w io.Writer, checks []Check) {
	var rows [][]entry
	for _, check := range checks {
		status, name := entry{Line(check.Status, 0), checkStyles[check.Status]}, entry{Line(check.Name, 0), bold}
		text := strings.TrimSpace(check.Detail)
		if check.Advice != "" {
			text += "\n→ " + strings.TrimSpace(check.Advice)
		}
		for line := range strings.SplitSeq(Clean(text), "\n") {
			rows = append(rows, []entry{status, name, {Line(line, 0), plain}})
			status, name = entry{}, entry{}
		}
	}
	writeTable(w, rows)
}
