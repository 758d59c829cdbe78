package e2e_test

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/internal/job/providers/scripted"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/indextest"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/llm"
)

// An example is a user who follows the page of one folder of examples/, in a copy of that folder.
type example struct {
	user
	dir    string
	engine *testenv.Engine
	model  *modeltest.Server
	// secrets are variables of the worker's, as NAME=value.
	secrets []string
	// vars are its other variables.
	vars []string
	// hangsAt has the numbers of the requests that the model never answers.
	hangsAt []int
}

func newExample(t *testing.T, name, session string, secrets ...string) *example {
	t.Helper()
	return newExampleFrom(t, filepath.Join(testenv.Root(t), "examples", name), session, secrets...)
}

func newExampleFrom(t *testing.T, folder, session string, secrets ...string) *example {
	t.Helper()
	testenv.NeedPickler(t) // The examples' cells define functions.
	e := &example{user: user{t: t, session: session}, dir: t.TempDir(), secrets: append(secrets, "OPENAI_API_KEY=sk-for-the-model")}
	require.NoError(t, os.CopyFS(e.dir, os.DirFS(folder)))
	e.model = modeltest.New(t, e.respond)
	return e
}

func (e *example) path(name string) string { return filepath.Join(e.dir, name) }

// respond plays the example's replies.yaml over HTTP. It also writes summaries, and takes dictation.
func (e *example) respond(r modeltest.Request) modeltest.Reply {
	switch {
	case slices.Contains(e.hangsAt, len(e.model.Requests())):
		return hangs
	case strings.HasPrefix(r.Messages[0].Content, "You write the memory"):
		return modeltest.Text("All has been quiet.")
	case isDictated(r):
		return takesDictation(r)
	}
	response, err := scripted.New().Generate(e.t.Context(), llm.Request{Model: e.path("replies.yaml"), Messages: r.Messages}, nil)
	if err != nil {
		return modeltest.Refusal(http.StatusBadRequest, err.Error())
	}
	reply := modeltest.Text(response.Message.Content)
	for _, call := range response.Message.ToolCalls {
		reply.Calls = append(reply.Calls, modeltest.Call{ID: call.ID, Name: call.Name, Arguments: call.Arguments})
	}
	return reply
}

// isDictated reports whether the latest message from outside has cells for the model to run.
func isDictated(r modeltest.Request) bool {
	for _, message := range slices.Backward(r.Messages) {
		if message.Role == llm.RoleUser {
			return strings.Contains(message.Content, cellMark)
		}
	}
	return false
}

// standIn starts one of the example's servers on a free port.
func (e *example) standIn(script string) (server *testenv.Process, address string) {
	e.t.Helper()
	env := testenv.NewEnv(e.t).With(e.secrets...)
	server = testenv.StartProgram(e.t, env, testenv.Program(e.t, "python3"), e.path(script), "0")
	server.WaitFor(e.t, "\n")
	ready, _ := server.Output()
	address, ok := strings.CutPrefix(strings.TrimSpace(ready), "ready at ")
	require.True(e.t, ok, server)
	return server, address
}

// movePort has some files name the port that a stand-in was given. It is the only edit to any example.
func (e *example) movePort(from, address string, names ...string) {
	e.t.Helper()
	_, to, _ := strings.Cut(address, ":")
	for _, name := range names {
		text := textOf(e.t, e.path(name))
		require.Contains(e.t, text, ":"+from)
		require.NoError(e.t, os.WriteFile(e.path(name), []byte(strings.ReplaceAll(text, ":"+from, ":"+to)), 0o600))
	}
}

func (e *example) serve(args ...string) {
	e.t.Helper()
	e.engine = testenv.Serve(e.t, testenv.Options{Args: args, Env: slices.Concat([]string{
		"DORMOUSE_CONFIG=" + e.path("dormouse.yaml"), "DORMOUSE_MODEL=openai/" + modeltest.Current, "OPENAI_BASE_URL=" + e.model.URL + "/responses",
	}, e.secrets, e.vars)})
	e.env = e.engine.Env
}

// killAndRestart ends the engine with kill -9, and its kernels too.
func (e *example) killAndRestart() {
	e.t.Helper()
	e.engine.Kill()
	bench, err := kernel.New(kernel.Config{Dir: e.engine.DataDir})
	require.NoError(e.t, err)
	defer bench.Close()
	require.NoError(e.t, bench.Shutdown(e.t.Context()))
	require.NoError(e.t, e.engine.Restart())
}

