package render

import (
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/react/eval"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/store"
)

const stepWidth = 200

// Step writes an action and the start of its observation.
func Step(w io.Writer, step api.ReActStep) {
	p := paletteFor(w)
	fmt.Fprintf(w, "%s %s\n    %s\n", p.paint(dim, fmt.Sprintf("%3d", step.Step)), p.paint(cyan, Line(step.ActionLine, stepWidth)),
		p.paint(dim, "Observation: "+Line(step.Observation, stepWidth)))
}

// TrialView shows the trials of an evaluation as they go, each with a bar of its own.
type TrialView struct {
	w        io.Writer
	progress *Progress
}

// NewTrialView returns a view that has shown nothing yet.
func NewTrialView(w io.Writer) *TrialView { return &TrialView{w: w} }

// Begin names a trial's model, and says how many of its records need no run.
func (v *TrialView) Begin(trial *eval.Trial) {
	Note(v.w, "%s · %s", trial.Model, phrase.Count(len(trial.Cases), "record"))
	if kept := trial.Tally().Completed; kept > 0 {
		Note(v.w, "%s kept from before: --fresh asks again", phrase.Count(kept, "finished record"))
	}
	v.progress = NewProgress(v.w)
	v.Update(trial)
}

// Update shows how far the trial has got.
func (v *TrialView) Update(trial *eval.Trial) { v.progress.Update(trial.Tally(), time.Now()) }

// End takes the bar away, and says so if the runs under way are being cancelled.
func (v *TrialView) End(cancelling bool) {
	v.progress.Clear()
	if cancelling {
		Cancelling(v.w, nil)
	}
}

// Comparison writes a table of an adapter beside its base. A change has a colour only if its test
// tells it from chance.
func Comparison(w io.Writer, c eval.Comparison) {
	const significant = 0.05
	share := func(s eval.Summary, metric int) entry {
		interval := s.Intervals.List()[metric]
		return entry{fmt.Sprintf("%5.1f%% [%.1f, %.1f]", 100*s.List()[metric], 100*interval[0], 100*interval[1]), plain}
	}
	rows := [][]entry{heading("METRIC", "BASE", "ADAPTER", "CHANGE", "GAINED", "LOST", "P")}
	for metric, d := range c.Difference.List() {
		change := entry{fmt.Sprintf("%+6.1f [%+.1f, %+.1f]", 100*d.Change, 100*d.Interval[0], 100*d.Interval[1]), plain}
		switch {
		case d.P < significant && d.Change > 0:
			change.style = green
		case d.P < significant:
			change.style = red
		}
		p := fmt.Sprintf("%.3f", d.P)
		if d.P < 0.001 {
			p = "<0.001"
		}
		rows = append(rows, []entry{
			{eval.Names[metric], bold}, share(c.Base, metric), share(c.Adapter, metric), change,
			{humanize.Comma(int64(d.Gained)), plain}, {humanize.Comma(int64(d.Lost)), plain}, {p, plain},
		})
	}
	writeTable(w, rows)
	fmt.Fprintln(w)
	Note(w, "%s · 95%% confidence intervals in brackets · P is McNemar's exact test", phrase.Count(c.Records, "record"))
}

var (
	queryLane  = lane{label: "query", gutter: ">", margin: blue, text: bold, apart: true}
	modelLane  = lane{label: "model", gutter: "│", margin: cyan}
	answerLane = lane{label: "answer", gutter: "┃", margin: green, text: bold, apart: true}
)

// Trajectory writes a ReAct run: each action as it went back to the model, how the run ended, and its
// line of [Trajectories].
func Trajectory(w io.Writer, run store.Trajectory, now time.Time) error {
	stream := NewStream(w)
	stream.page.show(queryLane, run.Input.Query)
	for _, step := range run.Result.Steps {
		stream.page.show(modelLane, step.ActionPrefix)
		stream.page.show(resultLane, step.Observation)
	}
	if run.Generations > len(run.Result.Steps) {
		stream.page.show(modelLane, run.Result.LastGeneration)
	}
	stream.page.show(answerLane, run.Result.FinalAnswer)
	stream.page.show(warningLane, run.Result.Error)
	if err := stream.Close(); err != nil {
		return err
	}
	fmt.Fprintln(w)
	Trajectories(w, []store.Trajectory{run}, now)
	return nil
}

// Trajectories writes a table of ReAct runs, with times as seen from now.
func Trajectories(w io.Writer, runs []store.Trajectory, now time.Time) {
	rows := [][]entry{heading("ID", "STATUS", "STEP", "MODEL", "TOKENS", "UPDATED", "QUERY", "ANSWER")}
	for _, run := range runs {
		answer := entry{"-", dim}
		if run.Result.Completed {
			answer = entry{Line(run.Result.FinalAnswer, 20), plain}
		}
		rows = append(rows, []entry{
			{Line(run.ID, 0), bold},
			{Line(string(run.Status), 0), statusStyles[run.Status]},
			{strconv.Itoa(run.Generations), plain},
			{Line(run.Input.Model, 40), plain},
			{totalTokens(run.Usage), plain},
			{relative(run.UpdatedAt, now), plain},
			{Line(run.Input.Query, 30), plain},
			answer,
		})
	}
	writeTable(w, rows)
}
