package e2e_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestARunUsesTheVersionThatAnMLflowAliasHasAtItsStart(t *testing.T) {
	t.Parallel()
	registry := testenv.MLflow(t)
	model := modeltest.New(t, modeltest.Script(modeltest.Text("ok")))
	engine := testenv.Serve(t, testenv.Options{
		Env: []string{"OPENAI_BASE_URL=" + model.URL, "MLFLOW_TRACKING_URI=" + registry.URL},
	})
	u := user{t: t, env: engine.Env}
	file := filepath.Join(t.TempDir(), "greet.yaml")
	require.NoError(t, os.WriteFile(file, []byte(`
name: greet
tasks:
  - template: {name: greet, model: openai/m, user_prompt_id: "prompts:/greet@prod"}
`), 0o600))
	run := []string{"chain", "run", file, "--var", "name=Ada", "--json"}

	registry.Run(t, `
mlflow.genai.register_prompt("greet", "Greet {{name}}.")
mlflow.genai.register_prompt("greet", "Greet {{ name }} in {French}.")`)
	assert.Contains(t, u.expect(2, run...).Stderr, "alias prod not found")
	assert.Empty(t, model.Requests())

	for i, want := range []struct{ version, prompt string }{{"1", "Greet Ada."}, {"2", "Greet Ada in {French}."}} {
		registry.Run(t, `mlflow.genai.set_prompt_alias("greet", "prod", `+want.version+`)`)
		result := parse[struct{ Tasks []struct{ Template object } }](t, u.expect(0, run...).Stdout)
		require.Len(t, result.Tasks, 1)
		assert.Subset(t, result.Tasks[0].Template["user_prompt_snapshot"], object{"version": want.version})
		assert.Equal(t, want.prompt, model.Await(t, i+1).Last().Content)
	}
}
