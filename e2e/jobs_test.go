package e2e_test

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/internal/job/providers/scripted"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/llm"
)

// A job is a user who follows the page of one folder of examples/, in a copy of that folder.
type job struct {
	user
	dir    string
	engine *testenv.Engine
	model  *modeltest.Server
	// secrets are variables of the worker's, as NAME=value.
	secrets []string
}

func newJob(t *testing.T, example, session string, secrets ...string) *job {
	t.Helper()
	testenv.NeedPickler(t) // The examples' cells define functions.
	j := &job{user: user{t: t, session: session}, dir: t.TempDir(), secrets: append(secrets, "OPENAI_API_KEY=sk-for-the-model")}
	require.NoError(t, os.CopyFS(j.dir, os.DirFS(filepath.Join(testenv.Root(t), "examples", example))))
	j.model = modeltest.New(t, j.respond)
	return j
}

func (j *job) path(name string) string { return filepath.Join(j.dir, name) }

// respond plays the example's replies.yaml over HTTP. It also writes summaries, and takes dictation.
func (j *job) respond(r modeltest.Request) modeltest.Reply {
	switch {
	case strings.HasPrefix(r.Messages[0].Content, "You write the memory"):
		return modeltest.Text("All has been quiet.")
	case strings.Contains(r.Last().Content, cellMark):
		return takesDictation(r)
	}
	response, err := scripted.New().Generate(j.t.Context(), llm.Request{Model: j.path("replies.yaml"), Messages: r.Messages}, nil)
	if err != nil {
		return modeltest.Refusal(http.StatusBadRequest, err.Error())
	}
	reply := modeltest.Text(response.Message.Content)
	for _, call := range response.Message.ToolCalls {
		reply.Calls = append(reply.Calls, modeltest.Call{ID: call.ID, Name: call.Name, Arguments: call.Arguments})
	}
	return reply
}

// standIn starts one of the example's servers on a free port.
func (j *job) standIn(script string) (server *testenv.Process, address string) {
	j.t.Helper()
	env := testenv.NewEnv(j.t).With(j.secrets...)
	server = testenv.StartProgram(j.t, env, testenv.Program(j.t, "python3"), j.path(script), "0")
	server.WaitFor(j.t, "\n")
	ready, _ := server.Output()
	address, ok := strings.CutPrefix(strings.TrimSpace(ready), "ready at ")
	require.True(j.t, ok, server)
	return server, address
}

func (j *job) serve(args ...string) {
	j.t.Helper()
	j.engine = testenv.Serve(j.t, testenv.Options{Args: args, Env: append([]string{
		"DORMOUSE_CONFIG=" + j.path("dormouse.yaml"), "DORMOUSE_MODEL=openai/" + modeltest.Current, "OPENAI_BASE_URL=" + j.model.URL + "/responses",
	}, j.secrets...)})
	j.env = j.engine.Env
}

// held waits for the one thing that needs a person.
func (j *job) held() object {
	j.t.Helper()
	var holds []object
	until(j.t, "something is held", func() bool {
		holds = parse[[]object](j.t, j.expect(0, "held", "--json").Stdout)
		return len(holds) > 0
	})
	require.Len(j.t, holds, 1)
	return holds[0]
}