// held waits for the one thing that needs a person.
func (e *example) held() object {
	e.t.Helper()
	var holds []object
	until(e.t, "something is held", func() bool {
		holds = parse[[]object](e.t, e.expect(0, "held", "--json").Stdout)
		return len(holds) > 0
	})
	require.Len(e.t, holds, 1)
	return holds[0]
}

// assertSecretsKept has a cell print its environment. It then looks for each secret in what the model
// was sent, the log, every workflow's history and every file of the data folder.
func (e *example) assertSecretsKept() {
	e.t.Helper()
	look := dictate("import os; await runtime.finish(dict(os.environ))")
	places := map[string]string{"a cell": e.expect(0, "run", "--session", e.session, look).Stdout}
	require.Contains(e.t, places["a cell"], `"PATH"`)
	for _, request := range e.model.Requests() {
		places["a request"] += string(request.Body)
	}
	temporal := engineClient(e.t, e.engine.Address)
	list, err := temporal.ListWorkflow(e.t.Context(), &workflowservice.ListWorkflowExecutionsRequest{})
	require.NoError(e.t, err)
	for _, info := range list.Executions {
		run := info.Execution
		for events := temporal.GetWorkflowHistory(e.t.Context(), run.WorkflowId, run.RunId, false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
			event, err := events.Next()
			require.NoError(e.t, err)
			places["a history"] += event.String()
		}
	}
	require.Contains(e.t, places["a history"], "runtime.wait")
	require.NoError(e.t, e.engine.Stop()) // So that no file changes while it is read.
	places["the log"] = e.engine.Process.String()
	require.NoError(e.t, fs.WalkDir(os.DirFS(e.engine.DataDir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			places[name] = textOf(e.t, filepath.Join(e.engine.DataDir, name))
		}
		return err
	}))
	require.Contains(e.t, places, "store.db")

	for _, secret := range e.secrets {
		name, value, _ := strings.Cut(secret, "=")
		for place, content := range places {
			assert.Zero(e.t, strings.Count(content, value), "%s is in %s", name, place)
		}
	}
}

// printed returns what a stand-in has printed since it was ready.
func printed(server *testenv.Process) string {
	stdout, _ := server.Output()
	_, rest, _ := strings.Cut(stdout, "\n")
	return rest
}

func knock(t *testing.T, url string) (status int) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestExampleWatcherRestartsTheShopOnceAPersonAgrees(t *testing.T) {
	t.Parallel()
	e := newExample(t, "watcher", "oncall", "SHOP_KEY=key-to-the-shop", "DORMOUSE_LISTEN_TOKEN="+listenToken)
	shop, address := e.standIn("shop.py")
	e.secrets = append(e.secrets, "SLACK_WEBHOOK_URL=http://"+address+"/slack")
	e.movePort("8701", address, "dormouse.yaml")
	e.serve("--listen", "0")

	e.expect(0, "run", "--agent", "watcher", "--session", "oncall", "--detach", "Keep the shop up.")
	shop.WaitFor(t, "I am watching the shop.")
	e.awaits("condition")
	require.Equal(t, http.StatusOK, knock(t, "http://"+address+"/break"))
	hold := e.held()["id"].(string)
	shop.WaitFor(t, "dormouse approve "+hold)
	assert.Len(t, e.model.Requests(), 2, "checks cost no model call")
	assert.NotContains(t, printed(shop), "shop: restarted")
	e.expect(0, "approve", hold, "--by", "ada")
	shop.WaitFor(t, "The shop is back, after a restart that ada approved.")

	alert := fmt.Sprintf(`{"alertname": "SlowCheckout", "log": %q}`, strings.Repeat("checkout took 9 s; ", 1500))
	for range 2 { // A monitor that is in doubt sends it again.
		status, answer := post(t, e.engine.Process, "/v1/sessions/oncall/wake", alert)
		require.Equal(t, http.StatusAccepted, status, answer)
	}
	shop.WaitFor(t, "An alert came. The shop is healthy.")

	e.expect(0, "schedule", "add", "oncall", "--id", "report", "--cron", "0 9 * * *", "Write the daily report.")
	schedule := engineClient(t, e.engine.Address).ScheduleClient().GetHandle(t.Context(), "report")
	require.NoError(t, schedule.Trigger(t.Context(), client.ScheduleTriggerOptions{}))
	shop.WaitFor(t, "Daily report. Restarts so far: 1.")
	assert.Equal(t, 1, strings.Count(printed(shop), "An alert came."))

	requests := e.model.Requests()
	last := string(requests[len(requests)-1].Body)
	assert.Contains(t, last, "Keep the shop up.", "the task stays")
	assert.Contains(t, last, "All has been quiet.")
	assert.NotContains(t, last, "checkout took", "the long alert has made way for a summary")
	budget := parse[object](t, e.expect(0, "show", "oncall", "--json").Stdout)["budget"].(object)
	assert.EqualValues(t, len(requests)*(modeltest.InputTokens+modeltest.OutputTokens), budget["spent_tokens"])
	assert.Contains(t, budget, "renews_at")
	e.assertSecretsKept()
}

