package render

import (
	"io"
	"strings"
)

// CheckStatus is how a [Check] came out.
type CheckStatus string

// The outcomes of a check.
const (
	CheckOK   CheckStatus = "ok"
	CheckWarn CheckStatus = "warn"
	CheckFail CheckStatus = "fail"
)

var checkStyles = map[CheckStatus]style{CheckOK: green, CheckWarn: yellow, CheckFail: red}

// Check is one thing that the doctor looked at.
type Check struct {
	Name   string      `json:"name"`
	Status CheckStatus `json:"status"`
	Detail string      `json:"detail"`
	// Mend says what to do about it, if anything.
	Mend string `json:"mend,omitempty"`
}

// Checks writes each check, with its mend below it.
func Checks(w io.Writer, checks []Check) {
	var rows [][]cell
	for _, check := range checks {
		status, name := cell{Line(string(check.Status), 0), checkStyles[check.Status]}, cell{Line(check.Name, 0), bold}
		text := strings.TrimSpace(check.Detail)
		if check.Mend != "" {
			text += "\n→ " + strings.TrimSpace(check.Mend)
		}
		for line := range strings.SplitSeq(Clean(text), "\n") {
			rows = append(rows, []cell{status, name, {Line(line, 0), plain}})
			status, name = cell{}, cell{}
		}
	}
	writeTable(w, rows)
}
