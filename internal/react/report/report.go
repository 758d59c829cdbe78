// Package report writes the page that compares an adapter with its base model: one HTML file that
// needs no network and runs no script. It does no statistics of its own.
package report

import (
	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/react/eval"
	"github.com/dormouse/dormouse/internal/text/phrase"
)

// Comparison is all that the page shows. Every string in it is shown as text.
type Comparison struct {
	// Title heads the page, such as the name of the file of records.
	Title string
	// Base and Adapter name the two models.
	Base, Adapter string
	// Settings say how the evaluation ran.
	Settings []Setting
	// Records counts those that both models were scored on.
	Records int
	// Method says what the intervals are, in a sentence or two.
	Method string
	// Metrics are shown in order.
	Metrics []Metric
	// Decisive names the metric by which a record counts as gained or lost. It defaults to the last.
	Decisive string
	// Differences are the records that met other metrics on one side than on the other.
	Differences []Record
}

// Setting is one line of how the evaluation ran.
type Setting struct{ Name, Value string }

// Metric is the share of records that met one test, on each side.
type Metric struct {
	Name          string
	Base, Adapter Estimate
	// Difference is the adapter's rate less the base's.
	Difference Estimate
}

// Estimate is a rate from 0 to 1, or a difference from -1 to 1, with its confidence interval.
type Estimate struct{ Value, Low, High float64 }

// Record is a question, and what each model did with it.
type Record struct {
	ID, Query, Gold string
	Base, Adapter   Outcome
}

// Outcome is one model's run on one record.
type Outcome struct {
	Result api.ReActResult
	// Met names the metrics that it met.
	Met []string
}

const method = "Intervals are for 95% confidence: Wilson's for each model, and Newcombe's for the difference between two models on the same records."

// Compare arranges two trials of the same records for the page.
func Compare(title string, base, adapter *eval.Trial, settings []Setting) Comparison {
	c := eval.Compare(base, adapter)
	page := Comparison{Title: title, Base: base.Model, Adapter: adapter.Model, Settings: settings, Records: c.Records, Method: method}
	if failed := len(base.Cases) - c.Records; failed > 0 {
		page.Settings = append(page.Settings, Setting{"left out", phrase.Count(failed, "record") + " whose run failed"})
	}
	estimate := func(value float64, i eval.Interval) Estimate { return Estimate{value, i[0], i[1]} }
	for i, d := range c.Difference.List() {
		page.Metrics = append(page.Metrics, Metric{
			Name:       eval.Names[i],
			Base:       estimate(c.Base.List()[i], c.Base.Intervals.List()[i]),
			Adapter:    estimate(c.Adapter.List()[i], c.Adapter.Intervals.List()[i]),
			Difference: estimate(d.Change, d.Interval),
		})
	}
	for i, before := range base.Cases {
		if after := adapter.Cases[i]; before.Result != nil && after.Result != nil && before.Score() != after.Score() {
			page.Differences = append(page.Differences, Record{
				ID: before.Record.Name(), Query: before.Record.Query, Gold: before.Record.Answer,
				Base: outcomeOf(before), Adapter: outcomeOf(after),
			})
		}
	}
	return page
}

func outcomeOf(c *eval.Case) Outcome {
	outcome := Outcome{Result: *c.Result}
	for i, met := range c.Score().List() {
		if met {
			outcome.Met = append(outcome.Met, eval.Names[i])
		}
	}
	return outcome
}
