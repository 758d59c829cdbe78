package agent_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/job/budget"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

func TestMain(m *testing.M) {
	testenv.UsePickler()
	goleak.VerifyTestMain(m)
}

// rig plays the workflow's part, against a real store and real Python.
type rig struct {
	*testing.T
	*agent.Agent
	ctx    context.Context
	bench  kernel.Config
	model  *modeltest.Server
	run    agent.Run
	inbox  int64
	steps  int
	budget time.Duration
}

// noWorkflows leaves follow-ups as they are filed.
type noWorkflows struct{ followup.Workflows }

func (noWorkflows) Start(context.Context, store.FollowUp) error { return nil }

func newRig(t *testing.T, replies ...modeltest.Reply) *rig {
	t.Helper()
	t.Parallel()
	return newSerialRig(t, replies...)
}

// newSerialRig is for a test that sets variables.
func newSerialRig(t *testing.T, replies ...modeltest.Reply) *rig {
	t.Helper()
	r := &rig{T: t, ctx: t.Context(), run: agent.Run{Session: "s", ID: "run"}, budget: time.Hour}
	r.bench = kernel.Config{Dir: t.TempDir()}
	r.model = modeltest.New(t, modeltest.Sequence(replies...))
	provider := r.model.Provider(t, modeltest.APIOf(t))
	db, err := sqlite.Open(r.ctx, filepath.Join(r.bench.Dir, "store.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	box, err := toolbox.New(toolbox.Config{})
	require.NoError(t, err)
	meter := &budget.Meter{Store: db, Now: time.Now}
	r.Agent = agent.New(agent.Config{
		Store: db, Providers: map[string]llm.Provider{"p": provider}, Model: "p/m", Toolbox: box, Meter: meter, Now: time.Now, Logger: slog.Default(),
		FollowUps: &followup.Manager{Store: db, Workflows: noWorkflows{}, Meter: meter, Now: time.Now, Logger: slog.Default()},
	})
	r.restart()

	_, err = r.Open(r.ctx, r.run, agent.OpenInput{})
	require.NoError(t, err)
	delivered, err := r.Deliver(r.ctx, r.run, agent.DeliverInput{Messages: []inbox.Message{{Key: "k", Source: store.SourcePrompt, Text: "go"}}})
	require.NoError(t, err)
	r.inbox = delivered.Unread
	return r
}

// restart forgets all that a worker keeps in memory.
func (r *rig) restart() {
	cfg := r.Config
	bench, err := kernel.New(r.bench)
	require.NoError(r, err)
	r.Cleanup(func() {
		assert.NoError(r, bench.Shutdown(context.WithoutCancel(r.ctx)))
		assert.NoError(r, bench.Close())
	})
	cfg.Workbench = bench
	r.Agent = agent.New(cfg)
}

// generate takes the next step's response, and returns the input of its first cell.
func (r *rig) generate() (agent.GenerateResult, agent.RunCellInput) {
	r.Helper()
	r.steps++
	response, err := r.Generate(r.ctx, r.run, agent.GenerateInput{Step: r.steps, Inbox: r.inbox})
	require.NoError(r, err)
	return response, agent.RunCellInput{Response: response.Response, Budget: api.Duration(r.budget), StepsLeft: 7}
}

func (r *rig) runCell(in agent.RunCellInput) agent.RunCellResult {
	r.Helper()
	result, err := r.RunCell(r.ctx, r.run, in)
	require.NoError(r, err)
	return result
}

// step takes a whole step, and returns what the model is told of the last call that was tried.
func (r *rig) step() (observation string) {
	r.Helper()
	response, in := r.generate()
	for in.Index = range response.Cells {
		result := r.runCell(in)
		observation = body(result.Observation)
		if result.Skipped > 0 {
			break
		}
	}
	return observation
}

func body(observation string) string {
	_, body, _ := strings.Cut(observation, "\n")
	return body
}

func (r *rig) row() store.Session {
	row, err := r.Store.Session(r.ctx, r.run.Session)
	require.NoError(r, err)
	return row
}

func (r *rig) file(name string) string {
	return filepath.Join(r.bench.Dir, "workspaces", r.row().ID, name)
}

func (r *rig) read(name string) string {
	data, _ := os.ReadFile(r.file(name))
	return string(data)
}

func (r *rig) eventually(what string, condition func() bool) {
	r.Helper()
	require.Eventually(r, condition, testenv.Timeout, 5*time.Millisecond, what)
}

func (r *rig) killKernel() {
	k, err := r.Workbench.Attach(r.ctx, r.row().Kernel)
	require.NoError(r, err)
	require.NoError(r, k.Kill(r.ctx))
}

func bodies[B store.Body](r *rig) (found []B) {
	events, err := r.Store.Events(r.ctx, r.run.Session, 0, 1000)
	require.NoError(r, err)
	for _, event := range events {
		if body, ok := event.Body.(B); ok {
			found = append(found, body)
		}
	}
	return found
}

const nap = "\nawait runtime.wait(1)"

func cells(codes ...string) (replies []modeltest.Reply) {
	for _, code := range codes {
		replies = append(replies, modeltest.Code(code))
	}
	return replies
}

// moveHost goes on with the same store and an empty data folder.
func (r *rig) moveHost() {
	r.bench.Dir = r.TempDir()
	r.restart()
}

func (r *rig) settle(start int64) api.TurnResult {
	result, err := r.Settle(r.ctx, r.run, agent.SettleInput{State: api.State{Status: api.StatusCompleted, Step: r.steps}, Start: start})
	require.NoError(r, err)
	return result
}
