package results

import (
	"bytes"
	"context"
	"encoding/json"
	"iter"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// stored is a batch and its rows.
type stored struct {
	Source
	batch store.Run
	rows  []store.Run
}

func (s *stored) Run(context.Context, string) (store.Run, error) { return s.batch, nil }

func (s *stored) Rows(_ context.Context, _ string, after int) iter.Seq2[store.Run, error] {
	return func(yield func(store.Run, error) bool) {
		for _, row := range s.rows[after:] {
			if !yield(row, nil) {
				return
			}
		}
	}
}

func batchOf(statuses ...api.Status) *stored {
	s := &stored{batch: store.Run{Chain: api.Chain{Status: api.StatusRunning}}}
	for i, status := range statuses {
		s.rows = append(s.rows, store.Run{RunKey: store.RunKey{Row: i + 1}, Chain: api.Chain{Status: status}})
	}
	return s
}

func TestRowsAreWrittenInOrderAndEachOnce(t *testing.T) {
	source := batchOf(api.StatusCompleted, api.StatusRunning, api.StatusFailed)
	lines := NewLines(source, "b")
	var ended, rest bytes.Buffer
	require.NoError(t, lines.WriteEnded(t.Context(), &ended))
	require.NoError(t, lines.WriteEnded(t.Context(), &ended))
	assert.Regexp(t, `^\{"id":1,"row":1,"status":"completed","output":null,"error":null,.*\}\n$`, ended.String())

	source.batch.Chain.Status = api.StatusCancelled // It was terminated, and left row 2 running.
	require.NoError(t, lines.WriteDocument(t.Context(), &rest, api.BatchResult{ID: "b"}))
	var document struct {
		ID       string
		Outcomes []Line
	}
	require.NoError(t, json.Unmarshal(rest.Bytes(), &document))
	assert.Equal(t, "b", document.ID)
	require.Len(t, document.Outcomes, 2)
	assert.Equal(t, []api.Status{api.StatusCancelled, api.StatusFailed}, []api.Status{document.Outcomes[0].Status, document.Outcomes[1].Status})
}

func TestALineHasEachTasksResultButNoneThatIsStale(t *testing.T) {
	done := func(name, result string) api.Task {
		return api.Task{TemplateName: name, Status: api.StatusCompleted, Result: result}
	}
	batch := api.Chain{Tasks: []api.Task{{TemplateName: "t"}, {TemplateName: "t"}, {TemplateName: "changed"}}}
	row := store.Run{
		Label:  json.RawMessage("70"),
		Chain:  api.Chain{Status: api.StatusPending, Tasks: []api.Task{done("t", "one"), done("t", "two"), done("changed", "old")}},
		Ledger: []store.TaskLedger{{}, {}, {Stale: true}},
	}
	line := lineOf(row, batch)
	written, err := json.Marshal([]any{line.ID, line.Results})
	require.NoError(t, err)
	assert.JSONEq(t, `[70, {"t": "one", "t#2": "two", "changed": null}]`, string(written))
}

func TestOnlyTheFirstFailuresAreListed(t *testing.T) {
	source := batchOf(append([]api.Status{api.StatusCompleted}, slices.Repeat([]api.Status{api.StatusFailed}, 7)...)...)
	failed, err := Failures(t.Context(), source, "b", api.Tally{Failed: 7})
	require.NoError(t, err)
	assert.Equal(t, source.rows[1:6], failed)
}
