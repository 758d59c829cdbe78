package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestLocalModelThatCannotWorkIsRefusedBeforeAnythingStarts(t *testing.T) {
	t.Parallel()
	u := user{t: t, env: testenv.NewEnv(t).With("CUDA_VISIBLE_DEVICES=")}
	for says, flags := range map[string][]string{
		"needs a CUDA GPU":      {"--model", "local/owner/small", "--load-in-4bit"},
		"/nothing does not":     {"--model-path", "./nothing"},
		"both name the model":   {"--model", "local/owner/small", "--model-path", "."},
		"are for a local model": {"--model", "openai/any", "--adapter-path", "."},
	} {
		assert.Contains(t, u.expect(2, append([]string{"run", "Hello."}, flags...)...).Stderr, says)
	}
	assert.NoDirExists(t, u.env.DataDir())
}

func TestWorkflowInputCannotNameALocalModelThatIsNotListed(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	chain := filepath.Join(t.TempDir(), "chain.yaml")
	require.NoError(t, os.WriteFile(chain, []byte("{name: c, tasks: [{template: {name: t, model: local/owner/small, user_prompt_default: Hi.}}]}"), 0o600))
	assert.Contains(t, u.expect(2, "chain", "run", chain).Stderr, `the worker lists no local model "owner/small"`)

	outside := []string{"run", "Hello.", "--address", shared.engine.Address, "--session", u.session, "--model", "local/owner/small"}
	assert.Contains(t, u.expect(2, append(outside, "--trust-remote-code")...).Stderr, "add this one to local_models")
	assert.Contains(t, u.expect(2, outside...).Stderr, `the worker lists no local model "owner/small"`)
}

func TestRealLocalAdapterChangesTheReplyAndBaseOnlyLeavesItOut(t *testing.T) {
	t.Parallel()
	model := testenv.Local(t)
	u := user{t: t, env: testenv.NewEnv(t).With("DORMOUSE_LOCAL_PYTHON="+model.Python, "OMP_NUM_THREADS=1")}
	u.env.WriteConfig(t, fmt.Sprintf("local_models: {tuned: {path: %q, adapter_path: %q}}", model.Base, model.Adapter))
	require.NoError(t, os.Symlink(model.Adapter, filepath.Join(u.env.Home(), "lora")))
	require.NoError(t, os.WriteFile(filepath.Join(u.env.Home(), "ask.yaml"), []byte(`{name: ask, tasks: [{template:
  {name: ask, user_prompt_default: "What is the capital of France?", options: {temperature: 0, max_tokens: 24, stop: ["."]}}}]}`), 0o600))

	assert.Equal(t, "Squeak!\n", u.expect(0, "chain", "run", "ask.yaml", "--model", "local/tuned").Stdout)
	// The engine is running by now, and has never heard of this model.
	assert.Contains(t, u.expect(0, "chain", "run", "ask.yaml", "--model-path", model.Base, "--adapter-path", "lora", "--base-only").Stdout, "Paris")
}