func TestAgentWithAnMCPServerAndAWebhookSendsOnlyWhatAPersonApproved(t *testing.T) {
	t.Parallel()
	secret := base64.StdEncoding.EncodeToString([]byte("a key of twenty-four bytes or more"))
	e := newExampleFrom(t, "testdata/crm", "ticket-7", "CRM_KEY=key-to-the-crm", "INBOX_SECRET=whsec_"+secret)
	inbox, address := e.standIn("inbox.py")
	e.secrets = append(e.secrets, "INBOX_URL=http://"+address+"/replies")
	e.serve()

	e.expect(0, "run", "--agent", "support", "--session", "ticket-7", "--detach", "My order 1234 arrived broken.")
	refund := e.held()
	assert.Equal(t, object{"name": "crm.refund", "arguments": object{"id": 1234.0, "amount": 40.0}}, refund["call"])
	assert.NoFileExists(t, e.path("refunds.jsonl"))
	e.expect(0, "approve", refund["id"].(string), "--text", `{"id": 1234, "amount": 25}`)

	reply := e.held()
	assert.Equal(t, "Sorry about the teapot, Ada. We refunded $25 to your card.", reply["text"])
	expires, err := time.Parse(time.RFC3339, reply["expires_at"].(string))
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(24*time.Hour), expires, time.Hour)
	assert.Contains(t, e.show().values("speech", "reason"), "it holds a card number")
	assert.Equal(t, http.StatusUnauthorized, knock(t, "http://"+address+"/replies"), "the inbox wants a signature")
	assert.Empty(t, printed(inbox))

	e.expect(0, "approve", reply["id"].(string), "--by", "bo", "--text", "Sorry, Ada. We have refunded $25.")
	inbox.WaitFor(t, "(approved by bo)\n")
	e.awaits("nothing")
	assert.Equal(t, "ticket-7: Sorry, Ada. We have refunded $25. (approved by bo)\n", printed(inbox))
	assert.JSONEq(t, `{"id": 1234, "amount": 25}`, textOf(t, e.path("refunds.jsonl")))
	e.assertSecretsKept()
}

func TestExampleAnalystGivesAResultAndItsForkAnother(t *testing.T) {
	t.Parallel()
	e := newExample(t, "analyst", "sales")
	e.serve()
	schema, out := "--result-schema="+e.path("report.schema.json"), e.path("results")

	e.expect(0, "chain", "add", e.path("headline.yaml"))
	run := e.expect(0, "run", "--agent", "analyst", "--session", "sales", "--file", e.path("sales.csv"), "--out", out, schema, "Which region sold most?")
	assert.JSONEq(t, `{"best_region": "north", "totals": {"north": 360, "south": 190}}`, run.Stdout)
	assert.Equal(t, files{"report.md": "# The north leads\n\nRows left out: [4]\n"}, filesIn(t, out))
	shown := parse[object](t, e.expect(0, "show", "sales", "--json").Stdout)
	assert.Len(t, shown["children"], 2)
	assert.EqualValues(t, 5, shown["spend"].(object)["requests"], "three steps, the checker and the chain")

	// Step 2 dropped a row, which the variables of step 1 still have.
	e.expect(0, "fork", "sales", "all-rows", "--step", "1")
	run = e.expect(0, "run", "--session", "all-rows", schema, "Keep every row: the large order is real.")
	assert.JSONEq(t, `{"best_region": "south", "totals": {"north": 360, "south": 9690}}`, run.Stdout)
	e.assertSecretsKept()
}

