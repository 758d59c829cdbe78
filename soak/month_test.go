package soak_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/mock"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/activities"
	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/job/budget"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/openai"
	"github.com/dormouse/dormouse/store/sqlite"
	"github.com/dormouse/dormouse/workflows"
)

const (
	steps  = 5000
	month  = 30 * 24 * time.Hour
	window = 4000
	// stepsPerRun is when the stand-in for Temporal's server suggests continuing as new.
	stepsPerRun = 250
)

// run is what one run of the workflow came to.
type run struct{ history, request, heap int }

// Only the SDK's test server can skip time. The workflow, the activities, Python and the store are real.
func TestWatcherLivesForAMonthInBoundedRoom(t *testing.T) {
	testenv.UsePickler()
	w := newWatcher(t)
	began := w.now()
	var runs []run
	var result api.TurnResult
	for args := []any{api.TurnInput{Prompt: "watch"}}; args != nil; {
		w.current = run{}
		args = w.live(args, &result)
		w.model.Forget()
		runtime.GC()
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		w.current.heap = int(memory.HeapAlloc)
		runs = append(runs, w.current)
	}

	assert.Equal(t, api.StatusCompleted, result.Status)
	assert.Equal(t, steps+1, result.Steps)
	assert.Equal(t, "5000", string(result.Output), "every cell ran once, in one namespace")
	assert.WithinDuration(t, began.Add(month), w.now(), 24*time.Hour)
	assert.Greater(t, result.Usage.Requests, steps+100, "it was compacted all along")

	require.Greater(t, len(runs), 15)
	early := runs[1]
	for i, later := range runs {
		assert.Less(t, later.request, 4*window, "the largest request of run %d", i)
		assert.Less(t, later.history, early.history*11/10, "the payloads of run %d", i)
		assert.Less(t, later.heap, early.heap+4<<20, "the heap after run %d", i)
	}
}

type watcher struct {
	*testing.T
	turns   *activities.Agent
	agent   *agent.Agent
	model   *modeltest.Server
	clock   atomic.Int64 // Unix nanoseconds
	asked   int
	current run
}

func (w *watcher) now() time.Time { return time.Unix(0, w.clock.Load()) }

func (w *watcher) respond(request modeltest.Request) modeltest.Reply {
	w.current.request = max(w.current.request, len(request.Body))
	if len(request.Tools) == 0 {
		return modeltest.Text("All has been well.")
	}
	if w.asked++; w.asked > steps {
		return modeltest.Code("await runtime.finish(looks)")
	}
	return modeltest.Code(fmt.Sprintf("looks = globals().get('looks', 0) + 1\nprint('all well')\nawait runtime.wait(%g)", (month / steps).Seconds()))
}

func newWatcher(t *testing.T) *watcher {
	t.Helper()
	w, dir := &watcher{T: t}, t.TempDir()
	w.clock.Store(time.Now().UnixNano())
	w.model = modeltest.New(t, w.respond)
	provider, err := openai.New(openai.Config{BaseURL: w.model.URL})
	require.NoError(t, err)
	db, err := sqlite.Open(t.Context(), filepath.Join(dir, "store.db"))
	require.NoError(t, err)
	bench, err := kernel.New(kernel.Config{Dir: dir})
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(bench.Shutdown(context.Background()), bench.Close(), db.Close()))
	})
	box, err := toolbox.New(toolbox.Config{})
	require.NoError(t, err)

	meter := &budget.Meter{Store: db, Models: map[string]llm.Facts{"p/m": {ContextWindow: window}}, Now: w.now}
	a := agent.New(agent.Config{
		Store: db, Workbench: bench, Providers: map[string]llm.Provider{"p": provider}, Model: "p/m", Logger: testenv.Silent,
		Profiles:  agent.Profiles{"default": {Budget: api.Budget{Tokens: 10_000, Per: api.Duration(24 * time.Hour)}}},
		FollowUps: &followup.Manager{Store: db, Meter: meter, Now: w.now, Logger: testenv.Silent},
		Toolbox:   box, Meter: meter, Now: w.now,
	})
	w.turns, w.agent = activities.NewAgent(func() *agent.Agent { return a }), a
	return w
}

// live takes the workflow through one run, and returns the arguments of the next if there is one.
func (w *watcher) live(args []any, result *api.TurnResult) []any {
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(testenv.Silent)
	env := suite.NewTestWorkflowEnvironment()
	env.SetStartTime(w.now())
	env.SetTestTimeout(testenv.Timeout)
	env.SetWorkflowRunTimeout(2 * month)
	env.SetStartWorkflowOptions(client.StartWorkflowOptions{ID: "watcher"})
	if len(args) > 1 {
		env.SetContinuedExecutionRunID("earlier")
	}
	workflows.Register(env)
	env.RegisterActivity(w.turns)
	// Open asks the server whether its run is open, which this one cannot say.
	env.OnActivity(w.turns.Open, mock.Anything, mock.Anything).Return(func(ctx context.Context, in agent.OpenInput) (agent.OpenResult, error) {
		execution := activity.GetInfo(ctx).WorkflowExecution
		return w.agent.Open(ctx, agent.Run{Session: execution.ID, ID: execution.RunID}, in)
	})

	first := w.asked
	env.SetOnTimerFiredListener(func(string) {
		w.clock.Store(env.Now().UnixNano())
		env.SetContinueAsNewSuggested(w.asked-first >= stepsPerRun)
	})
	env.SetOnActivityCompletedListener(func(_ *activity.Info, value converter.EncodedValue, _ error) {
		var payload json.RawMessage
		assert.NoError(w, value.Get(&payload))
		w.current.history += len(payload)
	})
	env.ExecuteWorkflow(api.WorkflowAgentTurn, args...)

	next, continues := errors.AsType[*workflow.ContinueAsNewError](env.GetWorkflowError())
	if !continues {
		require.NoError(w, env.GetWorkflowResult(result))
		return nil
	}
	args = nil
	for _, payload := range next.Input.GetPayloads() {
		w.current.history += len(payload.GetData())
		args = append(args, converter.NewRawValue(payload))
	}
	return args
}
