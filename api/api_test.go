package api_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
)

func TestTurnInputReads(t *testing.T) {
	for input, want := range map[string]api.TurnInput{
		`"hi"`:                                {Prompt: "hi"},
		`null`:                                {},
		`{"prompt": "hi", "max_steps": null}`: {Prompt: "hi"},
		`{"cell_budget": 1.5}`:                {CellBudget: api.Duration(1500 * time.Millisecond)},
		`{"cell_budget": "90"}`:               {CellBudget: api.Duration(90 * time.Second)},
		`{"step_timeout": "2d"}`:              {StepTimeout: api.Duration(48 * time.Hour)},
		`{"step_timeout": "1M30S"}`:           {StepTimeout: api.Duration(90 * time.Second)},
		`{"model": "openai/meta/llama"}`:      {Model: "openai/meta/llama"},
	} {
		var got api.TurnInput
		require.NoError(t, json.Unmarshal([]byte(input), &got), input)
		assert.Equal(t, want, got, input)
	}
}

func TestTurnInputRefusesByKey(t *testing.T) {
	for input, want := range map[string]string{
		`{"Prompt": "hi"}`:        `unknown key "Prompt"`,
		`{"prompt": 7}`:           "prompt: got 7, want a string",
		`{"max_steps": 0}`:        "max_steps: got 0",
		`{"max_steps": 1.5}`:      "max_steps: got 1.5",
		`{"cell_budget": "soon"}`: "cell_budget: ",
		`{"cell_budget": "nan"}`:  "cell_budget: ",
		`{"cell_budget": 1e18}`:   "cell_budget: ",
		`{"step_timeout": "9y"}`:  "step_timeout: ",
		`{"step_timeout":"999d"}`: "step_timeout: ",
		`{"model": "gpt-4o"}`:     "model: ",
		`42`:                      "want one JSON object",
	} {
		assert.ErrorContains(t, json.Unmarshal([]byte(input), new(api.TurnInput)), want, input)
	}
}
