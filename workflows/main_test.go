package workflows_test

import (
	"context"
	"crypto/rand"
	"log"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	sdkworker "go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
	"github.com/dormouse/dormouse/worker"
	"github.com/dormouse/dormouse/workflows"
)

// temporal is a real engine in another process. It suggests continuing as new every dozen steps.
var (
	temporal        client.Client
	temporalAddress string
)

func TestMain(m *testing.M) {
	testenv.UsePickler()
	engine, err := testenv.StartEngine(testenv.Options{Config: "engine: {limit.historyCount.suggestContinueAsNew: 150}"})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	temporalAddress = engine.Address
	if temporal, err = client.Dial(client.Options{HostPort: engine.Address, Identity: "test", Logger: testenv.Silent}); err != nil {
		log.Panic(err)
	}
	defer temporal.Close()
	m.Run()
}

// rig is one session or run, with a worker, a store and a stand-in model of its own.
type rig struct {
	*testing.T
	ctx     context.Context
	name    string // the session's, and its task queue's
	dir     string
	store   store.Store
	model   *modeltest.Server
	client  *starter.Client
	config  worker.Config
	options []worker.Option
	worker  *worker.Worker
}

func newRig(t *testing.T, respond func(modeltest.Request) modeltest.Reply, options ...worker.Option) *rig {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), 3*testenv.Timeout)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx, name: rand.Text(), dir: t.TempDir(), model: modeltest.New(t, respond)}
	r.options = append([]worker.Option{worker.WithProvider("openai", r.model.Provider(t, modeltest.APIOf(t)))}, options...)
	var err error
	r.store, err = sqlite.Open(ctx, filepath.Join(r.dir, "store.db"))
	require.NoError(t, err)
	r.client = starter.New(temporal, r.store, starter.Options{TaskQueue: r.name})
	r.config = worker.Config{DataDir: r.dir, TaskQueue: r.name, Model: "openai/stand-in", Logger: testenv.Silent}
	r.startWorker()
	t.Cleanup(r.close)
	return r
}

func scripted(t *testing.T, replies ...modeltest.Reply) *rig {
	t.Helper()
	return newRig(t, modeltest.Script(replies...))
}

func (r *rig) startWorker() {
	var err error
	r.worker, err = worker.New(temporal, r.store, r.config, r.options...)
	require.NoError(r, err)
	require.NoError(r, r.worker.Start())
}

// restartWorker lets a change to the config or the options take effect.
func (r *rig) restartWorker() {
	r.worker.Stop()
	r.startWorker()
}

// close also replays the last run, so that every test checks that its path is deterministic.
func (r *rig) close() {
	_ = temporal.TerminateWorkflow(r.ctx, r.name, "", "the test is over")
	r.worker.Stop()
	if !r.Failed() && !r.Skipped() {
		options := sdkworker.ReplayWorkflowHistoryOptions{OriginalExecution: workflow.Execution{ID: r.name}}
		events := &history.History{Events: r.history("")}
		assert.NoError(r, newReplayer(r.T).ReplayWorkflowHistoryWithOptions(testenv.Silent, events, options))
		r.record("", events)
	}
	bench, err := kernel.New(kernel.Config{Dir: r.dir})
	require.NoError(r, err)
	assert.NoError(r, bench.Shutdown(r.ctx))
	assert.NoError(r, bench.Close())
	assert.NoError(r, r.store.Close())
}

func newReplayer(t *testing.T) sdkworker.WorkflowReplayer {
	t.Helper()
	replayer, err := sdkworker.NewWorkflowReplayerWithOptions(sdkworker.WorkflowReplayerOptions{
		Interceptors: []interceptor.WorkerInterceptor{workflows.Interceptor()},
	})
	require.NoError(t, err)
	workflows.Register(replayer)
	return replayer
}

// start leaves the default nudge off, so that a script need not speak.
func (r *rig) start(in api.TurnInput) *starter.Turn {
	r.Helper()
	in.NoNudge = !in.Nudge
	turn, err := r.client.Start(r.ctx, r.name, in)
	require.NoError(r, err)
	return turn
}