func TestExampleCoderIsKilledHalfWayAndItsPatchApplies(t *testing.T) {
	t.Parallel()
	e := newExample(t, "coder", "fix")
	bench, err := kernel.New(kernel.Config{Dir: t.TempDir()})
	require.NoError(t, err)
	defer bench.Close()
	if err := bench.CheckLoopback(t.Context()); err != nil {
		testenv.Missing(t, err.Error())
	}
	repo := e.path("project")
	inRepo := func(program string, args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), testenv.Program(t, program), args...)
		cmd.Dir, cmd.Env = repo, testenv.NewEnv(t)
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	git := func(args ...string) string {
		output, err := inRepo("git", append([]string{"-c", "user.name=a", "-c", "user.email=a@example.com"}, args...)...)
		require.NoError(t, err, output)
		return output
	}
	git("init")
	git("add", ".")
	git("commit", "-m", "Open the till")
	e.hangsAt = []int{3, 5} // just before its edit, and just after
	e.serve()

	e.expect(0, "run", "--agent", "coder", "--session", "fix", "--dir", repo, "--detach", "Fix the failing test.")
	for _, request := range e.hangsAt {
		e.model.Await(t, request)
		e.killAndRestart()
	}
	said := e.expect(0, "follow", "fix").Stdout

	assert.Contains(t, said, "exit status went from 1 to 0")
	assert.Equal(t, []any{"completed", "completed", "yielded", "completed"}, e.show().values("tool_result", "status"))
	first := e.model.Await(t, 2)
	assert.Contains(t, first.Messages[0].Content, "Never change a test to make it pass.")
	assert.Regexp(t, `(?s)Open the till.*1000 != 900.*failures=1`, first.Last().Content)
	assert.Empty(t, git("status", "--porcelain"), "the original is untouched")

	patch := e.path("fix.patch")
	require.NoError(t, os.WriteFile(patch, []byte(e.expect(0, "diff", "fix").Stdout), 0o600))
	assert.Equal(t, "1\t1\ttill.py\n", git("apply", "--check", "--numstat", patch))
	e.expect(0, "apply", "fix")
	assert.Equal(t, " M till.py\n", git("status", "--porcelain"))
	output, err := inRepo("python3", "-m", "unittest")
	assert.NoError(t, err, output)
}

func TestExampleResearcherInstallsAPackageAndReadsOnlyItsHost(t *testing.T) {
	t.Parallel()
	index := indextest.New(t, indextest.Package{
		Name: "tabulate", Version: "1.0", Code: "def tabulate(rows):\n    return '; '.join(f'{a} {b}' for a, b in rows)",
	})
	e := newExample(t, "researcher", "boxes")
	e.vars = index.Env()
	e.secrets = append(e.secrets, "INDEX_PASSWORD="+indextest.Password)
	survey, address := e.standIn("survey.py")
	e.movePort("8703", address, "dormouse.yaml", "replies.yaml")
	e.serve()

	e.expect(0, "run", "--agent", "researcher", "--session", "boxes", "--detach", "How many nest boxes are in use?")
	hold := e.held()["id"].(string)
	assert.Empty(t, e.show().values("packages", "versions"), "nothing is installed until a person agrees")
	e.expect(0, "approve", hold)
	said := e.expect(0, "follow", "boxes").Stdout

	assert.Regexp(t, `Hazel Copse 14; Long Wood 9\nSource: "Nest boxes in use", http://localhost:`, said)
	assert.Equal(t, "survey: read /survey\n", printed(survey))
	assert.Regexp(t, `Note: .*gossip\.example.*localhost:`, e.model.Await(t, 2).Last().Content)
	shown := e.expect(0, "show", "boxes").Stdout
	for _, line := range []string{"reached localhost:", "refused gossip.example", "tabulate==1.0"} {
		assert.Contains(t, shown, line)
	}
	requests := e.model.Requests()
	assert.Equal(t, requests[0].Messages[0], requests[len(requests)-1].Messages[0], "an install leaves the prompt's start as it was")
	e.assertSecretsKept()
}

func TestExampleChainRunsWithNoModel(t *testing.T) {
	t.Parallel()
	dir, err := filepath.Abs("../examples/chains")
	require.NoError(t, err)

	run := newUser(t).expect(0, "chain", "run", dir+"/triage.yaml", "--each", dir+"/tickets.csv", "--model", "scripted/"+dir+"/replies.yaml")

	var topics []any
	for line := range strings.Lines(run.Stdout) {
		topics = append(topics, parse[object](t, line)["results"].(object)["sort"].(object)["topic"])
	}
	assert.Equal(t, []any{"billing", "bug", "question"}, topics)
}
