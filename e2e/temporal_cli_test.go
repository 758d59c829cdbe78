package e2e_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// cliModel returns the variables for a model that sleeps when asked to, and says what woke it.
func cliModel(t *testing.T) []string {
	t.Helper()
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply {
		switch last := r.Last().Content; {
		case last == "watch the build":
			return sleeps
		case strings.Contains(last, "Woken by a signal"):
			_, wake, _ := strings.Cut(last, "\n")
			return says(wake)
		}
		return ends
	})
	return []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + model.URL}
}

// temporalCLI types `temporal workflow …` about one workflow.
type temporalCLI struct {
	t           *testing.T
	address, id string
}

func (c temporalCLI) workflow(args ...string) string {
	c.t.Helper()
	env := testenv.Env{"HOME=" + c.t.TempDir(), "TEMPORAL_ADDRESS=" + c.address}
	args = slices.Concat([]string{"workflow"}, args, []string{"--workflow-id", c.id})
	result := testenv.StartProgram(c.t, env, testenv.Program(c.t, "temporal"), args...).Wait(c.t)
	require.Zero(c.t, result.Code, result)
	return result.Stdout
}

func (c temporalCLI) startSleeper() {
	c.t.Helper()
	c.workflow("start", "--task-queue", "dormouse", "--type", "AgentTurn", "--input", `{"prompt":"watch the build"}`)
	var status string
	until(c.t, "the query says yielded", func() bool {
		status = c.workflow("query", "--type", "status")
		return strings.Contains(status, `"status":"yielded"`)
	})
	assert.Contains(c.t, status, `"reason":"the build"`)
}

func (c temporalCLI) said() []string {
	c.t.Helper()
	return parse[struct{ Result struct{ Said []string } }](c.t, c.workflow("result", "--output", "json")).Result.Said
}

func (c temporalCLI) startSignalAndQuery() {
	c.t.Helper()
	c.startSleeper()
	c.workflow("signal", "--name", "wake", "--input", `"the build is green"`)
	assert.Equal(c.t, []string{"Woken by a signal: the build is green"}, c.said())
	assert.Contains(c.t, c.workflow("query", "--type", "status"), `"status":"completed"`)
}

func TestTemporalCLIDrivesServe(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "temporal")
	address := testenv.Serve(t, testenv.Options{Env: cliModel(t)}).Address

	t.Run("start, signal and query", func(t *testing.T) { temporalCLI{t, address, "alice"}.startSignalAndQuery() })
	t.Run("signal-with-start", func(t *testing.T) {
		c := temporalCLI{t, address, "bob"}
		c.workflow("signal-with-start", "--task-queue", "dormouse", "--type", "AgentTurn", "--signal-name", "wake", "--signal-input", `"hello"`)
		assert.Equal(t, []string{"Woken by a signal: hello"}, c.said())
	})
	t.Run("no payload", func(t *testing.T) {
		c := temporalCLI{t, address, "carol"}
		c.startSleeper()
		c.workflow("signal", "--name", "wake")
		assert.Equal(t, []string{"Woken by a signal, with no message."}, c.said())
	})
	t.Run("two payloads", func(t *testing.T) {
		c := temporalCLI{t, address, "dave"}
		c.startSleeper()
		c.workflow("signal", "--name", "wake", "--input", `"first"`, "--input", `{"second":2}`)
		assert.Regexp(t, `(?s)first.*"second": ?2`, strings.Join(c.said(), "\n"))
	})
}

func TestTemporalCLIDrivesAWorkerOnAnOutsideTemporal(t *testing.T) {
	t.Parallel()
	address := testenv.StartDev(t)
	u := user{t, testenv.NewEnv(t).With(cliModel(t)...).With("DORMOUSE_ADDRESS=" + address), "alice"}
	u.start("worker").WaitReady(t)

	temporalCLI{t, address, u.session}.startSignalAndQuery()
	assert.Equal(t, []any{"watch the build", "the build is green"}, u.show().values("user_message", "text"))
}
