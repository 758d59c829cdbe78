// Package results reads what runs and batches have come to, as users get it: a list of the runs, and a
// line of JSON for each row. It changes nothing, and its memory does not grow with a batch's rows.
package results

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"slices"
	"sync"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/text/outfile"
	"github.com/dormouse/dormouse/internal/text/plainjson"
	"github.com/dormouse/dormouse/store"
)

// Source reads runs and rows as they stand. A client of package starter is one.
type Source interface {
	Runs(ctx context.Context) ([]store.RunSummary, error)
	Run(ctx context.Context, id string) (store.Run, error)
	Rows(ctx context.Context, id string, after int) iter.Seq2[store.Run, error]
	Tally(ctx context.Context, id string) (api.Tally, error)
}

// Summary is a run in a list of them. A batch has a tally.
type Summary struct {
	store.RunSummary
	Tally *api.Tally `json:"tally,omitempty"`
}

// List returns every run and batch, the newest first.
func List(ctx context.Context, source Source) ([]Summary, error) {
	runs, err := source.Runs(ctx)
	if err != nil {
		return nil, err
	}
	list := make([]Summary, len(runs))
	for i, run := range runs {
		list[i].RunSummary = run
		if !run.Batch {
			continue
		}
		tally, err := source.Tally(ctx, run.ID)
		if err != nil {
			return nil, err
		}
		list[i].Tally = &tally
	}
	return list, nil
}

// Failures returns the first few rows of a batch that failed.
func Failures(ctx context.Context, source Source, id string, tally api.Tally) (failed []store.Run, _ error) {
	const most = 5
	if tally.Failed == 0 {
		return nil, nil
	}
	for row, err := range source.Rows(ctx, id, 0) {
		if err != nil {
			return failed, err
		}
		if row.Chain.Status == api.StatusFailed {
			failed = append(failed, row)
		}
		if len(failed) == min(tally.Failed, most) {
			break
		}
	}
	return failed, nil
}

// Line is a row's line of output. All its keys but the last two are always there.
type Line struct {
	ID      any                        `json:"id"`
	Row     int                        `json:"row"`
	Status  api.Status                 `json:"status"`
	Output  json.RawMessage            `json:"output"`
	Error   *string                    `json:"error"`
	Usage   api.Usage                  `json:"usage"`
	Results map[string]json.RawMessage `json:"results,omitzero"`
	// Unseen names the row's pictures and PDFs that a model could not be shown.
	Unseen []string `json:"unseen,omitempty"`
}

// AreLines reports whether a file's content starts as a batch's output does.
func AreLines(content io.Reader) bool {
	var first Line
	return json.NewDecoder(content).Decode(&first) == nil && first.Row > 0 && first.Status != "" && first.Output != nil
}

// Lines writes a batch's rows in order, each once: a call goes on where the last one stopped. Past the rows of a
// trial it writes only those that an earlier run has brought to an end.
type Lines struct {
	// Unseen counts the rows written that have a file which a model could not be shown.
	Unseen int

	source Source
	id     string
	last   int // the last row written
}

// NewLines returns the lines of the batch with this id, of which none is written yet.
func NewLines(source Source, id string) *Lines { return &Lines{source: source, id: id} }

// WriteEnded writes rows up to the first that has yet to end.
func (l *Lines) WriteEnded(ctx context.Context, w io.Writer) error {
	return l.write(ctx, w, api.Status.Ended)
}

// WriteRest writes the rows that are left, however they stand.
func (l *Lines) WriteRest(ctx context.Context, w io.Writer) error { return l.write(ctx, w, anyStatus) }

func (l *Lines) write(ctx context.Context, w io.Writer, while func(api.Status) bool) error {
	return outfile.Buffered(w, func(w io.Writer) error {
		return l.each(ctx, while, func(line Line) error { return plainjson.WriteLine(w, line) })
	})
}

