// Package evaluation runs an evaluation for a user: it reads the records, plans a trial for each model, asks
// an engine for the runs that are missing, and writes the files. Package eval has the rules of scoring, and
// this one knows the settings and the engine. It prints nothing.
package evaluation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/runs"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/react/dataset"
	"github.com/dormouse/dormouse/internal/react/eval"
	"github.com/dormouse/dormouse/internal/react/report"
	"github.com/dormouse/dormouse/internal/text/outfile"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/knowledge"
)

// Request is what a user asks of an evaluation.
type Request struct {
	// ReActRequest has what every record's run shares.
	runs.ReActRequest
	// File holds the records, of which the first Limit count, or all if that is 0.
	File  string
	Limit int
	// Concurrency is how many records run at once.
	Concurrency int
	// Out gets a line for each record. The caller checks that it can be written.
	Out outfile.Path
	// Fresh asks again for the records that have finished.
	Fresh bool
	// Compare runs the model without its adapter too. Report is the page of that, which has a default.
	Compare bool
	Report  outfile.Path
}

// View is shown an evaluation as it goes.
type View interface {
	// Begin is called before a trial's first run, and Update after each of its runs.
	Begin(*eval.Trial)
	Update(*eval.Trial)
	// End is called when no more of the trial's runs will end. Those under way are then cancelled, if cancelling is set.
	End(cancelling bool)
}

// Outcome is what an evaluation has come to, once each record has a result or a failure.
type Outcome struct {
	// Trials has the model's trial, after that of its base if they were compared.
	Trials []*eval.Trial

	req Request
}

