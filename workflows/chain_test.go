package workflows_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm/openai"
	"github.com/dormouse/dormouse/prompt"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

func TestChainRunsByPriorityWithThePreviousTaskAsContext(t *testing.T) {
	r := newRig(t, echo)
	first := task("first", `Read {text}, as in {"answer": "…"} and {{text}}`)
	first.Priority = new(1)
	in := chainOf(task("second"), task("third", "Check {PreviousTask_Result}"), first)
	in.Vars = api.Vars{"text": `C:\new\1 $1 {text}`}

	result := r.runChain(in)

	read := `Read C:\new\1 $1 {text}, as in {"answer": "…"} and {text}`
	assert.Equal(t, []string{read, "second", "Check re: second"}, r.prompts())
	requests := r.model.Requests()
	assert.Regexp(t, `(?s)^## Context\n.*first_about first\nPreviousTask_Result: re: Read`, requests[1].Messages[0].Content)
	assert.Len(t, requests[2].Messages, 1, "a context that the prompt places is not repeated")
	assert.Equal(t, map[string]string{}, result.Tasks[2].Context)
	assert.Equal(t, map[string]string{"PreviousTask": "first_about first", "PreviousTask_Result": "re: " + read}, result.Tasks[0].Context)
	assert.JSONEq(t, `"re: Check re: second"`, string(result.Output))
	assert.Equal(t, 3, result.Usage.Requests)
	assert.Equal(t, result, r.storedChain())

	assert.Equal(t, result.Tasks, r.runChain(api.ChainInput{Chain: &result}).Tasks, "a result can be loaded again")
	assert.Len(t, r.prompts(), 3)
}

func TestChainBranchesRunAtOnceAndJoin(t *testing.T) {
	var both sync.WaitGroup
	both.Add(2)
	r := newRig(t, func(request modeltest.Request) modeltest.Reply {
		if name := asked(request); name == "left" || name == "right" {
			both.Done()
			both.Wait()
		}
		return echo(request)
	})

	r.runChain(chainOf(needing(task("join", "{root_Result}"), "left", "right"), task("root"), needing(task("left"), "root"), needing(task("right"), "root")))

	join := r.model.Requests()[3]
	assert.Equal(t, "re: root", asked(join))
	assert.Contains(t, join.Messages[0].Content, "PreviousTask_Result: re: right\nleft_Result: re: left")
}

func TestBadChainFailsBeforeAnyModelCall(t *testing.T) {
	r := newRig(t, echo)
	second := func(keys string) string {
		return `{"chain": {"name": "c", "tasks": [{"template": {"name": "a", "user_prompt_default": "hi"}}, {` + keys + `}]}}`
	}
	template := func(keys string) string { return second(`"template": {"name": "b", ` + keys + `}`) }
	const plain = `"template": {"name": "b", "user_prompt_default": "hi"}, `
	for input, want := range map[string]string{
		`{"nmae": "c"}`:                                      `unknown key "nmae"`,
		`{"vars": {}}`:                                       `give exactly one of "name"`,
		`{"name": "absent"}`:                                 `there is no chain "absent"`,
		`{"resume": true}`:                                   `has no run`,
		second(`"template_name": "gone"`):                    `there is no template "gone"`,
		second(plain + `"needs": ["b"]`):                     `cycle, b → b`,
		second(plain + `"needs": "z"`):                       `it needs "z"`,
		second(plain + `"result_schema": {"type": "thing"}`): `task b: result_schema`,
		second(plain + `"result_module_name": "os", "result_class_name": "X"`): `result_modules`,
		template(`"user_prompt_default": "{topic}"`):                           `{topic} in task b`,
		template(`"user_prompt_id": "p"`):                                      `no prompt provider`,
		template(`"user_prompt_default": "hi", "strategy": "x", "model": "m"`): `strategy "x" is not a provider`,
		template(`"user_prompt_default": "hi", "mcp_tools": "crm"`):            `crm`,
	} {
		assert.Contains(t, r.fails(r.launch(api.WorkflowChain, json.RawMessage(input)), api.ErrorInvalidInput), want)
	}
	assert.Empty(t, r.prompts())
	_, err := r.store.Run(r.ctx, store.RunKey{ID: r.name})
	assert.ErrorIs(t, err, store.ErrNotFound)
}

