package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// An editor is a user who changes the config file, and sees by the stand-in model what the worker makes of that.
type editor struct {
	user
	model *modeltest.Server
	file  string
}

func newEditor(t *testing.T) editor {
	t.Helper()
	t.Parallel()
	model := modeltest.New(t, func(modeltest.Request) modeltest.Reply { return ends })
	file := filepath.Join(t.TempDir(), "config.yaml")
	return editor{user{t: t, env: testenv.NewEnv(t).With("OPENAI_BASE_URL="+model.URL, "DORMOUSE_CONFIG="+file)}, model, file}
}

func (e editor) save(text string) { require.NoError(e.t, os.WriteFile(e.file, []byte(text), 0o600)) }

// ask runs a turn, and returns the model and the system prompt of its request, and what the command said beside its result.
func (e editor) ask(flags ...string) (request, notes string) {
	e.t.Helper()
	notes = e.expect(0, append([]string{"run", "hi"}, flags...)...).Stderr
	requests := e.model.Requests()
	last := requests[len(requests)-1]
	return last.Model + " " + last.Messages[0].Content, notes
}

// getJSON returns what a route of the console's port answers.
func getJSON(t *testing.T, url string) (answer any) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.NoError(t, json.NewDecoder(response.Body).Decode(&answer))
	return answer
}

func TestBackgroundEngineFollowsEachEditAndOutlastsABadOne(t *testing.T) {
	e := newEditor(t)
	e.save("model: openai/one\nmax_processes: 100\nagents: {default: {system: Be first.}}\n")
	request, _ := e.ask()
	require.Regexp(t, `(?s)^one .*Be first\.`, request)
	engine := engineState(t, e.env)
	routes := strings.TrimSuffix(engine.ConsoleURL, "/") + "/v1"

	// A key that needs a restart holds nothing else back.
	instructions := saveLines(t, filepath.Join(filepath.Dir(e.file), "system.md"), "Be second.")
	const good = "model: openai/two\nmax_processes: 200\nagents:\n  added: {}\n  default:\n    system_file: system.md\n    review: person\n"
	e.save("max_kernels: 7\n" + good)
	request, notes := e.ask()
	assert.Regexp(t, `(?s)^two .*Be second\.`, request)
	assert.Contains(t, notes, "the change to max-kernels in "+e.file+" needs a restart")
	assert.Equal(t, "two", strings.TrimPrefix(engineState(t, e.env).Model, "openai/"))
	assert.Contains(t, fmt.Sprint(getJSON(t, routes+"/agents")), "name:added")

	e.save(good)
	saveLines(t, instructions, "Be third.")
	request, notes = e.ask()
	assert.Contains(t, request, "Be third.")
	assert.NotContains(t, notes, "dormouse stop")

	for fault, text := range map[string]string{
		"line 3":        "model: openai/bad\nagents: [",
		`no tool "crm"`: "agents: {default: {system: Be bad., tools: [crm]}}\n",
		"name a Python": "agents: {default: {system: Be bad., python: /no/such/python}}\n",
		"is empty":      "",
	} {
		e.save(text)
		request, notes = e.ask()
		assert.Regexp(t, `(?s)^two .*Be third\.`, request, fault)
		assert.Regexp(t, "warning: the engine keeps its old config: .*"+fault, notes)
		assert.Contains(t, getJSON(t, routes+"/info").(object)["config_error"], fault)
	}
	assert.Contains(t, textOf(t, filepath.Join(e.env.DataDir(), "engine.log")), "the config stays as it was")

	require.NoError(t, os.Remove(e.file))
	assert.Contains(t, e.expect(0, "ls").Stderr, "keeps its old config")
	assert.Regexp(t, "engine .*keeps its old config", e.expect(1, "doctor").Stdout)

	e.save(good)
	_, notes = e.ask("--agent=added")
	assert.NotContains(t, notes, "old config")
	assert.NotContains(t, getJSON(t, routes+"/info"), "config_error")
	assert.Equal(t, engine.PID, engineState(t, e.env).PID)

	e.save("agents: [")
	assert.Contains(t, e.expect(0, "stop").Stdout, "stopped the engine")
	assert.Contains(t, e.expect(2, "run", "hi").Stderr, e.file)
}

func TestWorkerFollowsAMountedConfigAndHeedsAHangup(t *testing.T) {
	e := newEditor(t)
	dir := filepath.Dir(e.file)
	mount := func(version, text string) { // as Kubernetes does
		require.NoError(t, os.Mkdir(filepath.Join(dir, version), 0o700))
		saveLines(t, filepath.Join(dir, version, "config.yaml"), text)
		require.NoError(t, os.Symlink(version, filepath.Join(dir, "..new")))
		require.NoError(t, os.Rename(filepath.Join(dir, "..new"), filepath.Join(dir, "..data")))
	}
	mount("1", "agents: {default: {system: Be first.}}")
	require.NoError(t, os.Symlink("..data/config.yaml", e.file))
	metrics := fmt.Sprint("127.0.0.1:", testenv.FreePort(t))
	e.user = e.with("DORMOUSE_ADDRESS="+newUser(t).env.Address(), "DORMOUSE_TASK_QUEUE=reloading", "DORMOUSE_METRICS_LISTEN="+metrics)
	worker := e.start("worker", "--model=openai/flag")
	worker.WaitReady(t)

	mount("2", "agents: [")
	worker.WaitFor(t, "the config stays as it was")
	assert.Regexp(t, `^\{"status":"ready","config_error":"it keeps its old config`, e.expect(0, "health", "--json").Stdout)
	assert.InDelta(t, 1, scrape(t, metrics)["dormouse_config_error{}"], 0)

	// A file whose writer has not finished waits, however well it parses.
	writing, err := os.Create(e.file)
	require.NoError(t, err)
	defer writing.Close()
	_, err = writing.WriteString("model: openai/file\nagents: {default: {system: Be second.}}\n")
	require.NoError(t, err)
	worker.WaitFor(t, "still writing")
	worker.Signal(t, syscall.SIGHUP)
	worker.WaitFor(t, "read "+e.file+" again")
	assert.Equal(t, "ready\n", e.expect(0, "health").Stdout)

	request, _ := e.ask("--config", os.DevNull)
	assert.Regexp(t, `(?s)^flag .*Be second\.`, request)
}
