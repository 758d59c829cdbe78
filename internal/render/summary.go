package render

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
)

// Summary writes the line that closes a turn. If the turn stopped short, it says how to go on.
func Summary(w io.Writer, result api.TurnResult) {
	facts := []string{"", Count(result.Steps, "step")}
	if result.Usage.Requests > 0 {
		facts = append(facts, tokensInAndOut(result.Usage))
	}
	if result.Usage.USD > 0 {
		facts = append(facts, dollars(result.Usage.USD))
	}
	if len(result.Files) > 0 {
		facts = append(facts, "wrote "+names(result.Files, result.FilesOmitted, namesShown))
	}
	if len(result.Unsaved) > 0 {
		facts = append(facts, "in no snapshot: "+Line(strings.Join(result.Unsaved, ", "), 2*nameLength))
	}
	if result.Unread {
		facts = append(facts, "a message waits for the next turn")
	}
	p := paletteFor(w)
	line := p.paint(statusStyles[result.Status], Line(string(result.Status), 0)) + p.paint(dim, strings.Join(facts, " · "))
	if result.Unread || slices.Contains([]api.Status{api.StatusExhausted, api.StatusTimeout, api.StatusCut}, result.Status) {
		line += p.paint(dim, " · to go on: ") + "dormouse run --session " + Quote(result.Session)
	}
	fmt.Fprintln(w, line)
}
