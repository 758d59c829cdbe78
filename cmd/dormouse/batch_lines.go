package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// failuresListed is how many of a batch's failed rows are named.
const failuresListed = 5

// rowLine is a row's line of output. All its keys but the last two are always there.
type rowLine struct {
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

// rowLines writes a batch's rows in order, each once.
type rowLines struct {
	client *starter.Client
	id     string
	last   int // the last row written
	unseen int // how many of those written have a file that a model could not be shown
}

// writeEnded writes rows up to the first that has yet to end.
func (l *rowLines) writeEnded(ctx context.Context, w io.Writer) error {
	return l.each(ctx, api.Status.Ended, func(line rowLine) error { return render.JSONLine(w, line) })
}

// writeRest writes the rows that are left, however they stand.
func (l *rowLines) writeRest(ctx context.Context, w io.Writer) error {
	return l.each(ctx, anyStatus, func(line rowLine) error { return render.JSONLine(w, line) })
}

// writeDocument writes the result with the rows inside it, without holding them in memory.
func (l *rowLines) writeDocument(ctx context.Context, w io.Writer, result api.BatchResult) error {
	var part bytes.Buffer
	if err := render.JSON(&part, result); err != nil {
		return err
	}
	fmt.Fprintf(w, "%s,\n  \"outcomes\": [", bytes.TrimSuffix(part.Bytes(), []byte("\n}\n")))
	separator := ""
	err := l.each(ctx, anyStatus, func(line rowLine) error {
		part.Reset()
		if err := render.JSONLine(&part, line); err != nil {
			return err
		}
		_, err := fmt.Fprintf(w, "%s\n    %s", separator, bytes.TrimSpace(part.Bytes()))
		separator = ","
		return err
	})
	if err == nil {
		_, err = fmt.Fprint(w, "\n  ]\n}\n")
	}
	return err
}

func anyStatus(api.Status) bool { return true }

func (l *rowLines) each(ctx context.Context, while func(api.Status) bool, write func(rowLine) error) error {
	var head store.Run
	for row, err := range l.client.Rows(ctx, l.id, l.last) {
		if err != nil || !while(row.Chain.Status) {
			return err
		}
		if head.ID == "" {
			if head, err = l.client.Run(ctx, l.id); err != nil {
				return err
			}
		}
		line := lineOf(row, head.Chain)
		if err := write(line); err != nil {
			return err
		}
		if len(line.Unseen) > 0 {
			l.unseen++
		}
		l.last = row.Row
	}
	return nil
}

func lineOf(row store.Run, batch api.Chain) rowLine {
	line := rowLine{ID: rowID(row), Row: row.Row, Status: row.Chain.Status, Output: row.Chain.Output, Usage: row.Chain.Usage}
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

// resultsOf has a key for each of the batch's tasks. A completed row may also have the results of
// tasks that are gone, if an earlier release ran it.
func resultsOf(row, batch api.Chain) map[string]json.RawMessage {
	results, unmatched := map[string]json.RawMessage{}, slices.Clone(row.Tasks)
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

// listFailures names the first few rows that failed, and why they did.
func (l *rowLines) listFailures(ctx context.Context, w io.Writer, tally api.Tally) error {
	if tally.Failed == 0 {
		return nil
	}
	listed := 0
	for row, err := range l.client.Rows(ctx, l.id, 0) {
		if err != nil {
			return err
		}
		if row.Chain.Status != api.StatusFailed {
			continue
		}
		fmt.Fprintf(w, "  row %d: %s\n", row.Row, render.Line(row.Chain.Error, 300))
		if listed++; listed == min(tally.Failed, failuresListed) {
			break
		}
	}
	if more := tally.Failed - listed; more > 0 {
		render.Note(w, "  and %s", render.Count(more, "more row"))
	}
	return nil
}
