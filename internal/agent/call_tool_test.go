package agent_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/followup"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/mcp"
	"github.com/dormouse/dormouse/tools/service"
)

func (r *rig) give(funcs ...tools.Tool) {
	box, err := toolbox.New(toolbox.Config{Funcs: funcs})
	require.NoError(r, err)
	r.Cleanup(box.Close)
	r.Toolbox = box
}

func (r *rig) hostCalls() (statuses []store.CallStatus) {
	for _, call := range bodies[store.HostCall](r) {
		statuses = append(statuses, call.Status)
	}
	return statuses
}

func TestToolWhoseWorkerStopsIsCalledAgainOnlyIfItMayBe(t *testing.T) {
	tests := map[string]struct {
		repeatable bool
		calls      int64
		seen       string
		status     store.CallStatus
	}{
		"with effects": {calls: 1, seen: "UNKNOWN", status: store.CallUnknown},
		"repeatable":   {repeatable: true, calls: 2, seen: "'paid'", status: store.CallCompleted},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cells("await tools.pay()")...)
			first, stopWorker := context.WithCancel(r.ctx)
			var calls atomic.Int64
			pay := tools.Func("pay", "Pays.", func(ctx context.Context, _ struct{}) (string, error) {
				if calls.Add(1) == 1 {
					stopWorker()
					<-ctx.Done()
					return "", ctx.Err()
				}
				return "paid", nil
			})
			pay.Repeatable = test.repeatable
			r.give(pay)
			_, in := r.generate()
			_, _ = r.RunCell(first, r.run, in) // It may or may not get as far as the result.

			assert.Contains(t, r.runCell(in).Observation, test.seen)
			assert.Equal(t, test.calls, calls.Load())
			assert.Equal(t, []store.CallStatus{test.status}, r.hostCalls())
		})
	}
}

func TestCallsOfACellThatIsLostAreToldAndStand(t *testing.T) {
	r := newRig(t, cells("import os\nawait tools.pay(); await runtime.spawn('help'); os._exit(1)")...)
	r.give(tools.Func("pay", "Pays.", func(context.Context, struct{}) (string, error) { return "paid", nil }))
	seen := r.step()
	children, err := r.FollowUps.Children(r.ctx, "s")
	require.NoError(t, err)
	require.Len(t, children, 1)
	assert.Contains(t, seen, "outcome UNKNOWN")
	assert.Contains(t, seen, "\n- tools.pay {}: completed, and returned \"paid\"\n- runtime.spawn: started as "+children[0].ID)
}

func (r *rig) grant(cfg toolbox.Config, names ...string) {
	box, err := toolbox.New(cfg)
	require.NoError(r, err)
	r.Cleanup(box.Close)
	r.Toolbox = box
	r.Profiles = agent.Profiles{"default": {Grant: toolbox.Grant{Tools: names}}}
}

// lastResult is the whole of what the model was last told of a cell.
func (r *rig) lastResult() string {
	results := bodies[store.ToolResult](r)
	return results[len(results)-1].Content
}

// shop is a service whose /slow answers once release is called. Started gets a value for each request to /slow.
func (r *rig) shop() (started <-chan struct{}, release func()) {
	released, release := context.WithCancel(r.ctx)
	arrived := make(chan struct{}, 1)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/slow" {
			arrived <- struct{}{}
			<-released.Done()
		}
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write([]byte(`{"charge":"ch_17"}`))
	}))
	r.Cleanup(web.Close)
	r.grant(toolbox.Config{Services: map[string]service.Service{"shop": {BaseURL: web.URL, Methods: []string{"GET", "POST"}, Timeout: time.Hour}}}, "shop")
	return arrived, release
}

// wakes notes whom it is asked to wake.
type wakes struct {
	followup.Workflows
	sessions chan string
}

func (w wakes) Wake(_ context.Context, f store.FollowUp) (bool, error) {
	w.sessions <- f.Session
	return true, nil
}

// callBudget is short, and yet lets a cell on a busy machine get as far as its call.
const callBudget = 3 * time.Second

func TestCallThatEndsJustAfterItsCellsBudgetIsToldWithItsValue(t *testing.T) {
	r := newRig(t, cells("await tools.shop.get('/price')\ntry:\n    await tools.shop.post('/slow', json={'usd': 5})\nfinally:\n    open('stopped', 'w')")...)
	_, release := r.shop()
	r.budget = callBudget
	stopped := r.file("stopped")
	go func() {
		defer release()
		assert.EventuallyWithT(t, func(t *assert.CollectT) { assert.FileExists(t, stopped) }, testenv.Timeout, 5*time.Millisecond)
	}()

	seen := r.step()

	assert.Contains(t, seen, "outran its budget")
	assert.Regexp(t, `\n- tools.shop.post {"json":{"usd":5},"path":"/slow"}: completed with status 201, and returned .*ch_17`, seen)
	assert.NotContains(t, seen, "- tools.shop.get", "it has no effect")
}

