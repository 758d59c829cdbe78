package workflows_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/store"
)

// runBatch returns the prompts that a batch sends.
func (r *rig) runBatch(in api.BatchInput) []string {
	r.Helper()
	before := len(r.prompts())
	require.NoError(r, r.launch(api.WorkflowBatch, in).Get(r.ctx, nil))
	return r.prompts()[before:]
}

func TestBatchRunsAgainWhatAChangeReaches(t *testing.T) {
	r := newRig(t, func(modeltest.Request) modeltest.Reply { return modeltest.Text(`{"n": 1}`) })
	in := batchOf(2, 1, task("a", "a{row_number}"), task("b", "b{row_number}"))
	first, last := &in.Chain.Tasks[0], &in.Chain.Tasks[1]
	r.runBatch(in)

	for _, step := range []struct {
		name   string
		change func()
		want   []string
	}{
		{"nothing", func() {}, nil},
		{"what no model sees", func() { in.Concurrency, last.MaxAttempts, in.Rows[0]["unused"] = 2, 5, "x" }, nil},
		{"a prompt", func() { last.Template.UserPromptDefault = "c{row_number}" }, []string{"c1", "c2"}},
		{"a system prompt", func() { last.Template.SystemPromptDefault = "Be brief." }, []string{"c1", "c2"}},
		{"a model", func() { last.Template.Model = "openai/other" }, []string{"c1", "c2"}},
		{"an option", func() { last.Template.Options.Temperature = new(0.5) }, []string{"c1", "c2"}},
		{"a schema", func() { last.ResultSchema = json.RawMessage(numberSchema) }, []string{"c1", "c2"}},
		{"a row", func() { in.Rows[1]["Row Number"] = "9" }, []string{"a9", "c9"}},
		{"the first task", func() { first.Template.Options.MaxTokens = 50 }, []string{"a1", "c1", "a9", "c9"}},
		{"a task less", func() { in.Chain.Tasks = in.Chain.Tasks[:1] }, nil},
	} {
		step.change()
		assert.ElementsMatch(t, step.want, r.runBatch(in), step.name)
	}
	assert.JSONEq(t, `"{\"n\": 1}"`, string(r.stored(store.RunKey{ID: r.name, Row: 1}).Chain.Output), "the output is that of the task that is last now")

	in.Rows = append([]api.Vars{{"Row Number": "0"}}, in.Rows...)
	assert.Contains(t, r.fails(r.launch(api.WorkflowBatch, in), api.ErrorInvalidInput), "row 1 has completed, and is row 2 here")
}

func TestChangeToABatchThatWasStoppedCanBeResumedOrUndone(t *testing.T) {
	r := newRig(t, modeltest.Sequence(
		modeltest.Text("old"), modeltest.Text("old"), modeltest.Reply{Hang: true}, modeltest.Text("old"),
		modeltest.Reply{Hang: true}, modeltest.Text("new"), modeltest.Text("new")))
	in := batchOf(2, 1, task("a", "{row_number}"))
	changed := in
	changed.Model = "openai/other"
	stopChanged := func(atRequest int) {
		run := r.launch(api.WorkflowBatch, changed)
		r.model.Await(t, atRequest)
		r.cancel(run, new(api.BatchResult))
		assert.Nil(t, r.stored(store.RunKey{ID: r.name, Row: 2}).Chain.Output)
	}
	r.runBatch(in)

	stopChanged(3)
	assert.Equal(t, []string{"1"}, r.runBatch(in), "the row that it did not reach has its result")

	stopChanged(5)
	assert.Equal(t, []string{"1", "2"}, r.runBatch(api.BatchInput{ChainInput: api.ChainInput{Resume: true}}))
}

func TestRowsThatDoNotNameTheirModelHadThatOfTheirBatch(t *testing.T) {
	r := newRig(t, echo)
	in := batchOf(1, 1, task("a", "{row_number}"))
	r.runBatch(in)
	_, err := r.store.UpdateRun(r.ctx, store.RunKey{ID: r.name, Row: 1}, func(row *store.Run) error {
		row.Ledger[0].Settings = ""
		return nil
	})
	require.NoError(t, err)

	assert.Empty(t, r.runBatch(in))
	in.Model = "openai/other"
	assert.Equal(t, []string{"1"}, r.runBatch(in))
}