// Run evaluates a model, and asks it only for the records that have no result yet. It runs the trials one
// after the other, so that one model is in memory at a time.
func Run(ctx context.Context, a *app.App, req Request, view View) (Outcome, error) {
	if err := req.checkOutputs(); err != nil {
		return Outcome{}, err
	}
	records, err := readRecords(a, req)
	if err != nil {
		return Outcome{}, err
	}
	trials, err := planTrials(ctx, a, req, records)
	if err != nil {
		return Outcome{}, err
	}
	outcome := Outcome{Trials: trials, req: req}
	log, err := eval.OpenLog(req.Out, outcome.cases())
	if errors.Is(err, eval.ErrForeign) {
		return Outcome{}, app.Invalidf("--out: %s: %w: remove it, or name another file", req.Out, err)
	} else if err != nil {
		return Outcome{}, err
	}
	warnOfUngraded(a, records)

	conn, err := a.Connect(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer conn.Close()
	r := runner{Client: runs.Client{App: a, Conn: conn}, Outcome: outcome, log: log, view: view}
	return outcome, errors.Join(r.run(ctx), log.Close())
}

// checkOutputs refuses, before any work is paid for, a page that could not be written, and any output that
// the next evaluation would take for knowledge.
func (req Request) checkOutputs() error {
	outputs := []outfile.Path{req.Out}
	if req.Compare {
		page := cmp.Or(req.Report, "report.html") // The default name is not known yet, but its folder is.
		if req.Report.Is(req.Out) {
			return app.Invalidf("--report and --out name the same file: give each its own")
		}
		if err := page.Check(req.File, req.Input.KB, string(req.Out)); err != nil {
			return app.Invalidf("--report: %w", err)
		}
		outputs = append(outputs, page)
	}
	if info, err := os.Stat(req.Input.KB); err == nil && info.IsDir() {
		for _, out := range outputs {
			if out.Inside(req.Input.KB) {
				return app.Invalidf("%s would be inside --kb %s, and so become knowledge: give --out and --report paths outside it", out, req.Input.KB)
			}
		}
	}
	return nil
}

func readFile(a *app.App, path string, limit int) (*dataset.File, error) {
	if path == "" {
		return nil, app.Invalidf("there is no --agent-data-file: name a file of trajectories, a JSON list or JSONL")
	}
	file, err := dataset.Read(path, limit, a.Settings.Encoding)
	if err != nil {
		return nil, app.Invalidf("--agent-data-file: %w", err)
	}
	return file, nil
}

// readRecords refuses a file that has any bad row. It warns of searches that can only come back empty,
// since those count as successes.
func readRecords(a *app.App, req Request) ([]dataset.Record, error) {
	file, err := readFile(a, req.File, req.Limit)
	if err != nil {
		return nil, err
	}
	if err := file.Check(); err != nil {
		return nil, app.Invalidf("--agent-data-file: %w", err)
	}
	searches := slices.ContainsFunc(file.Records, func(r dataset.Record) bool { return r.Tool() == "retrieve_from_kb" })
	checkDefault := func(library *knowledge.Library) error { return library.Check(defaults.KB) }
	if searches && cmp.Or(req.Input.KB, defaults.KB) == defaults.KB && a.WithKnowledge(checkDefault) != nil {
		a.Warnf("records call retrieve_from_kb, and there is no knowledge base: give --kb, or run `dormouse kb add`")
	}
	return file.Records, nil
}

// warnOfUngraded warns of records that lower a metric whatever the model does.
func warnOfUngraded(a *app.App, records []dataset.Record) {
	ungraded := 0
	for _, record := range records {
		if record.Answer == "" {
			ungraded++
		}
	}
	if ungraded > 0 {
		a.Warnf("there is no Final Answer in %d of %s: exact_match counts each as a miss", ungraded, phrase.Count(len(records), "record"))
	}
}

func (o Outcome) cases() (cases []*eval.Case) {
	for _, t := range o.Trials {
		cases = append(cases, t.Cases...)
	}
	return cases
}

// Unfinished returns the cases that have no result, of all the trials.
func (o Outcome) Unfinished() []*eval.Case {
	return slices.DeleteFunc(o.cases(), func(c *eval.Case) bool { return c.Result != nil })
}

// Measured reports whether each trial has a result, without which it has no metrics.
func (o Outcome) Measured() bool {
	return !slices.ContainsFunc(o.Trials, func(t *eval.Trial) bool { return t.Tally().Completed == 0 })
}

// Metrics are those of one model, as users get them in JSON.
type Metrics struct {
	eval.Summary
	Failed int    `json:"failed"`
	Model  string `json:"model"`
}

// Metrics sums up an evaluation of one model.
func (o Outcome) Metrics() Metrics {
	t := o.Trials[0]
	return Metrics{t.Summary(), t.Tally().Failed, t.Model}
}

// Comparison sets an adapter beside its base, as users get it in JSON.
type Comparison struct {
	eval.Comparison
	Failed int          `json:"failed"`
	Report outfile.Path `json:"report"`
}

// Compare sums up an evaluation of an adapter and its base, and writes its page. If only the page fails,
// it returns the comparison with the error. Otherwise a comparison that failed has no records.
func (o Outcome) Compare() (Comparison, error) {
	base, adapter, req := o.Trials[0], o.Trials[1], o.req
	c := Comparison{Comparison: eval.Compare(base, adapter), Report: cmp.Or(req.Report, pageName(req.File, adapter))}
	if c.Records == 0 {
		return c, errors.New("no record has a result from both models")
	}
	c.Failed = len(base.Cases) - c.Records
	page := report.Compare(filepath.Base(textfile.Name(req.File)), base, adapter, []report.Setting{
		{Name: "max_steps", Value: strconv.Itoa(req.Input.MaxSteps)},
		{Name: "max_new_tokens", Value: strconv.Itoa(req.Input.MaxNewTokens)},
		{Name: "kb", Value: req.Input.KB},
		{Name: "system_prompt", Value: cmp.Or(req.Input.SystemPrompt, "each record's own, or else the default")},
	})
	if err := c.Report.Write(func(w io.Writer) error { return report.Write(w, page) }); err != nil {
		return c, fmt.Errorf("write %s: %w\n  nothing is lost: give the same command another --report", c.Report, err)
	}
	return c, nil
}

// pageName is the same for the same comparison, and so never replaces the page of another.
func pageName(dataFile string, adapter *eval.Trial) outfile.Path {
	stem := strings.TrimSuffix(filepath.Base(dataFile), filepath.Ext(dataFile))
	if info, err := os.Stat(dataFile); err != nil || !info.Mode().IsRegular() {
		stem = "eval"
	}
	return outfile.Path(fmt.Sprintf("%s-compare-%.6s.html", stem, adapter.Digest()))
}

// An evaluation stops if Temporal misses this many health checks in a row, which is longer than a restart takes.
const (
	healthChecks  = 3
	healthTimeout = 5 * time.Second
)

var errEngineGone = errors.New("the engine does not answer")

// runner gets the runs of an evaluation's trials from an engine.
type runner struct {
	runs.Client
	Outcome
	log  *eval.Log
	view View
}

// run gives each case a result or a failure, unless it returns an error.
func (r runner) run(ctx context.Context) error {
	for _, c := range r.cases() {
		if err := r.recall(ctx, c); err != nil {
			return err
		}
	}
	aside, err := r.log.Begin()
	if aside != "" {
		r.App.Notef("%s held results of other settings or records, which are now in %s", r.req.Out, aside)
	}
	if err != nil {
		return err
	}
	for _, trial := range r.Trials {
		if err := r.runTrial(ctx, trial); err != nil {
			return r.stoppedEarly(ctx, err)
		}
	}
	return nil
}

// recall gives a case what the store has of its run. A fresh evaluation removes that run instead.
func (r runner) recall(ctx context.Context, c *eval.Case) error {
	if r.req.Fresh {
		c.Result = nil // The log may have given it one.
		return r.Starter().RemoveReAct(ctx, c.Run)
	}
	stored, err := r.Store.Trajectory(ctx, c.Run)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if stored.Status == api.StatusCompleted {
		stored.Result.Steps = append([]api.ReActStep{}, stored.Result.Steps...) // In JSON, none is [].
		c.Result = &stored.Result
	}
	c.FailedBefore = stored.Status == api.StatusFailed
	return err
}

func (r runner) runTrial(ctx context.Context, trial *eval.Trial) error {
	watched, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		begun := func(ctx context.Context) (bool, error) {
			_, err := r.Store.Trajectory(ctx, trial.Cases[0].Run)
			return !errors.Is(err, store.ErrNotFound), nil
		}
		if r.AwaitOutage(watched, healthChecks, healthTimeout, begun) {
			stop(errEngineGone)
		}
	}()

	r.view.Begin(trial)
	open, err := eval.Runner{
		Concurrency: r.req.Concurrency,
		Ask:         r.ask,
		Ended: func(c *eval.Case) error {
			r.view.Update(trial)
			return r.log.Add(c)
		},
	}.Run(watched, trial)
	r.view.End(len(open) > 0 && ctx.Err() != nil)
	if len(open) == 0 {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if errors.Is(err, errEngineGone) || !r.Answers(ctx, healthTimeout) {
		return fmt.Errorf("%w at %s", errEngineGone, r.Address)
	}
	r.cancel(ctx, open)
	return err
}

func (r runner) ask(ctx context.Context, c *eval.Case) (api.ReActResult, error) {
	result, err := r.Starter().ReActOnce(ctx, c.Run, c.Input)
	switch {
	case runs.Refused(err): // The query was checked, so the fault is in what all records share.
		return result, app.Invalid(err)
	case errors.As(err, new(*starter.RunError)):
		return result, eval.Failure{Err: err}
	}
	return result, err
}

// cancel reports no error, since the next evaluation joins a run that goes on, or keeps its result.
func (r runner) cancel(ctx context.Context, open []*eval.Case) {
	ctx, stop := context.WithTimeout(ctx, sessions.CancelTimeout)
	defer stop()
	var all sync.WaitGroup
	for _, c := range open {
		all.Go(func() { _ = r.Starter().CancelReAct(ctx, c.Run) })
	}
	all.Wait()
}

// stoppedEarly adds to an error how far the evaluation got, and how to go on.
func (r runner) stoppedEarly(ctx context.Context, why error) error {
	if runs.Refused(why) {
		return why
	}
	if ctx.Err() != nil {
		why = errors.New("interrupted")
	}
	again := "the same command"
	if r.req.Fresh {
		again += " without --fresh"
	}
	all := len(r.cases())
	return fmt.Errorf("%w\n  stopped with %d of %s finished: %s goes on from there", why, all-len(r.Unfinished()), phrase.Count(all, "run"), again)
}
