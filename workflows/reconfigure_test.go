package workflows_test

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/mcp"
	"github.com/dormouse/dormouse/worker"
)

// reconfigure gives the running worker the rig's options, and these over them.
func (r *rig) reconfigure(options ...worker.Option) {
	r.Helper()
	require.NoError(r, r.worker.Reconfigure(r.config, slices.Concat(r.options, options)...))
}

func TestCallUnderWayEndsAsItBeganAndTheCellsNextHasTheNewOptions(t *testing.T) {
	var paid atomic.Int64
	began, release := make(chan struct{}), make(chan struct{})
	slow := tools.Func("slow", "Waits.", func(context.Context, struct{}) (string, error) {
		close(began)
		<-release
		return "slowly", nil
	})
	pay := tools.Func("pay", "Pays.", func(context.Context, struct{}) (int64, error) { return paid.Add(1), nil })
	r := newRig(t, Script(Code(`
print(await tools.slow())
await tools.pay()
print((await local.send("hello")).status)
await tools.slow()`)), worker.WithTool(slow), worker.WithTool(pay), profile(worker.Agent{Tools: []string{"slow", "pay"}}))
	turn := r.prompt()
	<-began

	rec, webhook := newReceiver(t, 0)
	r.reconfigure(webhook, profile(worker.Agent{
		System: "Be new.", Tools: []string{"pay"}, Approval: []string{"pay"}, Review: delivery.Policy{Person: true}, Network: "example.com",
	}))
	close(release)
	r.completes(turn)

	assert.Equal(t, []store.ResultStatus{store.ResultError}, r.statuses())
	assert.Regexp(t, `(?s)slowly\nheld\n.*Error: .*slow`, r.observation(1))
	assert.Zero(t, paid.Load())
	assert.Len(t, r.posted(rec, 2), 2, "the new webhook hears of both holds")
	requests := r.model.Requests()
	require.Len(t, requests, 2)
	assert.Contains(t, requests[1].Messages[0].Content, "Be new.")
}

func TestReconfigureKeepsKernelsAndConnectionsUnlessTheirSettingsChange(t *testing.T) {
	const look = `print(kept, os.getpid() == pid, await tools.kit.recall())`
	second, third := make(chan struct{}), make(chan struct{})
	kit := mcptest.Stdio(t)
	r := newRig(t, Script(Code(`import os; kept, pid = 7, os.getpid(); await tools.kit.remember("acorn")`), heldBack(Code(look), second), heldBack(Code(look), third)),
		worker.WithMCPServer("kit", kit), profile(worker.Agent{Tools: []string{"kit"}}))
	turn := r.prompt()

	r.model.Await(t, 2)
	for i := range 100 {
		r.reconfigure(worker.WithMCPServer("other", mcp.Server{Command: "none"}), profile(worker.Agent{Tools: []string{"kit"}, System: fmt.Sprint(i)}))
	}
	close(second)

	r.model.Await(t, 3)
	kit.Timeout = time.Hour
	r.reconfigure(worker.WithMCPServer("kit", kit), profile(worker.Agent{Tools: []string{"kit"}, AllowRead: []string{t.TempDir()}}))
	close(third)

	r.completes(turn)
	assert.Contains(t, r.observation(2), "7 True acorn")
	assert.Contains(t, r.observation(3), "7 False nothing")
	assert.Len(t, r.model.Requests(), 4, "no request is made twice")
}

func TestReplacedOptionsAreLetGo(t *testing.T) {
	r := newRig(t, Script(Code(`await tools.kit.recall()`)), withTools(t))
	policy := delivery.Policy{Model: new(delivery.ModelReview)}
	old := weak.Make(policy.Model)
	r.reconfigure(profile(worker.Agent{Tools: []string{"kit"}, Review: policy, Network: "example.com"}))
	r.completes(r.prompt())
	runtime.GC()
	require.NotNil(t, old.Value())

	r.reconfigure()
	r.eventually("nothing holds the old profile", func() bool {
		runtime.GC()
		return old.Value() == nil
	})
}

func TestReconfigureThatFailsChangesNothing(t *testing.T) {
	r := newRig(t, Script(), profile(worker.Agent{System: "Be old."}))
	changed := slices.Concat(r.options, []worker.Option{profile(worker.Agent{System: "Be new."})})

	wrong := worker.WithAgent("wrong", worker.Agent{Tools: []string{"crm"}})
	require.ErrorContains(t, r.worker.Reconfigure(r.config, append(changed, wrong)...), `agents.wrong: tools: the worker has no tool "crm"`)
	moved := r.config
	moved.TaskQueue = "other"
	require.ErrorContains(t, r.worker.Reconfigure(moved, changed...), "Config.TaskQueue cannot change")

	r.completes(r.prompt())
	assert.Contains(t, r.model.Requests()[0].Messages[0].Content, "Be old.")
}

func TestApprovedCallIsNotMadeOnceItsToolIsTakenAway(t *testing.T) {
	r, paid := newTeller(t, Script(Code(`await tools.pay()`)))
	r.completes(r.prompt())
	r.reconfigure(profile(worker.Agent{}))

	require.NoError(t, temporal.SignalWorkflow(r.ctx, r.held(1).ID, "", api.SignalApprove, api.Verdict{}))
	r.rests(3)
	assert.Zero(t, paid.Load())
	assert.Equal(t, string(store.CallError), r.held(1).Outcome.Status)
}

func TestTaskUnderWayKeepsItsConnectionAndHeedsANewApproval(t *testing.T) {
	file := filepath.Join(t.TempDir(), "effects")
	second, third := make(chan struct{}), make(chan struct{})
	r := newRig(t, Script(
		calls("remember", `{"value": "acorn"}`), heldBack(calls("recall", "{}"), second), heldBack(calls("append", fmt.Sprintf(`{"path": %q}`, file)), third),
	), withTools(t))
	run := r.launch(api.WorkflowChain, usingTools(task("a")))

	r.model.Await(t, 2)
	r.reconfigure()
	close(second)
	assert.Equal(t, "acorn", r.model.Await(t, 3).Last().Content)
	r.reconfigure(worker.WithApproval("kit/append"))
	close(third)

	assert.Contains(t, r.fails(run, api.ErrorInvalidInput), "approval is required for kit/append")
	assert.NoFileExists(t, file)
}
