package workflows_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/tools/mcp"
	"github.com/dormouse/dormouse/worker"
)

func calls(name, arguments string) modeltest.Reply {
	return modeltest.Reply{Calls: []modeltest.Call{{ID: "call_1", Name: name, Arguments: arguments}}}
}

func withTools(t *testing.T) worker.Option {
	return worker.WithMCPServer("kit", mcp.Server{URL: mcptest.HTTP(t).URL})
}

func usingTools(t api.Task) api.ChainInput {
	t.Template.MCPTools = []string{"kit"}
	return chainOf(t)
}

func TestOneConnectionServesATaskThroughARetry(t *testing.T) {
	r := newRig(t, modeltest.Sequence(
		calls("remember", `{"value": "acorn"}`), modeltest.Refusal(503, "busy"), calls("recall", "{}"), calls("fail", "{}"), modeltest.Text(`{"n": 1}`),
	), withTools(t))

	r.runChain(usingTools(typed(task("a"))))

	requests := r.model.Requests()
	assert.Equal(t, "acorn", requests[3].Last().Content)
	assert.Equal(t, "Error: it broke", requests[4].Last().Content)
	assert.NotContains(t, string(requests[0].Body), "response_format", "it would rule the tools out")
}

func TestResumedTaskRepeatsNoToolCall(t *testing.T) {
	file := filepath.Join(t.TempDir(), "effects")
	add := func(line string, hold bool) string {
		return fmt.Sprintf(`{"path": %q, "line": %q, "hold": %t}`, file, line, hold)
	}
	effects := func() string { data, _ := os.ReadFile(file); return string(data) }
	r := newRig(t, modeltest.Script(calls("append", add("one", false)), modeltest.Reply{Calls: []modeltest.Call{
		{Name: "append", Arguments: add("two", true)}, {Name: "append", Arguments: add("three", false)},
	}}, calls("recall", "{}")), withTools(t))

	run := r.launch(api.WorkflowChain, usingTools(task("a")))
	r.eventually("the second call has had its effect", func() bool { return effects() == "one\ntwo\n" })
	r.cancel(run, new(api.Chain))
	r.runChain(api.ChainInput{Resume: true})

	assert.Equal(t, "one\ntwo\n", effects())
	told := r.model.Requests()[3].Messages
	assert.Contains(t, told[4].Content, "Execution outcome UNKNOWN")
	assert.Contains(t, told[5].Content, "Skipped")
	assert.Contains(t, told[7].Content, "What they kept from earlier calls may be gone")
}

func TestModelThatOnlyCallsToolsIsStopped(t *testing.T) {
	r := newRig(t, func(modeltest.Request) modeltest.Reply { return calls("add", `{"a": 1, "b": 2}`) }, withTools(t))
	assert.Contains(t, r.fails(r.launch(api.WorkflowChain, usingTools(task("a"))), api.ErrorResult), "after 25 rounds")
}

func TestFixedOrReloadedChainUnderItsIDRepeatsNoToolCall(t *testing.T) {
	file := filepath.Join(t.TempDir(), "effects")
	r := newRig(t, func(request modeltest.Request) modeltest.Reply {
		switch {
		case asked(request) == "a":
			return echo(request)
		case request.Last().Content == "b":
			return calls("append", fmt.Sprintf(`{"path": %q, "line": "once"}`, file))
		}
		return modeltest.Refusal(400, "no")
	}, withTools(t))
	in := chainOf(task("a"), usingTools(task("b")).Chain.Tasks[0])

	var result api.Chain
	r.fails(r.launch(api.WorkflowChain, in), api.ErrorModel, &result)
	r.fails(r.launch(api.WorkflowChain, api.ChainInput{Chain: &result}), api.ErrorModel)
	in.Chain.Tasks[1].Template.Options.MaxTokens = 99
	r.fails(r.launch(api.WorkflowChain, in), api.ErrorModel)

	effects, _ := os.ReadFile(file)
	assert.Equal(t, "once\n", string(effects))
	assert.Equal(t, []string{"a", "b", "b", "b", "b"}, r.prompts())
}
