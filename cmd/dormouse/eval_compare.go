package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/dormouse/dormouse/internal/react/eval"
	"github.com/dormouse/dormouse/internal/react/report"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/textfile"
)

const comparisonMethod = "Intervals are for 95% confidence: Wilson's for each model, and Newcombe's for the difference between two models on the same records."

// checkReport refuses, before any work is paid for, a page that could not be written.
func (f *evalFlags) checkReport() error {
	switch {
	case !f.compare:
		return nil
	case f.report == "-":
		return usagef("--report: standard output is for the metrics: name a file")
	case f.report != "" && f.out != "" && resolved(string(f.report)) == resolved(string(f.out)):
		return usagef("--report and --out name the same file: give each its own")
	}
	if err := cmp.Or(f.report, "report.html").check(f.file, f.kb, string(f.out)); err != nil {
		return usagef("--report: %s", strings.TrimPrefix(err.Error(), "--out: "))
	}
	return nil
}

func (a *cli) printComparison(base, adapter *eval.Trial, f *evalFlags) error {
	comparison := eval.Compare(base, adapter)
	if comparison.Records == 0 {
		return errors.New("no record has a result from both models")
	}
	page := cmp.Or(f.report, pageName(f.file, adapter))
	written := page.replace(func(w io.Writer) error { return report.Write(w, comparisonPage(comparison, base, adapter, f)) })
	if a.settings.JSON {
		if err := render.JSON(a.stdout, struct {
			eval.Comparison
			Failed int     `json:"failed"`
			Report outFile `json:"report"`
		}{comparison, len(base.Cases) - comparison.Records, page}); err != nil {
			return err
		}
	} else {
		render.Comparison(a.stdout, comparison)
	}
	if written != nil {
		return fmt.Errorf("write %s: %w\n  nothing is lost: give the same command another --report", page, written)
	}
	render.Note(a.stderr, "the chart, and the records where they differ: %s", page)
	return nil
}

// pageName is the same for the same comparison, and so never replaces the page of another.
func pageName(dataFile string, adapter *eval.Trial) outFile {
	stem := strings.TrimSuffix(filepath.Base(dataFile), filepath.Ext(dataFile))
	if info, err := os.Stat(dataFile); err != nil || !info.Mode().IsRegular() {
		stem = "eval"
	}
	return outFile(fmt.Sprintf("%s-compare-%.6s.html", stem, adapter.Digest()))
}

func comparisonPage(c eval.Comparison, base, adapter *eval.Trial, f *evalFlags) report.Comparison {
	page := report.Comparison{
		Title: filepath.Base(textfile.Name(f.file)), Base: base.Model, Adapter: adapter.Model, Records: c.Records, Method: comparisonMethod,
		Settings: []report.Setting{
			{Name: "max_steps", Value: strconv.Itoa(f.input.MaxSteps)},
			{Name: "max_new_tokens", Value: strconv.Itoa(f.input.MaxNewTokens)},
			{Name: "kb", Value: f.kb},
			{Name: "system_prompt", Value: cmp.Or(f.input.SystemPrompt, "each record's own, or else the default")},
		},
	}
	if failed := len(base.Cases) - c.Records; failed > 0 {
		page.Settings = append(page.Settings, report.Setting{Name: "left out", Value: render.Count(failed, "record") + " whose run failed"})
	}
	estimate := func(value float64, i eval.Interval) report.Estimate {
		return report.Estimate{Value: value, Low: i[0], High: i[1]}
	}
	for i, d := range c.Difference.List() {
		page.Metrics = append(page.Metrics, report.Metric{
			Name:       eval.Names[i],
			Base:       estimate(c.Base.List()[i], c.Base.Intervals.List()[i]),
			Adapter:    estimate(c.Adapter.List()[i], c.Adapter.Intervals.List()[i]),
			Difference: estimate(d.Change, d.Interval),
		})
	}
	for i, before := range base.Cases {
		if after := adapter.Cases[i]; before.Result != nil && after.Result != nil && before.Score() != after.Score() {
			page.Differences = append(page.Differences, report.Record{
				ID: before.Record.Name(), Query: before.Record.Query, Gold: before.Record.Answer,
				Base: pageOutcome(before), Adapter: pageOutcome(after),
			})
		}
	}
	return page
}

func pageOutcome(c *eval.Case) report.Outcome {
	outcome := report.Outcome{Result: *c.Result}
	for i, met := range c.Score().List() {
		if met {
			outcome.Met = append(outcome.Met, eval.Names[i])
		}
	}
	return outcome
}
