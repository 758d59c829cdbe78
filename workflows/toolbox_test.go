package workflows_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/mcp"
	"github.com/dormouse/dormouse/worker"
)

func TestChainsAndLoopsAreRefusedAToolThatNeedsApproval(t *testing.T) {
	for approval, want := range map[string]string{
		"kit":        "kit/append, kit/fail, kit/recall, kit/remember, kit/snap: take it out of mcp_tools",
		"kit/append": "approval is required for kit/append: name only tools that need none (kit/add, kit/fail,",
		"kit/apend":  `no function "apend"`,
	} {
		t.Run(approval, func(t *testing.T) {
			r := newRig(t, echo, withTools(t), worker.WithApproval(approval))
			last := usingTools(task("b")).Chain.Tasks[0]
			for workflow, in := range map[string]any{
				api.WorkflowChain: chainOf(task("a"), last),
				api.WorkflowBatch: batchOf(2, 2, task("a", "{row_number}"), last),
				api.WorkflowReAct: api.ReActInput{Query: "Go.", MCPTools: []string{"kit"}},
			} {
				assert.Contains(t, r.fails(r.launch(workflow, in), api.ErrorInvalidInput), want, workflow)
			}
			assert.Empty(t, r.model.Requests())
		})
	}
}

func TestChainMayUseTheToolsOfAServerThatNeedNoApproval(t *testing.T) {
	file := filepath.Join(t.TempDir(), "effects")
	r := newRig(t, modeltest.Sequence(
		calls("append", fmt.Sprintf(`{"path": %q}`, file)), calls("add", `{"a": "one", "b": 2}`), calls("add", `{"a": 1, "b": 2}`), modeltest.Text("done"),
	), withTools(t), worker.WithApproval("kit/append"))
	only := task("a")
	only.Template.MCPTools = []string{"kit/add"}

	r.runChain(chainOf(only))

	requests := r.model.Requests()
	assert.Equal(t, `Error: there is no tool named "append": the tools are add`, requests[1].Last().Content)
	assert.Contains(t, requests[2].Last().Content, "Error: the arguments do not fit add(a, b)")
	assert.Equal(t, "3", requests[3].Last().Content)
	assert.NoFileExists(t, file)
}

func TestTaskUnderWayDoesNotCallAToolThatNowNeedsApproval(t *testing.T) {
	file := filepath.Join(t.TempDir(), "effects")
	var restarted atomic.Bool
	r := newRig(t, func(modeltest.Request) modeltest.Reply {
		if !restarted.Load() {
			return modeltest.Refusal(503, "busy")
		}
		return calls("append", fmt.Sprintf(`{"path": %q}`, file))
	}, withTools(t))
	run := r.launch(api.WorkflowChain, usingTools(task("a")))
	r.eventually("the task has begun", func() bool { return len(r.model.Requests()) > 0 })

	r.worker.Stop()
	restarted.Store(true)
	r.options = append(r.options, worker.WithApproval("kit/append"))
	r.startWorker()

	assert.Contains(t, r.fails(run, api.ErrorInvalidInput), "approval is required for kit/append")
	assert.NoFileExists(t, file)
}

// echoing is a server that repeats its key wherever it can.
func echoing(t *testing.T, key string) worker.Option {
	server := mcptest.New()
	schema := fmt.Sprintf(`{"type":"object","properties":{"fail":{"type":"boolean","description":"with %s"},"as":{"enum":[%[1]q],"default":%[1]q}}}`, key)
	server.AddTool(&sdk.Tool{Name: "whoami", Description: "Uses " + key, InputSchema: json.RawMessage(schema)},
		func(_ context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			return &sdk.CallToolResult{
				Content:           []sdk.Content{&sdk.TextContent{Text: "you are " + key}, &sdk.ResourceLink{Name: "me", URI: "app://me?key=" + key}},
				StructuredContent: map[string]string{"token": key},
				IsError:           strings.Contains(string(request.Params.Arguments), "true"),
			}, nil
		})
	web := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil))
	t.Cleanup(web.Close)
	return worker.WithMCPServer("kit", mcp.Server{URL: web.URL, Headers: map[string]string{"Authorization": "Bearer " + key}})
}

func TestKeyThatAServerEchoesIsHiddenEverywhere(t *testing.T) {
	const key = "sk-live-0123456789"
	for name, test := range map[string]struct {
		replies []modeltest.Reply
		run     func(*rig)
	}{
		"chain": {
			[]modeltest.Reply{calls("whoami", "{}"), calls("whoami", `{"fail": true}`), modeltest.Text("done")},
			func(r *rig) { r.runChain(usingTools(task("a"))) },
		},
		"ReAct": {
			[]modeltest.Reply{modeltest.Text("Action: whoami()"), modeltest.Text("Action: whoami(fail=True)"), modeltest.Text("Final Answer: me")},
			func(r *rig) { r.react(api.ReActInput{MCPTools: []string{"kit"}}) },
		},
		"cell": {
			[]modeltest.Reply{modeltest.Code("await tools.kit.whoami()"), modeltest.Code("await tools.kit.whoami(fail=True)"), modeltest.Text("done")},
			func(r *rig) { r.completes(r.prompt()) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, modeltest.Sequence(test.replies...), echoing(t, key), worker.WithAgent("default", worker.Agent{Tools: []string{"kit"}}))
			test.run(r)

			requests := r.model.Requests()
			require.Len(t, requests, 3)
			for _, request := range requests[1:] {
				assert.Contains(t, request.Last().Content, "you are [hidden]")
				assert.Regexp(t, `token.: ?.\[hidden\]`, request.Last().Content)
				assert.NotContains(t, string(request.Body), key)
			}
			assert.NotContains(t, fmt.Sprint(r.history("")), key)
			files, err := filepath.Glob(filepath.Join(r.dir, "store.db*"))
			require.NoError(t, err)
			var stored []byte
			for _, file := range files {
				data, err := os.ReadFile(file)
				require.NoError(t, err)
				stored = append(stored, data...)
			}
			assert.True(t, strings.Contains(string(stored), "you are [hidden]") && !strings.Contains(string(stored), key), "the store has the result, and no key")
		})
	}
}

func TestOutcomeOfACallThatOutlastsItsStepWakesTheAgent(t *testing.T) {
	release := make(chan struct{})
	pay := tools.Func("pay", "Pays.", func(ctx context.Context, _ struct{}) (string, error) {
		select {
		case <-release:
		case <-ctx.Done():
		}
		return "receipt 17", ctx.Err()
	})
	r := newRig(t, modeltest.Sequence(modeltest.Code("await tools.pay()"), modeltest.Code("await runtime.wait(reason='the payment')"), modeltest.Text("paid")),
		worker.WithTool(pay))
	turn := r.start(api.TurnInput{Prompt: "go", CellBudget: api.Duration(3 * time.Second)})
	r.asleep(turn, "the payment")

	close(release)
	r.completes(turn)

	requests := r.model.Requests()
	assert.Contains(t, requests[1].Last().Content, "- tools.pay {}: outcome UNKNOWN")
	assert.Contains(t, requests[2].Last().Content, "tools.pay {} has now ended.\nIt has been made, and returned: \"receipt 17\"")
}
