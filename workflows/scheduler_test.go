package workflows_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/temporal/wire"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm/openai"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

// submit leaves a pending run in the store, whose one task has the name for its prompt.
func (r *rig) submit(name string, priority int, model string) {
	r.Helper()
	_, err := r.store.UpdateRun(r.ctx, store.RunKey{ID: r.name + name}, func(run *store.Run) error {
		run.Chain, run.Model = api.Chain{Name: name, Priority: priority, Status: pending, Tasks: []api.Task{task(name)}}, model
		return nil
	})
	require.NoError(r, err)
}

// schedule starts a scheduler of the user's own, and has the worker watch the store for it.
func (r *rig) schedule(in api.SchedulerInput) {
	r.Helper()
	r.launch(api.WorkflowScheduler, in)
	r.eventually("the scheduler is listed", func() bool {
		list, err := temporal.ListWorkflow(r.ctx, &workflowservice.ListWorkflowExecutionsRequest{Query: fmt.Sprintf("WorkflowId = %q", r.name)})
		return err == nil && len(list.GetExecutions()) > 0
	})
	r.config.Scheduler = new(api.SchedulerInput)
	r.restartWorker()
}

func (r *rig) runsAre(status api.Status, n int) {
	r.Helper()
	r.eventually(fmt.Sprintf("%d runs are %s", n, status), func() bool {
		runs, err := r.store.Runs(r.ctx, status, 0)
		return err == nil && len(runs) == n
	})
}

func TestSchedulerGoesByPriorityAndFailsABadRunAlone(t *testing.T) {
	r := newRig(t, echo)
	r.submit("low", 0, "")
	r.submit("bad", 9, "absent/model")
	r.submit("high", 5, "")
	r.submit("tie", 5, "")
	r.submit(strings.Repeat("x", 2000), 9, "")

	r.schedule(api.SchedulerInput{MaxRunning: 1})

	r.runsAre(completed, 3)
	r.runsAre(failed, 2)
	assert.Equal(t, []string{"high", "tie", "low"}, r.prompts())
	assert.Contains(t, r.stored(store.RunKey{ID: r.name + "bad"}).Chain.Error, `strategy "absent"`)
}

func TestFullStrategyHoldsBackOnlyItsOwnUntilARunIsTerminated(t *testing.T) {
	r := newRig(t, func(request modeltest.Request) modeltest.Reply {
		return modeltest.Reply{Content: "ok", Hang: asked(request) == "first"}
	})
	other, err := openai.New(openai.Config{BaseURL: r.model.URL})
	require.NoError(t, err)
	r.options = append(r.options, worker.WithProvider("other", other))
	r.submit("first", 3, "")
	r.submit("second", 2, "openai/big")
	r.submit("elsewhere", 1, "other/small")

	r.schedule(api.SchedulerInput{PerStrategy: map[string]int{"OpenAI": 1}})

	r.runsAre(completed, 1)
	r.model.Await(t, 2)
	assert.ElementsMatch(t, []string{"first", "elsewhere"}, r.prompts())
	require.NoError(t, temporal.TerminateWorkflow(r.ctx, r.name+"first", "", "stuck"))
	r.runsAre(completed, 2)
	r.runsAre(cancelled, 1)
}

func TestTwoSchedulersRunEachChainOnce(t *testing.T) {
	r := newRig(t, echo)
	var names []string
	for n := range 8 {
		names = append(names, fmt.Sprint("n", n))
		r.submit(names[n], 0, "")
	}
	config := r.config
	config.TaskQueue, config.DataDir, config.Scheduler = r.name+"-2", t.TempDir(), new(api.SchedulerInput)
	second, err := worker.New(temporal, r.store, config, r.options...)
	require.NoError(t, err)
	defer second.Stop()

	r.schedule(api.SchedulerInput{})
	require.NoError(t, second.Start())

	r.runsAre(completed, len(names))
	assert.ElementsMatch(t, names, r.prompts())
}

func TestSchedulerContinuesAsNewWithItsLimits(t *testing.T) {
	r := newRig(t, echo)
	first := r.launch(api.WorkflowScheduler, api.SchedulerInput{MaxRunning: 7}).GetRunID()

	r.eventually("it continues as new", func() bool {
		assert.NoError(t, temporal.SignalWorkflow(r.ctx, r.name, "", wire.SignalDispatch, 42))
		description, err := temporal.DescribeWorkflowExecution(r.ctx, r.name, first)
		return err == nil && description.GetWorkflowExecutionInfo().GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW
	})

	input := r.history("")[0].GetWorkflowExecutionStartedEventAttributes().GetInput()
	assert.JSONEq(t, `{"max_running": 7}`, string(input.GetPayloads()[0].GetData()))
}
