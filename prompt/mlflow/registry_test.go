package mlflow_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/prompt"
	"github.com/dormouse/dormouse/prompt/mlflow"
)

const register = `
import pydantic
from mlflow.genai import register_prompt, set_prompt_alias

for n in range(1, 12):
    register_prompt("greet", f"Grüße {n}, {{{{ name }}}}")
set_prompt_alias("greet", "prod", 1)

class Summary(pydantic.BaseModel):
    title: str
    body: str

register_prompt(
    "chat.v-1",
    [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "{{text}}"}],
    response_format=Summary,
    model_config={"model_name": "m", "temperature": 0, "max_tokens": 50, "stop_sequences": ["END"],
                  "extra_params": {"seed": 7, "logit_bias": {}}},
)
register_prompt("wrapped", "a", response_format={"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "array"}}})
register_prompt("any", "a", response_format={"type": "json_object"})
register_prompt("jinja", "{% if a %}b{% endif %}")
register_prompt("jinja-chat", [{"role": "user", "content": "{% if a %}b{% endif %}"}])
client = mlflow.MlflowClient()
client.create_prompt("empty")
client.create_registered_model("model")
client.create_model_version("model", "s3://bucket/model")
`

func TestARealRegistry(t *testing.T) {
	server := testenv.MLflow(t)
	server.Run(t, register)
	provider := connect(t, mlflow.Config{URL: server.URL + "/"})
	get := func(t *testing.T, id string) api.Prompt {
		t.Helper()
		found, err := provider.Prompt(t.Context(), id)
		require.NoError(t, err)
		return found
	}

	t.Run("each form of id finds its version", func(t *testing.T) {
		for id, version := range map[string]string{"greet": "11", "greet@latest": "11", "greet/latest": "11", "greet/2": "2", "greet@prod": "1"} {
			want := api.Prompt{Version: version, Syntax: api.SyntaxMLflow, Text: "Grüße " + version + ", {{ name }}"}
			assert.Equal(t, want, get(t, id))
			assert.Equal(t, want, get(t, "prompts:/"+id))
		}
	})
	t.Run("a moved alias is followed", func(t *testing.T) {
		for _, version := range []string{"3", "4"} {
			server.Run(t, `mlflow.genai.set_prompt_alias("greet", "moving", `+version+`)`)
			assert.Equal(t, version, get(t, "greet@moving").Version)
		}
	})
	t.Run("a chat comes with its format and settings", func(t *testing.T) {
		chat := get(t, "chat.v-1")
		assert.Equal(t, []api.PromptMessage{{Role: "system", Content: "Be brief."}, {Role: "user", Content: "{{text}}"}}, chat.Messages)
		assert.Equal(t, api.ModelOptions{Temperature: new(0.0), MaxTokens: 50, Stop: []string{"END"}, Seed: new(7)}, chat.Options)
		assert.Contains(t, string(chat.ResultSchema), `"required": ["title", "body"]`)
	})
	t.Run("a format in OpenAI's words is unwrapped", func(t *testing.T) {
		assert.JSONEq(t, `{"type":"array"}`, string(get(t, "wrapped").ResultSchema))
		assert.JSONEq(t, `{"type":"object"}`, string(get(t, "any").ResultSchema))
	})
	t.Run("what cannot be used is refused for good", func(t *testing.T) {
		for id, want := range map[string]string{
			"none": "not found", "none@prod": "not found", "greet/99": "not found", "greet@none": "not found",
			"empty": "no versions", "model": "not a prompt", "jinja": "Jinja", "jinja-chat": "Jinja", "a/b": "NAME@alias",
		} {
			_, err := provider.Prompt(t.Context(), id)
			assert.ErrorIs(t, err, prompt.ErrInvalid, id)
			assert.ErrorContains(t, err, want, id)
		}
	})
}