func TestCallThatHangsDoesNotDelayTheStepAndItsOutcomeFollows(t *testing.T) {
	r := newRig(t, cells("await tools.shop.post('/slow')")...)
	_, release := r.shop()
	workflows := wakes{sessions: make(chan string, 1)}
	r.FollowUps.Workflows = workflows
	r.budget = callBudget
	attempt, end := context.WithCancel(r.ctx)
	_, in := r.generate()

	result, err := r.RunCell(attempt, r.run, in)
	end()
	require.NoError(t, err)
	require.Contains(t, result.Observation, `- tools.shop.post {"path":"/slow"}: outcome UNKNOWN: it was still under way`)

	release()
	assert.Equal(t, "s", <-workflows.sessions)
	messages, err := r.Store.Inbox(r.ctx, "s")
	require.NoError(t, err)
	require.Len(t, messages, 1)
	assert.Regexp(t, `tools.shop.post {"path":"/slow"} has now ended.\nIt has been made, and returned: .*ch_17`, messages[0].Text)
}

func TestReadThatHangsEndsWithItsCell(t *testing.T) {
	r := newRig(t, cells("await tools.shop.get('/slow')")...)
	r.shop()
	r.budget = time.Second
	seen := r.step()
	assert.Contains(t, seen, "outran its budget")
	assert.NotContains(t, seen, "calls with effects")
}

func TestCallThatIsInterruptedIsToldAsUnknown(t *testing.T) {
	r := newRig(t, cells("await tools.shop.post('/quick'); await tools.shop.post('/slow')")...)
	started, _ := r.shop()
	attempt, stop := context.WithCancelCause(r.ctx)
	go func() {
		<-started
		stop(job.ErrStop)
	}()
	_, in := r.generate()

	result, err := r.RunCell(attempt, r.run, in)

	require.NoError(t, err)
	assert.Regexp(t, `"/quick"}: completed.*\n.*"/slow"}: outcome UNKNOWN`, result.Observation)
}

func TestEveryEndOfACellNamesItsCalls(t *testing.T) {
	const paid = `- tools.pay {"n":1}: completed`
	for name, test := range map[string]struct{ code, want string }{
		"its last line":    {"x = await tools.pay(1)", paid + "$"},
		"an exception":     {"await tools.pay(1); 1/0", paid + `, and returned "receipt"$`},
		"exit":             {"await tools.pay(1); exit()", paid},
		"a wait":           {"await tools.pay(1); await runtime.wait()", paid},
		"a dead kernel":    {"import os\nawait tools.pay(1); os.kill(os.getpid(), 9)", paid},
		"a task":           {"import asyncio\nt = asyncio.create_task(tools.pay(1)); await asyncio.sleep(0)", paid},
		"a gather":         {"import asyncio\ng = asyncio.gather(tools.pay(1), tools.pay(2)); await asyncio.sleep(0)", paid + `\n- tools.pay {"n":2}: completed`},
		"a caught error":   {"try: await tools.pay(-1)\nexcept Exception: pass", `- tools.pay {"n":-1}: failed: declined$`},
		"a refused call":   {"await tools.pay(1); await tools.pay('x')", paid + `, and returned "receipt"$`},
		"speech, an error": {"await local.send('Paid.'); 1/0", `- local.send "Paid.": confirmed$`},
		"a long loop":      {"for n in range(103): await tools.pay(n)", `- 3 earlier calls of tools.pay: completed\n- tools.pay {"n":3}: completed\n`},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cells(test.code)...)
			r.give(tools.Func("pay", "Pays.", func(_ context.Context, in struct {
				N int `json:"n"`
			}) (string, error) {
				if in.N < 0 {
					return "", errors.New("declined")
				}
				return "receipt", nil
			}))
			r.step()
			assert.Regexp(t, "The cell made these calls with effects.*\n"+test.want, r.lastResult())
		})
	}
}

func TestTextBesideAToolsValueReachesTheModelWhole(t *testing.T) {
	r := newRig(t, cells("await tools.kit.find()")...)
	text := "Warning: stale. " + strings.Repeat("x", 10_000)
	server := mcptest.New()
	sdk.AddTool(server, &sdk.Tool{Name: "find", Annotations: &sdk.ToolAnnotations{IdempotentHint: true}},
		func(context.Context, *sdk.CallToolRequest, struct{}) (*sdk.CallToolResult, any, error) {
			return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}}, map[string]int{"id": 7}, nil
		})
	web := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil))
	t.Cleanup(web.Close)
	r.grant(toolbox.Config{Servers: map[string]mcp.Server{"kit": {URL: web.URL}}}, "kit")

	r.step()

	seen := r.lastResult()
	assert.Contains(t, seen, "{'id': 7}")
	assert.Contains(t, seen, "Warning: stale.")
	assert.Equal(t, text, r.read(regexp.MustCompile(`tool-\w+\.txt`).FindString(seen)))
	assert.Contains(t, seen, "- tools.kit.find {}: completed", "an idempotent call has effects too")
}
