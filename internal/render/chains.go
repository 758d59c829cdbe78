package render

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/chain/results"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/internal/text/plainjson"
	"github.com/dormouse/dormouse/store"
)

const descriptionWidth = 60

// TaskEnd writes the line for a task that has ended. One that was kept cost this run nothing.
func TaskEnd(w io.Writer, task api.Task, kept bool) {
	facts := costs(task.LatencyMS, task.Usage)
	if kept {
		facts = []string{"kept from before"}
	}
	if len(task.Unseen) > 0 {
		facts = append(facts, "the model could not be shown "+names(task.Unseen, 0, namesShown))
	}
	fmt.Fprintln(w, "  "+paletteFor(w).task(task, facts))
}

func (p palette) task(task api.Task, facts []string) string {
	name := p.paint(bold, Line(task.Name(), 0))
	if task.Status != "" {
		name += " "
	}
	return name + p.status(task.Status, facts)
}

// ChainSummary writes the line that closes a run.
func ChainSummary(w io.Writer, run api.Chain) {
	done := store.Run{Chain: run}.Summary().Done
	tasks := phrase.Count(len(run.Tasks), "task")
	if done < len(run.Tasks) {
		tasks = fmt.Sprintf("%d of %s", done, tasks)
	}
	fmt.Fprintln(w, paletteFor(w).status(run.Status, append([]string{tasks}, costs(run.LatencyMS, run.Usage)...)))
}

// BatchSummary writes the line that closes a batch.
func BatchSummary(w io.Writer, status api.Status, t api.Tally) {
	facts := []string{phrase.Count(t.Rows, "row")}
	count := func(n int, what api.Status) {
		if n > 0 {
			facts = append(facts, humanize.Comma(int64(n))+" "+string(what))
		}
	}
	if t.Completed < t.Rows {
		count(t.Completed, api.StatusCompleted)
		count(t.Failed, api.StatusFailed)
		count(t.Cancelled, api.StatusCancelled)
		count(t.Running, api.StatusRunning)
		count(t.Rows-t.Completed-t.Failed-t.Cancelled-t.Running, api.StatusPending)
	}
	fmt.Fprintln(w, paletteFor(w).status(status, append(facts, costs(0, t.Usage)...)))
}

// Trial says what all the rows would cost, if a batch was a trial.
func Trial(w io.Writer, result api.BatchResult) {
	if result.Limit == 0 || result.Estimate.Requests == 0 {
		return
	}
	whole := result.Estimate
	whole.Unreported = 0 // A trial has estimates for those.
	Note(w, "that was a trial of %s: at its rate, all %s would use about %s",
		phrase.Count(result.Limit, "row"), phrase.Count(result.Rows, "row"), strings.TrimPrefix(cost(whole), "~"))
	if result.Status == api.StatusCompleted {
		Note(w, "to keep these and run the rest: dormouse chain resume %s", phrase.Quote(result.ID))
	}
}

func (p palette) status(status api.Status, facts []string) string {
	return p.paint(statusStyles[status], Line(string(status), 0)) + p.paint(dim, strings.Join(append([]string{""}, facts...), " · "))
}

func costs(latencyMS float64, usage api.Usage) (facts []string) {
	switch {
	case latencyMS >= 60_000:
		facts = append(facts, roughly(time.Duration(latencyMS)*time.Millisecond))
	case latencyMS >= 1000:
		facts = append(facts, fmt.Sprintf("%.1fs", latencyMS/1000))
	case latencyMS > 0:
		facts = append(facts, fmt.Sprintf("%.0fms", latencyMS))
	}
	if usage.Requests > 1 {
		facts = append(facts, phrase.Count(usage.Requests, "request"))
	}
	if usage.Requests > 0 {
		facts = append(facts, tokensInAndOut(usage))
	}
	if usage.USD > 0 {
		facts = append(facts, dollars(usage.USD))
	}
	return facts
}

