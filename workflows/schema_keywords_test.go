package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestChainWithAMiscasedKeywordIsRefused(t *testing.T) {
	r, miscased := scripted(t), task("a")
	miscased.ResultSchema = []byte(`{"type": "object", "Required": ["n"]}`)
	assert.Contains(t, r.fails(r.launch(api.WorkflowChain, chainOf(miscased)), api.ErrorInvalidInput), `"Required"`)
}

func TestOnlyASchemaThatComesWithAPromptIsHeldToTheKeywords(t *testing.T) {
	const noted = `{"type": "integer", "unit": "kg"}`
	r := scripted(t, modeltest.Code(`await runtime.finish(1)`))
	r.ends(r.start(api.TurnInput{Prompt: "go", ResultSchema: noted}), api.StatusFailed)
	assert.Empty(t, r.model.Requests())

	// A stored schedule starts this workflow.
	wake := api.WakeInput{Session: r.name, Text: "tick", Turn: api.TurnInput{ResultSchema: noted}}
	run, err := temporal.ExecuteWorkflow(r.ctx, client.StartWorkflowOptions{TaskQueue: r.name}, api.WorkflowWake, wake)
	require.NoError(t, err)
	require.NoError(t, run.Get(r.ctx, nil))
	assert.JSONEq(t, `1`, string(r.completes(r.latestTurn()).Output))
}

func TestAnOpenTurnKeepsASchemaWithAnUnknownKeywordThroughAPrompt(t *testing.T) {
	r := scripted(t, modeltest.Code(`await runtime.wait()`), modeltest.Code(`await runtime.finish(1)`))
	turn := r.wake(api.Wake{Text: "tick", Turn: &api.TurnInput{ResultSchema: `{"type": "integer", "unit": "kg"}`}})
	r.model.Await(t, 1)
	r.start(api.TurnInput{Prompt: "go on", System: "New instructions open the session again."})
	assert.JSONEq(t, `1`, string(r.completes(turn).Output))
}

func TestAChildsClassMayAddKeysToItsSchemaAndADictMayNot(t *testing.T) {
	python := testenv.SciencePython(t)
	r := newRig(t, byPrompt(map[string][]modeltest.Reply{
		"go": {modeltest.Code(`import pydantic
class Weight(pydantic.BaseModel):
    n: int = pydantic.Field(json_schema_extra={"unit": "kg"})
child = await runtime.spawn("weigh", result_schema=Weight)
try:
    await runtime.spawn("weigh", result_schema=Weight.model_json_schema())
except Exception as error:
    refusal = str(error)
await runtime.wait()`), modeltest.Code(`await runtime.finish([(await runtime.result(child)).output, '"unit"' in refusal])`)},
		"weigh": {modeltest.Code(`await runtime.finish({"n": 7})`)},
	}))
	r.config.Python = python
	r.restartWorker()
	assert.JSONEq(t, `[{"n": 7}, true]`, string(r.completes(r.prompt()).Output))
}

func TestNullableIsSentAsJSONSchemaAndLetsNullFit(t *testing.T) {
	r, nullable := scripted(t, modeltest.Text(`{"n": null}`)), task("a")
	nullable.ResultSchema = []byte(`{"type": "object", "properties": {"n": {"type": "integer", "nullable": true}}}`)
	assert.JSONEq(t, `{"n": null}`, string(r.runChain(chainOf(nullable)).Output))
	assert.Contains(t, string(r.model.Requests()[0].Body), `"type":["integer","null"]`)
}
