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
	p.Charts, p.Groups = []chart{rateChart(c.Metrics), differenceChart(c.Metrics)}, groups(p.Comparison)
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