// KeptRows says what became of the rows that an earlier batch had completed.
func KeptRows(w io.Writer, kept, again int) {
	if kept > 0 {
		Note(w, "%s kept from before", phrase.Count(kept, "completed row"))
	}
	if again > 0 {
		Note(w, "%s to run again, as the chain or the row has changed", phrase.Count(again, "completed row"))
	}
}

// FailedRows writes why some of a batch's rows failed, and counts the others that did.
func FailedRows(w io.Writer, rows []store.Run, tally api.Tally) {
	for _, row := range rows {
		why := row.Chain.Error
		if row.Key != "" && row.Unreadable == "" { // The error of a file that cannot be read names it.
			why = row.Key + ": " + why
		}
		fmt.Fprintf(w, "  row %d: %s\n", row.Row, Line(why, 300))
	}
	if more := tally.Failed - len(rows); more > 0 {
		Note(w, "  and %s", phrase.Count(more, "more row"))
	}
}

// Cancelling says that Ctrl-C is cancelling a run. It first takes away the bar, unless that is nil.
func Cancelling(w io.Writer, progress *Progress) {
	if progress != nil {
		progress.Clear()
	}
	Note(w, "cancelling; Ctrl-C again leaves at once")
}

// Run writes a single run with its tasks' results, or a saved chain, which is a run with no id.
func Run(w io.Writer, run store.Run) {
	tasksOf(w, run)
	if run.ID != "" {
		fmt.Fprintln(w)
		ChainSummary(w, run.Chain)
		whyStopped(w, run)
	}
}

// Batch writes a batch's tasks and its tally.
func Batch(w io.Writer, batch store.Run, tally api.Tally) {
	tasksOf(w, batch)
	fmt.Fprintln(w)
	BatchSummary(w, batch.Chain.Status, tally)
	if batch.Limit > 0 {
		Note(w, "its last run was a trial of %s", phrase.Count(batch.Limit, "row"))
	}
	if batch.Budget != (api.Budget{}) {
		Note(w, "it has used %s, of a budget of %s", cost(batch.Spent), batch.Budget)
	}
	if tally.Failed == 0 {
		whyStopped(w, batch)
	}
}

// whyStopped writes why a run stopped, unless one of its tasks has said so.
func whyStopped(w io.Writer, run store.Run) {
	taskFailed := slices.ContainsFunc(run.Chain.Tasks, func(t api.Task) bool { return t.Status == api.StatusFailed })
	if why := cmp.Or(run.Unreadable, run.Chain.Error); why != "" && !taskFailed {
		Note(w, "%s", why)
	}
}

// tasksOf writes a run's tasks in the order in which they run, each with its model and whatever came of it.
func tasksOf(w io.Writer, run store.Run) {
	p := paletteFor(w)
	fmt.Fprintln(w, p.title(run.Chain.Name, run.Chain.Description))
	for _, task := range chain.InOrder(run.Chain.Tasks) {
		if task.Status == api.StatusPending && (run.ID == "" || run.Concurrency > 0) {
			task.Status = "" // The tasks of a saved chain or a batch are only a pattern, and never run themselves.
		}
		var facts []string
		if task.Template != nil && task.Template.Model != "" {
			facts = append(facts, Line(modelOf(*task.Template), 0))
		}
		if len(task.Needs) > 0 {
			facts = append(facts, "needs "+Line(strings.Join(task.Needs, ", "), 0))
		}
		if task.ResultSchema != nil || task.ResultClassName != "" {
			facts = append(facts, cmp.Or(Line(task.ResultClassName, 0), "typed"))
		}
		facts = append(facts, costs(task.LatencyMS, task.Usage)...)
		fmt.Fprintln(w, "\n"+p.task(task, facts))
		p.indent(w, plain, task.Result)
		p.indent(w, red, task.Error)
	}
}

