package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
)

// limits keep the page quick to open, whatever the models wrote. The page states them.
type limits struct{ Records, Steps, Characters int }

var shown = limits{Records: 100, Steps: 20, Characters: 2000}

// group is the records that differ in one way.
type group struct {
	ID, Title, Meaning string
	// Count includes those that are not shown.
	Count int
	Pairs []pair
}

type pair struct {
	Record
	Traces [2]trace
}

// trace is an outcome, arranged for the template.
type trace struct {
	Outcome
	Side    string
	Metrics []Metric
	Steps   []api.ReActStep
	// Omitted counts the steps that are not shown.
	Omitted int
	// Ending is the last generation, unless that was a step's.
	Ending string
}

func groups(c Comparison) []group {
	mended := group{ID: "mended", Title: "Mended", Meaning: "Only the adapter met " + c.Decisive + "."}
	broken := group{ID: "broken", Title: "Broken", Meaning: "Only the base met " + c.Decisive + "."}
	other := group{ID: "other", Title: "Otherwise different", Meaning: "The two agree on " + c.Decisive + ", and not on another metric."}
	for _, record := range c.Differences {
		g := &other
		switch before, after := slices.Contains(record.Base.Met, c.Decisive), slices.Contains(record.Adapter.Met, c.Decisive); {
		case after && !before:
			g = &mended
		case before && !after:
			g = &broken
		}
		if g.Count++; g.Count <= shown.Records {
			g.Pairs = append(g.Pairs, pair{record, [2]trace{newTrace("base", record.Base, c.Metrics), newTrace("adapter", record.Adapter, c.Metrics)}})
		}
	}
	return []group{mended, broken, other}
}

func newTrace(side string, outcome Outcome, metrics []Metric) trace {
	steps := outcome.Result.Steps
	t := trace{Outcome: outcome, Side: side, Metrics: metrics, Steps: steps[:min(len(steps), shown.Steps)]}
	t.Omitted = len(steps) - len(t.Steps)
	if len(steps) == 0 || steps[len(steps)-1].Generation != outcome.Result.LastGeneration {
		t.Ending = outcome.Result.LastGeneration
	}
	return t
}

// excerpt keeps both ends of a long text, since an answer stands at the end.
func excerpt(text string) string {
	runes := []rune(strings.TrimSpace(text)) // This also mends what is not UTF-8.
	if len(runes) <= shown.Characters {
		return string(runes)
	}
	half := shown.Characters / 2
	return fmt.Sprintf("%s\n[%d characters left out]\n%s", string(runes[:half]), len(runes)-2*half, string(runes[len(runes)-half:]))
}