func TestResumePaysOnlyForWhatDidNotFinishAndKeepsItsSnapshots(t *testing.T) {
	var fixed atomic.Bool
	r := newRig(t, func(request modeltest.Request) modeltest.Reply {
		if asked(request) == "two" && !fixed.Load() {
			return modeltest.Refusal(403, "no")
		}
		return echo(request)
	})
	require.NoError(t, r.store.PutTemplate(r.ctx, *task("three").Template))
	require.NoError(t, r.store.PutChain(r.ctx, *chainOf(task("one"), task("two"), api.Task{TemplateName: "three"}).Chain))

	var partial api.Chain
	assert.Contains(t, r.fails(r.launch(api.WorkflowChain, api.ChainInput{Name: "test"}), api.ErrorModel, &partial), "task two: HTTP 403")
	assert.Equal(t, []api.Status{completed, failed, pending}, statusesOf(partial))
	assert.Equal(t, partial, r.storedChain())

	fixed.Store(true)
	require.NoError(t, r.store.PutTemplate(r.ctx, *task("three", "edited").Template))
	result := r.runChain(api.ChainInput{Resume: true, Model: "openai/other"})

	assert.Equal(t, []string{"one", "two", "two", "three"}, r.prompts())
	assert.Equal(t, "re: one", result.Tasks[1].Context["PreviousTask_Result"])
	assert.Equal(t, []string{"stand-in", "other"}, []string{result.Tasks[0].Template.Model, result.Tasks[1].Template.Model})
	assert.Equal(t, 4, result.Usage.Requests)
}

func TestSameIDKeepsOnlyTasksThatAreUnchanged(t *testing.T) {
	r := newRig(t, echo)
	in := chainOf(task("a", "{a}"), task("b", "{b}"), task("c"))
	for _, vars := range []api.Vars{{"a": "1", "b": "2"}, {"a": "1", "b": "2"}, {"a": "1", "b": "3"}} {
		in.Vars = vars
		r.runChain(in)
	}
	in.Fresh = true
	r.runChain(in)
	assert.Equal(t, []string{"1", "2", "c", "3", "c", "1", "3", "c"}, r.prompts())
}

func TestEachRunLooksItsPromptsUpAnew(t *testing.T) {
	var version atomic.Int32
	r := newRig(t, echo, worker.WithPromptProvider(prompt.ProviderFunc(func(context.Context, string) (api.Prompt, error) {
		v := fmt.Sprint(version.Add(1))
		return api.Prompt{Version: v, Syntax: api.SyntaxMLflow, Options: api.ModelOptions{Temperature: new(1.0), MaxTokens: 9}, Messages: []api.PromptMessage{
			{Role: "system", Content: "Be brief."}, {Role: "user", Content: "v" + v + " {{ x }} {x}"},
		}}, nil
	})))
	template := api.Template{Name: "t", UserPromptID: "p@live", UserPromptDefault: "unused", Options: api.ModelOptions{Temperature: new(0.0)}}
	in := chainOf(api.Task{Template: &template}, api.Task{Template: &template})
	in.Vars = api.Vars{"x": "y"}

	r.runChain(in)
	assert.Equal(t, "2", r.runChain(in).Tasks[1].Template.UserPromptSnapshot.Version)

	assert.Equal(t, []string{"v1 y {x}", "v1 y {x}", "v2 y {x}", "v2 y {x}"}, r.prompts())
	assert.Regexp(t, `"temperature":0[,}]`, string(r.model.Requests()[0].Body))
	assert.Regexp(t, `tokens":9[,}]`, string(r.model.Requests()[0].Body))
}

func TestCancelStopsTheModelCallAndCanBeResumed(t *testing.T) {
	r := newRig(t, modeltest.Sequence(modeltest.Text("one"), modeltest.Reply{Hang: true}))
	run := r.launch(api.WorkflowChain, chainOf(task("a"), task("b"), task("c")))
	hung := r.model.Await(t, 2)
	assert.Equal(t, []api.Status{completed, running, pending}, statusesOf(r.storedChain()))
	var state api.ChainState
	answer, err := temporal.QueryWorkflow(r.ctx, r.name, "", api.QueryStatus)
	require.NoError(t, err)
	require.NoError(t, answer.Get(&state))
	assert.Equal(t, api.ChainState{Status: running, Done: 1, Tasks: 3, Running: []string{"b"}}, state)

	var partial api.Chain
	r.cancel(run, &partial)

	<-hung.Gone
	assert.Equal(t, []api.Status{completed, cancelled, pending}, statusesOf(partial))
	assert.Equal(t, cancelled, r.storedChain().Status)
	r.runChain(api.ChainInput{Resume: true})
	assert.Equal(t, []string{"a", "b", "b", "c"}, r.prompts())
}

