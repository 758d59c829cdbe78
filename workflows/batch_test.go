package workflows_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/history/v1"
	sdkworker "go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store"
)

func batchOf(rows, concurrency int, tasks ...api.Task) api.BatchInput {
	in := api.BatchInput{ChainInput: chainOf(tasks...), Concurrency: concurrency}
	for n := range rows {
		in.Rows = append(in.Rows, api.Vars{"Row Number": fmt.Sprint(n + 1)})
	}
	return in
}

func TestBadRowFailsAloneAndOnlyItsUnfinishedTasksRunAgain(t *testing.T) {
	var fixed atomic.Bool
	r := newRig(t, func(request modeltest.Request) modeltest.Reply {
		if asked(request) == "b2" && !fixed.Load() {
			return modeltest.Refusal(400, "no")
		}
		return echo(request)
	})
	in := batchOf(4, 2, task("a", "a{row_number}"), task("b", "b{row_number}"))
	in.Rows[3] = api.Vars{"other": "4"}

	var result api.BatchResult
	assert.Equal(t, "2 of 4 rows did not complete", r.fails(r.launch(api.WorkflowBatch, in), api.ErrorRows, &result))
	assert.Equal(t, []int{2, 2, 6}, []int{result.Completed, result.Failed, result.Usage.Requests})
	assert.Contains(t, r.stored(store.RunKey{ID: r.name, Row: 4}).Chain.Error, "no value for {row_number}")
	r.replayLane()

	fixed.Store(true)
	resume := api.BatchInput{ChainInput: api.ChainInput{Resume: true, Model: "openai/other", Vars: api.Vars{"Row Number": "0"}}}
	require.NoError(t, r.launch(api.WorkflowBatch, resume).Get(r.ctx, nil))
	assert.ElementsMatch(t, []string{"b2", "a0", "b0"}, r.prompts()[6:])
	assert.JSONEq(t, `"re: b2"`, string(r.stored(store.RunKey{ID: r.name, Row: 2}).Chain.Output))
}

// replayLane replays the first run of the batch's first lane, and returns how that ended.
func (r *rig) replayLane() enums.EventType {
	r.Helper()
	for _, event := range r.history("") {
		if lane := event.GetChildWorkflowExecutionStartedEventAttributes().GetWorkflowExecution(); lane != nil {
			events := &history.History{Events: r.historyOf(lane.GetWorkflowId(), lane.GetRunId())}
			options := sdkworker.ReplayWorkflowHistoryOptions{OriginalExecution: workflow.Execution{ID: lane.GetWorkflowId()}}
			assert.NoError(r, newReplayer(r.T).ReplayWorkflowHistoryWithOptions(testenv.Silent, events, options))
			r.record("-lane", events)
			return events.Events[len(events.Events)-1].GetEventType()
		}
	}
	require.Fail(r, "the batch has no lane")
	return 0
}

func TestSlowRowHoldsBackNoOtherAndHistoriesStayBounded(t *testing.T) {
	const rows = 30
	release := make(chan struct{})
	r := newRig(t, func(request modeltest.Request) modeltest.Reply {
		return modeltest.Reply{Content: "ok", Hang: asked(request) == "1", Release: release}
	})
	run := r.launch(api.WorkflowBatch, batchOf(rows, 2, task("a", "{row_number}")))

	r.model.Await(t, rows)
	close(release)

	var result api.BatchResult
	require.NoError(t, run.Get(r.ctx, &result))
	assert.Equal(t, rows, result.Completed)
	assert.Len(t, r.prompts(), rows)
	assert.Less(t, len(r.history("")), 30)
}

func TestLaneContinuesAsNew(t *testing.T) {
	r := newRig(t, echo)
	require.NoError(t, r.launch(api.WorkflowBatch, batchOf(22, 1, task("a", "{row_number}"))).Get(r.ctx, nil))
	assert.Len(t, r.prompts(), 22)
	assert.Equal(t, enums.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW, r.replayLane())
}

func TestCancelledBatchLeavesTheRestPending(t *testing.T) {
	r := newRig(t, modeltest.Sequence(modeltest.Text("ok"), modeltest.Reply{Hang: true}))
	run := r.launch(api.WorkflowBatch, batchOf(4, 1, task("a", "{row_number}")))
	r.model.Await(t, 2)

	var result api.BatchResult
	r.cancel(run, &result)

	assert.Equal(t, []int{4, 1, 1, 0}, []int{result.Rows, result.Completed, result.Cancelled, result.Running})
	require.NoError(t, r.launch(api.WorkflowBatch, batchOf(4, 1, task("a", "{row_number}"))).Get(r.ctx, nil))
	assert.Equal(t, "1 2 2 3 4", strings.Join(r.prompts(), " "))
}

func TestWrongKeyStopsABatchEarly(t *testing.T) {
	r := newRig(t, func(modeltest.Request) modeltest.Reply { return modeltest.Refusal(401, "bad key") })
	assert.Contains(t, r.fails(r.launch(api.WorkflowBatch, batchOf(50, 2, task("a", "{row_number}"))), api.ErrorModel), "bad key")
	assert.Len(t, r.prompts(), 6)
}

func TestBatchWithAVariableThatNoRowHasIsRefused(t *testing.T) {
	r := newRig(t, echo)
	assert.Contains(t, r.fails(r.launch(api.WorkflowBatch, batchOf(3, 1, task("a", "{txet}"))), api.ErrorInvalidInput), "{txet} in task a (there is only Row Number)")
	assert.Empty(t, r.prompts())

	in := batchOf(0, 1, task("a", "{txet}"))
	in.Rows = []api.Vars{{"txet": "1"}, {}}
	r.fails(r.launch(api.WorkflowBatch, in), api.ErrorRows)
	in.Rows[1]["txet"] = "2"
	require.NoError(t, r.launch(api.WorkflowBatch, in).Get(r.ctx, nil), "a row can be fixed")
	assert.Equal(t, []string{"1", "2"}, r.prompts())
}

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
