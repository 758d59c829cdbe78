package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/modeltest"
)

func TestChainWithAMiscasedKeywordIsRefused(t *testing.T) {
	r, miscased := scripted(t), task("a")
	miscased.ResultSchema = []byte(`{"type": "object", "Required": ["n"]}`)
	assert.Contains(t, r.fails(r.launch(api.WorkflowChain, chainOf(miscased)), api.ErrorInvalidInput), `"Required"`)
}

func TestNullableIsSentAsJSONSchemaAndLetsNullFit(t *testing.T) {
	r, nullable := scripted(t, modeltest.Text(`{"n": null}`)), task("a")
	nullable.ResultSchema = []byte(`{"type": "object", "properties": {"n": {"type": "integer", "nullable": true}}}`)
	assert.JSONEq(t, `{"n": null}`, string(r.runChain(chainOf(nullable)).Output))
	assert.Contains(t, string(r.model.Requests()[0].Body), `"type":["integer","null"]`)
}
