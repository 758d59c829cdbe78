package api_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
)

func TestChainReadsAsPeopleWriteIt(t *testing.T) {
	var c api.Chain
	require.NoError(t, json.Unmarshal([]byte(`{"Name": 2024, "PRIORITY": "2", "status": "PENDING", "tasks": [
		{"templateName": "a", "result": null, "needs": [], "result_schema": {"z": 1, "a": 2}, "context": {"n": 1}},
		{"needs": "a, b", "template": {"mcp_tools": "crm, web/get", "options": {"temperature": 0, "stop": "\n", "max_tokens": "9"}}}
	]}`), &c))

	assert.Equal(t, api.Chain{Name: "2024", Priority: 2, Status: api.StatusPending, Tasks: []api.Task{
		{TemplateName: "a", Needs: []string{}, ResultSchema: json.RawMessage(`{"z":1,"a":2}`), Context: map[string]string{"n": "1"}},
		{Needs: []string{"a", "b"}, Template: &api.Template{
			MCPTools: []string{"crm", "web/get"}, Options: api.ModelOptions{Temperature: new(0.0), Stop: []string{"\n"}, MaxTokens: 9},
		}},
	}}, c)

	data, err := json.Marshal(c)
	require.NoError(t, err)
	var again api.Chain
	require.NoError(t, json.Unmarshal(data, &again))
	assert.Equal(t, c, again)
}

func TestVarsTakeAnyJSON(t *testing.T) {
	var vars api.Vars
	require.NoError(t, json.Unmarshal([]byte(`{"s": "a", "n": 1.10, "o": {"b": [1, 2]}, "none": null}`), &vars))
	assert.Equal(t, api.Vars{"s": "a", "n": "1.10", "o": `{"b":[1,2]}`}, vars)
}

func TestChainInputsRefuseByKey(t *testing.T) {
	tasks := func(list string) string { return `{"chain": {"name": "c", "tasks": [` + list + `]}}` }
	for input, want := range map[string]string{
		`"c"`:                                                        "want one JSON object",
		`{"name": "c", "resume": true}`:                              "exactly one",
		`{"name": "c", "model": "gpt"}`:                              "model: ",
		`{"name": "c", "vars": [1]}`:                                 "vars: ",
		`{"name": "c", "concurrency": 0}`:                            "concurrency: ",
		`{"name": "c", "concurrency": 999}`:                          "want 1 to 128",
		`{"name": "c", "rows": [{}, 1]}`:                             "rows: item 2: ",
		`{"chain": {"name": "a", "Name": "b"}}`:                      "the same key",
		tasks(``):                                                    "tasks: got 0",
		tasks(`{}`):                                                  "task 1: it has no template",
		tasks(`{"template_name": "a", "status": "done"}`):            "tasks: item 1: status: ",
		tasks(`{"template_name": "a", "result_class_name": "A"}`):    "give both",
		tasks(`{"template": {"name": "a", "options": {"temp": 1}}}`): `options: unknown key "temp"`,
		tasks(`{"template": {"name": "a", "user_prompt_default": {"text": 1}}}`):  "put quotes around",
		tasks(`{"id": 1, "template_name": "a"}, {"id": 1, "template_name": "b"}`): `two tasks have the id "1"`,
	} {
		assert.ErrorContains(t, json.Unmarshal([]byte(input), new(api.BatchInput)), want, input)
	}
	assert.ErrorContains(t, json.Unmarshal([]byte(`{"per_strategy": {"ollama": 0}}`), new(api.SchedulerInput)), "per_strategy: ollama")
}