// Template writes a template whole.
func Template(w io.Writer, t api.Template) {
	p := paletteFor(w)
	fmt.Fprintln(w, p.title(t.Name, t.Description))
	var options strings.Builder
	_ = plainjson.WriteLine(&options, t.Options) // Its numbers came from JSON.
	priority := ""
	if t.Priority != 0 {
		priority = strconv.Itoa(t.Priority)
	}
	for _, part := range [][2]string{
		{"model", modelOf(t)}, {"priority", priority},
		{"options", strings.TrimPrefix(options.String(), "{}")}, {"MCP tools", strings.Join(t.MCPTools, ", ")},
		{"system prompt id", t.SystemPromptID}, {"system prompt", t.SystemPromptDefault},
		{"user prompt id", t.UserPromptID}, {"user prompt", t.UserPromptDefault},
	} {
		if strings.TrimSpace(part[1]) != "" {
			fmt.Fprintln(w, p.paint(dim, part[0]))
			p.indent(w, plain, part[1])
		}
	}
}

func (p palette) title(name, description string) string {
	if description == "" {
		return p.paint(bold, Line(name, 0))
	}
	return p.paint(bold, Line(name, 0)) + p.paint(dim, " · "+Line(description, 0))
}

// indent keeps text from the margin, where it could pass for a heading.
func (p palette) indent(w io.Writer, s style, text string) {
	for line := range strings.Lines(strings.TrimRight(Clean(text), "\n")) {
		fmt.Fprintln(w, "  "+p.paint(s, strings.TrimSuffix(line, "\n")))
	}
}

func modelOf(t api.Template) string {
	if t.Strategy == "" {
		return t.Model
	}
	return t.Strategy + "/" + t.Model
}

// Templates writes a table of templates.
func Templates(w io.Writer, templates []api.Template) {
	rows := [][]entry{heading("TEMPLATE", "MODEL", "DESCRIPTION")}
	for _, t := range templates {
		rows = append(rows, []entry{{Line(t.Name, 0), bold}, {cmp.Or(Line(modelOf(t), 40), "-"), plain}, {Line(t.Description, descriptionWidth), plain}})
	}
	writeTable(w, rows)
}

// ChainsAndRuns writes a table of the saved chains and one of the runs, each only if there are any. Times
// are as seen from now.
func ChainsAndRuns(w io.Writer, chains []api.Chain, runs []results.Summary, now time.Time) {
	if len(chains) > 0 {
		savedChains(w, chains)
	}
	if len(chains) > 0 && len(runs) > 0 {
		fmt.Fprintln(w)
	}
	if len(runs) > 0 {
		chainRuns(w, runs, now)
	}
}

func savedChains(w io.Writer, chains []api.Chain) {
	rows := [][]entry{heading("CHAIN", "TASKS", "DESCRIPTION")}
	for _, c := range chains {
		rows = append(rows, []entry{{Line(c.Name, 0), bold}, {strconv.Itoa(len(c.Tasks)), plain}, {Line(c.Description, descriptionWidth), plain}})
	}
	writeTable(w, rows)
}

func chainRuns(w io.Writer, runs []results.Summary, now time.Time) {
	rows := [][]entry{heading("RUN", "CHAIN", "STATUS", "DONE", "TOKENS", "UPDATED")}
	for _, r := range runs {
		done, usage := fmt.Sprintf("%d/%s", r.Done, phrase.Count(r.Tasks, "task")), r.Usage
		if r.Tally != nil {
			done, usage = humanize.Comma(int64(r.Tally.Completed))+"/"+phrase.Count(r.Tally.Rows, "row"), r.Tally.Usage
		}
		rows = append(rows, []entry{
			{Line(r.ID, 0), bold}, {Line(r.Name, 40), plain}, {Line(string(r.Status), 0), statusStyles[r.Status]},
			{done, plain}, {totalTokens(usage), plain}, {relative(r.UpdatedAt, now), plain},
		})
	}
	writeTable(w, rows)
}
