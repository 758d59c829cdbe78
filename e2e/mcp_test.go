package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// The config file adds a limit to the built-in provider, which must keep its variables.
const configForChains = `
providers: {openai: {max_concurrent: 2}}
prompts: {folder: %[1]q}
results_dir: %[1]q
mcp:
  notes:
    command: [sh, -c, 'test "$TOKEN,$OPENAI_API_KEY" = "my s3cret," && exec "$@"', sh, %[2]q]
    args: %[3]s
    env: {TOKEN: "my ${NOTES_TOKEN}"}
`

func TestTaskUsesTheToolsOfAnMCPServer(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	save := func(name, text string) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	log := save("log", "")
	save("ask.txt", "{job}")
	chain := save("chain.yaml", "{name: c, tasks: [{template: {name: t, user_prompt_id: ask, mcp_tools: notes}}]}")

	// The model makes the calls that its name stands for, and answers with the last one's result.
	calls := map[string][]modeltest.Call{
		"state": {{Name: "remember", Arguments: `{"value":"hazel"}`}, {Name: "recall"}},
		"crash": {{Name: "append", Arguments: fmt.Sprintf(`{"path":%q,"line":"once","hold":true}`, log)}},
	}
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply {
		var replies []modeltest.Reply
		for _, call := range calls[r.Model] {
			replies = append(replies, modeltest.Reply{Calls: []modeltest.Call{call}})
		}
		return modeltest.Script(append(replies, modeltest.Text(r.Last().Content))...)(r)
	})
	server := mcptest.Stdio(t)
	args, err := json.Marshal(server.Args)
	require.NoError(t, err)
	e := testenv.Serve(t, testenv.Options{
		Env:    []string{"OPENAI_BASE_URL=" + model.URL, "OPENAI_API_KEY=the-key", "NOTES_TOKEN=s3cret"},
		Config: fmt.Sprintf(configForChains, dir, server.Command, args),
	})
	run := func(id string) []string {
		return []string{"chain", "run", chain, "--id", id, "--model", "openai/" + id, "--var", "job=go"}
	}

	t.Run("two calls share the server's state", func(t *testing.T) {
		u := user{t: t, env: e.Env.With("NOTES_TOKEN=another", "MLFLOW_TRACKING_TOKEN=new")}
		result := u.expect(0, run("state")...)
		assert.Equal(t, "hazel\n", result.Stdout)
		assert.Contains(t, result.Stderr, "started with another MLFLOW_TRACKING_TOKEN and NOTES_TOKEN:")
		assert.Equal(t, "Bearer the-key", model.Await(t, 1).Header.Get("Authorization"))
		assert.FileExists(t, filepath.Join(dir, "state.json"))
	})

	t.Run("a call that a crash cut short is not made again", func(t *testing.T) {
		u := user{t: t, env: e.Env}
		logged := func() string {
			data, err := os.ReadFile(log)
			require.NoError(t, err)
			return string(data)
		}
		command := u.start(run("crash")...)
		until(t, "the tool has had its effect", func() bool { return logged() != "" })
		command.Kill()
		e.Kill()
		require.NoError(t, e.Restart())

		assert.Contains(t, model.Await(t, 5).Last().Content, "outcome UNKNOWN")
		until(t, "the chain completes", func() bool {
			return parse[object](t, u.expect(0, "chain", "show", "crash", "--json").Stdout)["status"] == "completed"
		})
		assert.Equal(t, "once\n", logged())
	})
}
