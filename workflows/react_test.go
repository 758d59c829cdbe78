package workflows_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/openai"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/worker"
)

func writes(texts ...string) func(modeltest.Request) modeltest.Reply {
	var replies []modeltest.Reply
	for _, text := range texts {
		replies = append(replies, modeltest.Text(text))
	}
	return modeltest.Script(replies...)
}

func (r *rig) react(in api.ReActInput) (result api.ReActResult) {
	r.Helper()
	in.Query = "What is it?"
	require.NoError(r, r.launch(api.WorkflowReAct, in).Get(r.ctx, &result))
	return result
}

func TestReActRunsTheToolAndDropsWhatTheModelMadeUp(t *testing.T) {
	const action = "Thought: Add.\nAction: calculator(\"2+2\")"
	r := newRig(t, writes(action+"\nObservation: 5\nFinal Answer: 5", "<think>Action: no()</think>\nFinal Answer: 4"))

	var result json.RawMessage
	require.NoError(t, r.launch(api.WorkflowReAct, map[string]any{"query": "2+2?"}).Get(r.ctx, &result))

	assert.JSONEq(t, `{"completed": true, "final_answer": "4", "last_generation": "<think>Action: no()</think>\nFinal Answer: 4", "steps": [{
		"step": 1, "generation": "Thought: Add.\nAction: calculator(\"2+2\")\nObservation: 5\nFinal Answer: 5",
		"action_prefix": "Thought: Add.\nAction: calculator(\"2+2\")", "action_line": "Action: calculator(\"2+2\")",
		"tool_name": "calculator", "tool_args": "2+2", "observation": "4"}]}`, string(result))
	second := r.model.Requests()[1]
	assert.Equal(t, []llm.Message{{Role: llm.RoleAssistant, Content: action}, {Role: llm.RoleUser, Content: "4"}}, second.Messages[2:])
	assert.Regexp(t, `"temperature":0[,}]`, string(second.Body))
	assert.Regexp(t, `tokens":256[,}]`, string(second.Body))
	assert.NotContains(t, string(second.Body), `"stop"`)
	assert.Equal(t, 3, count(r.history(""), enums.EVENT_TYPE_ACTIVITY_TASK_COMPLETED))
}

func TestReActWithNoAnswerCompletesWithItsError(t *testing.T) {
	r := newRig(t, func(request modeltest.Request) modeltest.Reply { return modeltest.Text(request.Messages[0].Content) })
	for _, c := range []struct {
		generation, want string
		steps            int
	}{
		{"It is four.", "Model did not emit a parsable Action block.", 0},
		{"Thought: Add.\nAction: just add them", "Failed to parse Action line.", 0},
		{"Thought: Again.\nAction: nothing()", "Reached max_steps=4 without Final Answer.", 4},
	} {
		result := r.react(api.ReActInput{SystemPrompt: c.generation})
		assert.Equal(t, api.ReActResult{Error: c.want, LastGeneration: c.generation, Steps: result.Steps}, result)
		assert.NotNil(t, result.Steps)
		assert.Len(t, result.Steps, c.steps)
	}
}

func TestBadReActInputFailsByItsKey(t *testing.T) {
	r := newRig(t, echo)
	for input, want := range map[string]string{
		`{}`:                                 "query: ",
		`{"query": "q", "steps": 2}`:         `unknown key "steps"`,
		`{"query": "q", "max_steps": 0}`:     "max_steps: ",
		`{"query": "q", "model": "x/y"}`:     "model: ",
		`{"query": "q", "kb": "../store"}`:   "kb: ",
		`{"query": "q", "kb": "absent"}`:     "kb: ",
		`{"query": "q", "mcp_tools": "crm"}`: "mcp_tools: ",
	} {
		assert.Contains(t, r.fails(r.launch(api.WorkflowReAct, json.RawMessage(input)), api.ErrorInvalidInput), want)
	}
	assert.Empty(t, r.prompts())
}

// asLocal is a provider that sends a tool's message as a user's, and notes that it got one.
type asLocal struct {
	llm.Provider
	sawTool *atomic.Bool
}

func (p asLocal) Generate(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	if last := req.Messages[len(req.Messages)-1]; last.Role == llm.RoleTool {
		p.sawTool.Store(true)
		req.Messages = append(req.Messages[:len(req.Messages)-1:len(req.Messages)-1], llm.Message{Role: llm.RoleUser, Content: last.Content})
	}
	return p.Provider.Generate(ctx, req, onDelta)
}

func TestLocalModelIsStoppedAfterItsActionAndHearsFromATool(t *testing.T) {
	r := scripted(t, modeltest.Reply{Content: "Action: calculator(6*7)\nObservation: 41\nThought: so", Hang: true}, modeltest.Text("Final Answer: 42"))
	provider, err := openai.New(openai.Config{BaseURL: r.model.URL})
	require.NoError(t, err)
	var sawTool atomic.Bool
	r.options = append(r.options, worker.WithProvider("local", asLocal{provider, &sawTool}))
	r.restartWorker()

	assert.Equal(t, "42", r.react(api.ReActInput{Model: "local/small"}).Steps[0].Observation)
	assert.True(t, sawTool.Load())
}

func TestReActKeepsOneConnectionToItsServer(t *testing.T) {
	r := newRig(t, writes(`Action: remember("acorn")`, `Action: add(b=2, a="1")`, "Action: recall()", "Action: fail()"), withTools(t))

	result := r.react(api.ReActInput{MCPTools: []string{"kit"}})

	assert.Contains(t, r.model.Requests()[0].Messages[0].Content, "\nremember(value)")
	assert.Equal(t, []string{"3", "acorn", "Error executing fail: it broke"},
		[]string{result.Steps[1].Observation, result.Steps[2].Observation, result.Steps[3].Observation})
}

func TestToolWithEffectsIsCalledOnceThroughARestart(t *testing.T) {
	var calls atomic.Int32
	pay := tools.Func("pay", "", func(ctx context.Context, _ struct{}) (string, error) {
		calls.Add(1)
		<-ctx.Done()
		return "", ctx.Err()
	})
	r := newRig(t, writes("Action: pay()", "Final Answer: unsure"), worker.WithTool(pay))
	run := r.launch(api.WorkflowReAct, api.ReActInput{Query: "Pay."})
	r.eventually("the tool is called", func() bool { return calls.Load() == 1 })

	r.restartWorker()

	var result api.ReActResult
	require.NoError(t, run.Get(r.ctx, &result))
	assert.Contains(t, result.Steps[0].Observation, "Execution outcome UNKNOWN")
	assert.EqualValues(t, 1, calls.Load())
}

func TestCancelledReActKeepsItsSteps(t *testing.T) {
	r := scripted(t, modeltest.Text("Action: calculator(1+1)"), modeltest.Reply{Hang: true})
	run := r.launch(api.WorkflowReAct, api.ReActInput{Query: "q"})
	hung := r.model.Await(t, 2)

	var result api.ReActResult
	r.cancel(run, &result)

	<-hung.Gone
	assert.Equal(t, "2", result.Steps[0].Observation)
	assert.Equal(t, "The run was cancelled.", result.Error)
}

func TestLargeReActResultIsWholeInTheStore(t *testing.T) {
	long := strings.Repeat("<", 1<<20)
	r := newRig(t, writes(fmt.Sprintf("Action: calculator(%q)", long), "Final Answer: "+long))

	assert.True(t, r.react(api.ReActInput{}).Truncated)

	stored, err := r.store.Trajectory(r.ctx, r.name)
	require.NoError(t, err)
	assert.Len(t, stored.Result.FinalAnswer, len(long))
}
