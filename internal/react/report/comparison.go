// Package report writes the page that compares an adapter with its base model: one HTML file that
// needs no network and runs no script. It does no statistics of its own.
package report

import "github.com/dormouse/dormouse/api"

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
	// Decisive names the metric by which a record is mended or broken. It defaults to the last.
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