func (r *rig) prompt() *starter.Turn { return r.start(api.TurnInput{Prompt: "go"}) }

// startRaw starts the workflow as a client in another language would.
func (r *rig) startRaw(inputs ...any) *starter.Turn {
	r.Helper()
	_, err := temporal.ExecuteWorkflow(r.ctx, client.StartWorkflowOptions{ID: r.name, TaskQueue: r.name}, api.WorkflowAgentTurn, inputs...)
	require.NoError(r, err)
	turn, err := r.client.Attach(r.ctx, r.name)
	require.NoError(r, err)
	return turn
}

func (r *rig) wake(wake api.Wake) *starter.Turn {
	r.Helper()
	turn, err := r.client.Wake(r.ctx, r.name, wake)
	require.NoError(r, err)
	return turn
}

// ends waits for the turn, which must end with the status.
func (r *rig) ends(turn *starter.Turn, status api.Status) api.TurnResult {
	r.Helper()
	result, err := turn.Result(r.ctx)
	require.Equal(r, status, result.Status, "error: %v", err)
	assert.Equal(r, status == api.StatusFailed || status == api.StatusCancelled, err != nil, "error: %v", err)
	return result
}

func (r *rig) completes(turn *starter.Turn) api.TurnResult {
	r.Helper()
	return r.ends(turn, api.StatusCompleted)
}

func (r *rig) eventually(what string, condition func() bool) {
	r.Helper()
	require.Eventually(r, condition, testenv.Timeout, 10*time.Millisecond, what)
}

// asleep waits until the turn sleeps for the reason.
func (r *rig) asleep(turn *starter.Turn, reason string) (state api.State) {
	r.Helper()
	r.eventually("the turn sleeps: "+reason, func() bool {
		state, _ = turn.State(r.ctx)
		return state.Status == api.StatusYielded && state.Reason == reason
	})
	return state
}

// file is the path of a file in the session's workspace.
func (r *rig) file(name string) string {
	row, _ := r.store.Session(r.ctx, r.name)
	return filepath.Join(r.dir, "workspaces", row.ID, name)
}

// bodies returns the transcript's events of one type.
func bodies[B store.Body](r *rig) (found []B) {
	r.Helper()
	for event, err := range r.client.Events(r.ctx, r.name, 0) {
		require.NoError(r, err)
		if body, ok := event.Body.(B); ok {
			found = append(found, body)
		}
	}
	return found
}

func (r *rig) statuses() (statuses []store.ResultStatus) {
	for _, result := range bodies[store.ToolResult](r) {
		statuses = append(statuses, result.Status)
	}
	return statuses
}

// heard returns the user messages of the model's last request, without their lines of facts.
func (r *rig) heard() (texts []string) {
	requests := r.model.Requests()
	for _, message := range requests[len(requests)-1].Messages {
		if message.Role == llm.RoleUser {
			_, text, _ := strings.Cut(message.Content, "]\n")
			if !strings.HasPrefix(message.Content, "[") {
				text = message.Content
			}
			texts = append(texts, text)
		}
	}
	return texts
}

func (r *rig) history(run string) []*history.HistoryEvent { return r.historyOf(r.name, run) }

func (r *rig) historyOf(id, run string) (events []*history.HistoryEvent) {
	r.Helper()
	for all := temporal.GetWorkflowHistory(r.ctx, id, run, false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); all.HasNext(); {
		event, err := all.Next()
		require.NoError(r, err)
		events = append(events, event)
	}
	return events
}

// runs returns the history of each run of the turn.
func (r *rig) runs(turn *starter.Turn) (runs [][]*history.HistoryEvent) {
	for run := turn.RunID(); run != ""; {
		events := r.history(run)
		runs = append(runs, events)
		run = events[len(events)-1].GetWorkflowExecutionContinuedAsNewEventAttributes().GetNewExecutionRunId()
	}
	return runs
}

func count(events []*history.HistoryEvent, eventType enums.EventType) int {
	return len(slices.DeleteFunc(slices.Clone(events), func(e *history.HistoryEvent) bool { return e.GetEventType() != eventType }))
}