// assertSecretsKept has a cell print its environment. It then looks for each secret in what the model
// was sent, the log, every workflow's history and every file of the data folder.
func (j *job) assertSecretsKept() {
	j.t.Helper()
	look := dictate("import os; await runtime.finish(dict(os.environ))")
	places := map[string]string{"a cell": j.expect(0, "run", "--session", j.session, look).Stdout}
	require.Contains(j.t, places["a cell"], `"PATH"`)
	for _, request := range j.model.Requests() {
		places["a request"] += string(request.Body)
	}
	temporal := engineClient(j.t, j.engine.Address)
	list, err := temporal.ListWorkflow(j.t.Context(), &workflowservice.ListWorkflowExecutionsRequest{})
	require.NoError(j.t, err)
	for _, info := range list.Executions {
		run := info.Execution
		for events := temporal.GetWorkflowHistory(j.t.Context(), run.WorkflowId, run.RunId, false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
			event, err := events.Next()
			require.NoError(j.t, err)
			places["a history"] += event.String()
		}
	}
	require.Contains(j.t, places["a history"], "runtime.wait")
	require.NoError(j.t, j.engine.Stop()) // So that no file changes while it is read.
	places["the log"] = j.engine.Process.String()
	require.NoError(j.t, fs.WalkDir(os.DirFS(j.engine.DataDir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			places[name] = textOf(j.t, filepath.Join(j.engine.DataDir, name))
		}
		return err
	}))
	require.Contains(j.t, places, "store.db")

	for _, secret := range j.secrets {
		name, value, _ := strings.Cut(secret, "=")
		for place, content := range places {
			assert.Zero(j.t, strings.Count(content, value), "%s is in %s", name, place)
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
	j := newJob(t, "watcher", "oncall", "SHOP_KEY=key-to-the-shop", "DORMOUSE_LISTEN_TOKEN="+listenToken)
	shop, address := j.standIn("shop.py")
	j.secrets = append(j.secrets, "SLACK_WEBHOOK_URL=http://"+address+"/slack")
	// A base_url takes no variable, so this is the one edit to any example.
	config := strings.Replace(textOf(t, j.path("dormouse.yaml")), "127.0.0.1:8701", address, 1)
	require.Contains(t, config, address)
	require.NoError(t, os.WriteFile(j.path("dormouse.yaml"), []byte(config), 0o600))
	j.serve("--listen", "0")

	j.expect(0, "run", "--agent", "watcher", "--session", "oncall", "--detach", "Keep the shop up.")
	shop.WaitFor(t, "I am watching the shop.")
	j.awaits("condition")
	require.Equal(t, http.StatusOK, knock(t, "http://"+address+"/break"))
	hold := j.held()["id"].(string)
	shop.WaitFor(t, "dormouse approve "+hold)
	assert.Len(t, j.model.Requests(), 2, "checks cost no model call")
	assert.NotContains(t, printed(shop), "shop: restarted")
	j.expect(0, "approve", hold, "--by", "ada")
	shop.WaitFor(t, "The shop is back, after a restart that ada approved.")

	alert := fmt.Sprintf(`{"alertname": "SlowCheckout", "log": %q}`, strings.Repeat("checkout took 9 s; ", 1500))
	for range 2 { // A monitor that is in doubt sends it again.
		status, answer := post(t, j.engine.Process, "/v1/sessions/oncall/wake", alert)
		require.Equal(t, http.StatusAccepted, status, answer)
	}
	shop.WaitFor(t, "An alert came. The shop is healthy.")

	j.expect(0, "schedule", "add", "oncall", "--id", "report", "--cron", "0 9 * * *", "Write the daily report.")
	schedule := engineClient(t, j.engine.Address).ScheduleClient().GetHandle(t.Context(), "report")
	require.NoError(t, schedule.Trigger(t.Context(), client.ScheduleTriggerOptions{}))
	shop.WaitFor(t, "Daily report. Restarts so far: 1.")
	assert.Equal(t, 1, strings.Count(printed(shop), "An alert came."))

	requests := j.model.Requests()
	last := string(requests[len(requests)-1].Body)
	assert.Contains(t, last, "Keep the shop up.", "the task stays")
	assert.Contains(t, last, "All has been quiet.")
	assert.NotContains(t, last, "checkout took", "the long alert has made way for a summary")
	budget := parse[object](t, j.expect(0, "show", "oncall", "--json").Stdout)["budget"].(object)
	assert.EqualValues(t, len(requests)*(modeltest.InputTokens+modeltest.OutputTokens), budget["spent_tokens"])
	assert.Contains(t, budget, "renews_at")
	j.assertSecretsKept()
}

func TestExampleSupportAgentSendsOnlyWhatAPersonApproved(t *testing.T) {
	t.Parallel()
	secret := base64.StdEncoding.EncodeToString([]byte("a key of twenty-four bytes or more"))
	j := newJob(t, "support", "ticket-7", "CRM_KEY=key-to-the-crm", "INBOX_SECRET=whsec_"+secret)
	inbox, address := j.standIn("inbox.py")
	j.secrets = append(j.secrets, "INBOX_URL=http://"+address+"/replies")
	require.NoError(t, os.RemoveAll(j.path("refunds.jsonl"))) // Whoever has tried the example has one.
	j.serve()

	j.expect(0, "run", "--agent", "support", "--session", "ticket-7", "--detach", "My order 1234 arrived broken.")
	refund := j.held()
	assert.Equal(t, object{"name": "crm.refund", "arguments": object{"id": 1234.0, "amount": 40.0}}, refund["call"])
	assert.NoFileExists(t, j.path("refunds.jsonl"))
	j.expect(0, "approve", refund["id"].(string), "--text", `{"id": 1234, "amount": 25}`)

	reply := j.held()
	assert.Equal(t, "Sorry about the teapot, Ada. We refunded $25 to your card.", reply["text"])
	expires, err := time.Parse(time.RFC3339, reply["expires_at"].(string))
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(24*time.Hour), expires, time.Hour)
	assert.Contains(t, j.show().values("speech", "reason"), "it holds a card number")
	assert.Equal(t, http.StatusUnauthorized, knock(t, "http://"+address+"/replies"), "the inbox wants a signature")
	assert.Empty(t, printed(inbox))

	j.expect(0, "approve", reply["id"].(string), "--by", "bo", "--text", "Sorry, Ada. We have refunded $25.")
	inbox.WaitFor(t, "(approved by bo)\n")
	j.awaits("nothing")
	assert.Equal(t, "ticket-7: Sorry, Ada. We have refunded $25. (approved by bo)\n", printed(inbox))
	assert.JSONEq(t, `{"id": 1234, "amount": 25}`, textOf(t, j.path("refunds.jsonl")))
	j.assertSecretsKept()
}

func TestExampleAnalystGivesAResultAndItsForkAnother(t *testing.T) {
	t.Parallel()
	j := newJob(t, "analyst", "sales")
	j.serve()
	schema, out := "--result-schema="+j.path("report.schema.json"), j.path("results")

	j.expect(0, "chain", "add", j.path("headline.yaml"))
	run := j.expect(0, "run", "--agent", "analyst", "--session", "sales", "--file", j.path("sales.csv"), "--out", out, schema, "Which region sold most?")
	assert.JSONEq(t, `{"best_region": "north", "totals": {"north": 360, "south": 190}}`, run.Stdout)
	assert.Equal(t, files{"report.md": "# The north leads\n\nRows left out: [4]\n"}, filesIn(t, out))
	shown := parse[object](t, j.expect(0, "show", "sales", "--json").Stdout)
	assert.Len(t, shown["children"], 2)
	assert.EqualValues(t, 5, shown["spend"].(object)["requests"], "three steps, the checker and the chain")

	// Step 2 dropped a row, which the variables of step 1 still have.
	j.expect(0, "fork", "sales", "all-rows", "--step", "1")
	run = j.expect(0, "run", "--session", "all-rows", schema, "Keep every row: the large order is real.")
	assert.JSONEq(t, `{"best_region": "south", "totals": {"north": 360, "south": 9690}}`, run.Stdout)
	j.assertSecretsKept()
}