func TestLargeVariablesAndResultsGoThroughTheStore(t *testing.T) {
	r := newRig(t, echo)
	in := chainOf(task("a", "{text}"), task("b"))
	in.Vars = api.Vars{"text": strings.Repeat("z", 2<<20)}
	data, err := json.Marshal(in)
	require.NoError(t, err)
	blob, err := r.store.PutBlob(r.ctx, store.RunBlobs(r.name), data)
	require.NoError(t, err)

	result := r.runChain(api.ChainInput{InputBlob: blob})

	assert.True(t, result.Truncated)
	assert.ErrorContains(t, result.Validate(), "cut short")
	assert.JSONEq(t, `"re: b"`, string(result.Output))
	assert.Len(t, r.storedChain().Tasks[1].Context["PreviousTask_Result"], len("re: ")+2<<20)
	assert.Empty(t, r.stored(store.RunKey{ID: r.name}).Vars, "each task would write them again")
	for _, event := range r.history("") {
		assert.Less(t, event.Size(), 20<<10)
	}
}

// journal is a finalizer that notes what it hears, and fails while it is broken.
type journal struct {
	mu     sync.Mutex
	heard  []string
	broken atomic.Bool
}

func (j *journal) FinalizeTask(_ context.Context, _ api.Chain, task api.Task) error {
	if j.broken.Load() {
		return errors.New("the archive is down")
	}
	j.note(task.Name() + " " + task.Result)
	return nil
}

func (j *journal) FinalizeChain(_ context.Context, run api.Chain) error {
	j.note(string(run.Status))
	return nil
}

func (j *journal) note(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.heard = append(j.heard, line)
}

func TestFinalizersHearOfEachTaskAndOfEveryEnd(t *testing.T) {
	var j journal
	r := newRig(t, modeltest.Sequence(modeltest.Text("1"), modeltest.Refusal(400, "no"), modeltest.Reply{Hang: true}, modeltest.Text("2")), worker.WithFinalizer(&j))

	r.fails(r.launch(api.WorkflowChain, chainOf(task("a"), task("b"))), api.ErrorModel)
	run := r.launch(api.WorkflowChain, api.ChainInput{Resume: true})
	r.model.Await(t, 3)
	r.cancel(run, new(api.Chain))
	r.runChain(api.ChainInput{Resume: true})

	assert.Equal(t, []string{"a 1", "failed", "cancelled", "b 2", "completed"}, j.heard)
}

func TestFinalizerThatKeepsFailingFailsTheRunAndLosesNothing(t *testing.T) {
	var j journal
	j.broken.Store(true)
	r := newRig(t, echo, worker.WithFinalizer(&j))

	assert.Contains(t, r.fails(r.launch(api.WorkflowChain, chainOf(task("a"))), api.ErrorDependency), "the archive is down")
	assert.Equal(t, failed, r.storedChain().Status)

	j.broken.Store(false)
	r.runChain(api.ChainInput{Resume: true})
	assert.Equal(t, []string{"failed", "a re: a", "completed"}, j.heard)
	assert.Len(t, r.prompts(), 1)
}

func TestEachTaskPicksItsOwnProvider(t *testing.T) {
	other := modeltest.New(t, echo)
	provider, err := openai.New(openai.Config{BaseURL: other.URL})
	require.NoError(t, err)
	r := newRig(t, echo, worker.WithProvider("ollama", provider))
	in := chainOf(task("a"), task("b"), task("c"), task("d"))
	for i, model := range [][2]string{{"OLLAMA", "m"}, {"gpt-oss", "m"}, {"", "ollama/m"}} {
		in.Chain.Tasks[i].Template.Strategy, in.Chain.Tasks[i].Template.Model = model[0], model[1]
	}

	r.runChain(in)

	assert.Len(t, other.Requests(), 3)
	assert.Equal(t, []string{"d"}, r.prompts())
}

func TestCancelEndsARunThatIsStillLookingUpItsPrompts(t *testing.T) {
	asked := make(chan struct{}, 9)
	r := newRig(t, echo, worker.WithPromptProvider(prompt.ProviderFunc(func(context.Context, string) (api.Prompt, error) {
		asked <- struct{}{}
		return api.Prompt{}, errors.New("it is down")
	})))
	run := r.launch(api.WorkflowChain, chainOf(api.Task{Template: &api.Template{Name: "t", UserPromptID: "p"}}))
	<-asked
	r.cancel(run, new(api.Chain))
}
