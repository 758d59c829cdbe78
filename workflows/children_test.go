package workflows_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/history/v1"
	sdk "go.temporal.io/sdk/temporal"

	"github.com/dormouse/dormouse/api"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

func TestChildrenReportToAParentThatHasContinuedAsNew(t *testing.T) {
	release := make(chan struct{})
	finish := Code(`await runtime.finish({"n": "seven"})`, `await runtime.finish({"n": 7})`)
	finish.Hang, finish.Release = true, release
	r := newRig(t, byPrompt(map[string][]Reply{
		"go": slices.Concat(
			[]Reply{Code(`a = await runtime.spawn("count", result_schema=` + numberSchema + `); c = await runtime.chain("greet", who="you")`)},
			slices.Repeat([]Reply{Code("pass")}, 14),
			[]Reply{Text("idle"), Code(`await runtime.finish([(await runtime.result(h)).output for h in (a, c)])`)},
		),
		"count":     {finish},
		"hello you": {Text("hi")},
	}))
	require.NoError(t, r.store.PutChain(r.ctx, api.Chain{Name: "greet", Tasks: []api.Task{task("greet", "hello {who}")}}))
	turn := r.prompt()
	r.eventually("only the agent is open", func() bool {
		state, _ := turn.State(r.ctx)
		children := r.followUps(store.FollowUpAgent)
		return len(children) == 1 && state.Reason == "children: "+children[0].ID
	})
	child := r.followUps(store.FollowUpAgent)[0].ID
	assert.Greater(t, len(r.runs(turn)), 1)
	assert.Equal(t, r.name, r.historyOf(child, "")[0].GetWorkflowExecutionStartedEventAttributes().GetParentWorkflowExecution().GetWorkflowId())

	close(release)
	assert.JSONEq(t, `[{"n": 7}, "hi"]`, string(r.completes(turn).Output))
	charged, err := r.store.Charged(r.ctx, r.name)
	require.NoError(t, err)
	assert.Equal(t, 2, charged[r.name].Requests)
	r.record("-first", &history.History{Events: r.runs(turn)[0]})
}

func TestChildrenEndWithTheirParentAndAreLimited(t *testing.T) {
	spawn := Code(`await runtime.spawn("below")`, `await runtime.spawn("extra")`)
	r := newRig(t, byPrompt(map[string][]Reply{"go": {spawn}, "below": {spawn, Code(`await runtime.wait()`)}}),
		profile(worker.Agent{MaxChildren: 1, MaxDepth: 2}))
	turn := r.prompt()
	var family []store.Session
	r.eventually("three generations sleep", func() bool {
		family, _ = r.store.Sessions(r.ctx)
		return len(family) == 3 && !slices.ContainsFunc(family, func(s store.Session) bool { return s.Status != api.StatusYielded })
	})
	assert.Contains(t, r.observation(2), "max_children")
	assert.True(t, slices.ContainsFunc(r.model.Requests(), func(request Request) bool { return strings.Contains(request.Last().Content, "max_depth") }))

	asks := len(r.model.Requests())
	require.NoError(t, turn.Cancel(r.ctx))
	for _, member := range family {
		assert.True(t, sdk.IsCanceledError(temporal.GetWorkflow(r.ctx, member.Name, "").Get(r.ctx, nil)), member.Name)
	}
	r.eventually("the parent has been told", func() bool { return r.followUps(store.FollowUpAgent)[0].Stage == store.StageDone })
	assert.Len(t, r.model.Requests(), asks, "a child's end does not bring a cancelled parent back")
}

func TestTerminatedChildIsReported(t *testing.T) {
	r := newRig(t, byPrompt(map[string][]Reply{"go": {Code(`await runtime.spawn("below")`)}, "below": {{Hang: true}}}))
	turn := r.prompt()
	r.model.Await(t, 3)
	require.NoError(t, temporal.TerminateWorkflow(r.ctx, r.followUps(store.FollowUpAgent)[0].ID, "", "enough"))
	r.restartWorker() // It looks at once.
	r.completes(turn)
	assert.Contains(t, r.lastHeard(), "it was terminated")
}

func TestTurnThatOwesAnOutputIsRemindedOnce(t *testing.T) {
	r := scripted(t, Text("7"), Code(`await runtime.finish({"n": 7})`, `print("never")`))
	result := r.completes(r.start(api.TurnInput{Prompt: "go", ResultSchema: numberSchema}))
	assert.JSONEq(t, `{"n": 7}`, string(result.Output))
	assert.Equal(t, []store.ResultStatus{store.ResultCompleted, store.ResultSkipped}, r.statuses())
	assert.Contains(t, r.model.Requests()[0].Messages[0].Content, `"n"`)

	assert.Zero(t, r.completes(r.start(api.TurnInput{})).Steps, "a turn that has finished does not go on")
	assert.Nil(t, r.completes(r.prompt()).Output)
	assert.Len(t, r.model.Requests(), 3, "the next turn owes none")
}

func TestWhatAChildIsGivenFitsTemporalOrIsRefused(t *testing.T) {
	r := newRig(t, byPrompt(map[string][]Reply{"go": {Code(
		`for _ in range(4): await runtime.spawn("<td>12</td>" * 22000)`,
		`await runtime.spawn("x", result_schema={"description": "<td>12</td>" * 2500})`,
	)}}))
	r.completes(r.prompt())
	assert.Contains(t, r.observation(2), "result_schema")
	children := r.followUps(store.FollowUpAgent)
	require.Len(t, children, 4)
	assert.Equal(t, "completed", children[3].Outcome.Status)
}

func TestChainHasNoToolsThatItsParentLacks(t *testing.T) {
	r := newRig(t, Script(Code(`await runtime.chain("pay")`)), withTools(t))
	pay := task("pay")
	pay.Template.MCPTools = []string{"kit"}
	require.NoError(t, r.store.PutChain(r.ctx, api.Chain{Name: "pay", Tasks: []api.Task{pay}}))
	r.completes(r.prompt())
	assert.Contains(t, r.lastHeard(), "only that agent's rights")
}

func TestAChildsResultMeetsTheValidatorsOfItsClass(t *testing.T) {
	python := testenv.SciencePython(t)
	r := newRig(t, byPrompt(map[string][]Reply{
		"go": {Code(`open("rules.py", "w").write("def even(n):\n    assert n % 2 == 0, 'must be even'\n    return n * 10")
import decimal, pydantic, rules
class Count(pydantic.BaseModel):
    n: int
    due: decimal.Decimal = 0
    @pydantic.field_validator("n")
    @classmethod
    def check(cls, n):
        return rules.even(n)
child = await runtime.spawn("count", result_schema=Count)
await runtime.wait()`), Code(`await runtime.finish((await runtime.result(child)).output)`)},
		"count": {Code(`await runtime.finish({"n": 7})`), Code("from decimal import Decimal\n" + `await runtime.finish({"n": 8, "due": Decimal("12345678901234567.89")})`)},
	}))
	r.config.Python = python
	r.restartWorker()

	assert.JSONEq(t, `{"n": 80, "due": "12345678901234567.89"}`, string(r.completes(r.prompt()).Output))
	assert.True(t, slices.ContainsFunc(r.model.Requests(), func(request Request) bool { return strings.Contains(request.Last().Content, "must be even") }))
}