// WriteDocument writes the batch's result as one JSON object, with the rows that are left under "outcomes".
func (l *Lines) WriteDocument(ctx context.Context, w io.Writer, result api.BatchResult) error {
	out := bufio.NewWriter(w) // It keeps the first error for Flush.
	var part bytes.Buffer
	if err := plainjson.Write(&part, result); err != nil {
		return err
	}
	fmt.Fprintf(out, "%s,\n  \"outcomes\": [", bytes.TrimSuffix(part.Bytes(), []byte("\n}\n")))
	separator := ""
	err := l.each(ctx, anyStatus, func(line Line) error {
		part.Reset()
		if err := plainjson.WriteLine(&part, line); err != nil {
			return err
		}
		_, err := fmt.Fprintf(out, "%s\n    %s", separator, bytes.TrimSpace(part.Bytes()))
		separator = ","
		return err
	})
	if err != nil {
		return err
	}
	fmt.Fprint(out, "\n  ]\n}\n")
	return out.Flush()
}

func anyStatus(api.Status) bool { return true }

// each gives write the line of each row that is left, for as long as while accepts the rows' statuses.
func (l *Lines) each(ctx context.Context, while func(api.Status) bool, write func(Line) error) error {
	readBatch := sync.OnceValues(func() (store.Run, error) { return l.source.Run(ctx, l.id) }) // Most calls find no new row.
	for row, err := range l.source.Rows(ctx, l.id, l.last) {
		if err != nil || !while(row.Chain.Status) {
			return err
		}
		batch, err := readBatch()
		if err != nil {
			return err
		}
		if batch.Limit > 0 && row.Row > batch.Limit && !row.Chain.Status.Ended() {
			continue
		}
		line := lineOf(row, batch.Chain)
		if err := write(line); err != nil {
			return err
		}
		if len(line.Unseen) > 0 {
			l.Unseen++
		}
		l.last = row.Row
	}
	return nil
}

func lineOf(row store.Run, batch api.Chain) Line {
	line := Line{ID: rowID(row), Row: row.Row, Status: row.Chain.Status, Output: row.Chain.Output, Usage: row.Chain.Usage}
	if line.Status == api.StatusRunning && batch.Status.Ended() { // The batch was terminated.
		line.Status = api.StatusCancelled
	}
	if row.Chain.Error != "" {
		line.Error = &row.Chain.Error
	}
	for i, ledger := range row.Ledger[:min(len(row.Ledger), len(row.Chain.Tasks))] {
		if ledger.Stale {
			row.Chain.Tasks[i] = api.Task{}
		}
	}
	if results := resultsOf(row.Chain, batch); len(results) > 1 {
		line.Results = results
	}
	for _, task := range row.Chain.Tasks {
		line.Unseen = append(line.Unseen, task.Unseen...)
	}
	line.Unseen = slices.Compact(slices.Sorted(slices.Values(line.Unseen)))
	return line
}

// rowID is the row's own id, or else its number.
func rowID(row store.Run) any {
	switch {
	case row.Label != nil:
		return row.Label
	case row.Vars["id"] != "": // The row came in a workflow's input, which has no labels.
		return row.Vars["id"]
	}
	return row.Row
}

// resultsOf has a key for each of the batch's tasks. A completed row may also have the results of
// tasks that are gone, if an earlier release ran it.
func resultsOf(row, batch api.Chain) map[string]json.RawMessage {
	results := map[string]json.RawMessage{}
	unmatched := slices.Clone(row.Tasks)
	add := func(task api.Task) {
		name := task.Name()
		if _, taken := results[name]; taken { // Two tasks of one template, with no ids.
			name = fmt.Sprintf("%s#%d", name, len(results)+1)
		}
		results[name] = task.Value()
	}
	for _, task := range batch.Tasks { // Only the batch knows whether a task is typed.
		task.Status = api.StatusPending
		if i := slices.IndexFunc(unmatched, func(own api.Task) bool { return own.Name() == task.Name() }); i >= 0 {
			task.Status, task.Result = unmatched[i].Status, unmatched[i].Result
			unmatched = slices.Delete(unmatched, i, i+1)
		}
		add(task)
	}
	if row.Status == api.StatusCompleted {
		for _, task := range unmatched {
			add(task)
		}
	}
	return results
}
