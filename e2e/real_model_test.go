package e2e_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/modeltest"
	"github.com/dormouse/dormouse/internal/testenv"
)

// It is not parallel, since the model needs every core.
func TestRealModel(t *testing.T) {
	env := testenv.NewEnv(t).With("OPENAI_BASE_URL=" + modeltest.Llama(t))
	t.Run("gets an answer by running Python", func(t *testing.T) { getsAnAnswerByRunningPython(t, user{t, env, "alice"}) })
	t.Run("runs the README's first example", func(t *testing.T) { runsTheFirstExample(t, user{t, env, "analyst"}) })
	t.Run("gives a typed result", func(t *testing.T) { givesATypedResult(t, user{t, env, "people"}) })
}

// The model is too small to be held to the right region.
func runsTheFirstExample(t *testing.T, u user) {
	t.Log(u.expect(0, append(firstExample(t), "--session", u.session)...))
	assert.NotEmpty(t, u.show().values("speech", "text"))
}

func givesATypedResult(t *testing.T, u user) {
	file, err := filepath.Abs("../examples/chains/people.yaml")
	require.NoError(t, err)
	run := u.expect(0, "chain", "run", file, "--model", "openai/smollm2",
		"--python", testenv.SciencePython(t), "--var", "text=Grace Hopper wrote a compiler.")
	assert.Contains(t, parse[object](t, run.Stdout)["names"], "Grace Hopper")
}

func getsAnAnswerByRunningPython(t *testing.T, u user) {
	run := u.expect(0, "run", "--model", "openai/smollm2", "--session", u.session, "--max-steps", "6", "What is 48271 * 16807?")
	t.Log(run)

	shown := u.show()
	// The model cannot know this product without Python.
	assert.Regexp(t, `811,?290,?697`, fmt.Sprint(shown.values("speech", "text")))
	require.Contains(t, shown.values("tool_result", "status"), "completed")
	assert.NotContains(t, shown.values("request_usage", "usage_reported"), false)
}
