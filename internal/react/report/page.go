package report

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
)

var (
	//go:embed page.html
	layout string
	//go:embed page.css
	style string

	pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
		"share":   share,
		"percent": percent,
		"points":  points,
		"verdict": verdict,
		"excerpt": excerpt,
		"has":     slices.Contains[[]string],
	}).Parse(layout))
)

// page is a comparison, arranged for the template.
type page struct {
	Comparison
	Policy string
	Style  template.CSS
	// Headline is the decisive metric, or nil if there is none.
	Headline *Metric
	Charts   []chart
	Groups   []group
	Limits   limits
}

// Write writes the page.
func Write(w io.Writer, c Comparison) error {
	p := page{Comparison: c, Policy: policy(), Style: template.CSS(style), Limits: shown}
	for i, metric := range c.Metrics {
		if c.Decisive == "" || metric.Name == c.Decisive {
			p.Headline, p.Decisive = &c.Metrics[i], metric.Name
		}
	}
	p.Charts = []chart{rateChart(c.Metrics), differenceChart(c.Metrics)}
	p.Groups = groups(p.Comparison)
	return pageTemplate.Execute(w, p)
}

// policy has the browser load and run nothing but the page's own style sheet.
func policy() string {
	hash := sha256.Sum256([]byte(style))
	return fmt.Sprintf("default-src 'none'; style-src 'sha256-%s'; base-uri 'none'; form-action 'none'",
		base64.StdEncoding.EncodeToString(hash[:]))
}

// share writes a rate out of 100. Rounding can leave a rate of 0 with a sign, which it drops.
func share(rate float64) string { return fmt.Sprintf("%.1f", math.Abs(100*rate)) }

func percent(rate float64) string { return share(rate) + "%" }

// points writes a difference of rates in percentage points, with its sign.
func points(difference float64) string {
	if math.Round(1000*difference) == 0 {
		return "0.0"
	}
	return strings.Replace(fmt.Sprintf("%+.1f", 100*difference), "-", "−", 1)
}

// verdict claims a change only where the interval leaves out zero.
func verdict(difference Estimate) string {
	switch {
	case difference.Low > 0:
		return "better"
	case difference.High < 0:
		return "worse"
	}
	return "unclear"
}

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
	gained := group{ID: "mended", Title: "Fixed", Meaning: "Only the adapter met " + c.Decisive + "."}
	lost := group{ID: "broken", Title: "Broken", Meaning: "Only the base met " + c.Decisive + "."}
	other := group{ID: "other", Title: "Otherwise different", Meaning: "The two agree on " + c.Decisive + ", and not on another metric."}
	for _, record := range c.Differences {
		g := &other
		switch before, after := slices.Contains(record.Base.Met, c.Decisive), slices.Contains(record.Adapter.Met, c.Decisive); {
		case after && !before:
			g = &gained
		case before && !after:
			g = &lost
		}
		g.Count++
		if g.Count <= shown.Records {
			g.Pairs = append(g.Pairs, pair{record, [2]trace{newTrace("base", record.Base, c.Metrics), newTrace("adapter", record.Adapter, c.Metrics)}})
		}
	}
	return []group{gained, lost, other}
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
	runes := []rune(strings.TrimSpace(text)) // This also replaces what is not UTF-8.
	if len(runes) <= shown.Characters {
		return string(runes)
	}
	half := shown.Characters / 2
	return fmt.Sprintf("%s\n[%d characters left out]\n%s", string(runes[:half]), len(runes)-2*half, string(runes[len(runes)-half:]))
}
