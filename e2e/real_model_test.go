package e2e_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// It is not parallel, since the model needs every core.
func TestRealModel(t *testing.T) {
	env := testenv.NewEnv(t).With("OPENAI_BASE_URL=" + modeltest.Llama(t))
	t.Run("gets an answer by running Python", func(t *testing.T) { getsAnAnswerByRunningPython(t, user{t, env, "alice"}) })
	t.Run("runs the README's first example", func(t *testing.T) { runsTheFirstExample(t, user{t, env, "analyst"}) })
	t.Run("gives a typed result", func(t *testing.T) { givesATypedResult(t, user{t, env, "people"}) })
}

// runSlowly runs a turn with no limit on its time but the test's: the model writes a few tokens a second.
func (u user) runSlowly(args ...string) transcript {
	u.t.Helper()
	binary, err := testenv.Build()
	require.NoError(u.t, err)
	command := exec.CommandContext(u.t.Context(), binary, append(args, "--session", u.session, "--max-steps", "6")...)
	command.Env, command.Dir = u.env, u.env.Home()
	output, err := command.CombinedOutput()
	u.t.Logf("%s%v", output, err)
	return u.show()
}

// The model is too small to be held to the right region, or to a number of steps.
func runsTheFirstExample(t *testing.T, u user) {
	shown := u.runSlowly(firstExample(t)...)
	assert.Contains(t, []string{"completed", "exhausted"}, shown.Status)
	assert.Contains(t, fmt.Sprint(shown.values("model_response", "tool_calls")), "sales.csv")
}

func givesATypedResult(t *testing.T, u user) {
	file, err := filepath.Abs("../examples/chains/people.yaml")
	require.NoError(t, err)
	run := u.expect(0, "chain", "run", file, "--model", "openai/smollm2",
		"--python", testenv.SciencePython(t), "--var", "text=Grace Hopper wrote a compiler.")
	assert.Contains(t, parse[object](t, run.Stdout)["names"], "Grace Hopper")
}

func getsAnAnswerByRunningPython(t *testing.T, u user) {
	shown := u.runSlowly("run", "--model", "openai/smollm2", "What is 48271 * 16807?")

	assert.Equal(t, "completed", shown.Status)
	// The model cannot know this product without Python.
	assert.Regexp(t, `811,?290,?697`, fmt.Sprint(shown.values("speech", "text")))
	require.Contains(t, shown.values("tool_result", "status"), "completed")
	assert.NotContains(t, shown.values("request_usage", "usage_reported"), false)
}
