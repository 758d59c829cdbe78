package server

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/results"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
)

// newEcho returns a user whose model repeats its prompt, refuses "bad" and never ends "slow", and a chain that asks it {text}.
func newEcho(t *testing.T) (c *caller, chain string) {
	t.Helper()
	c = newUser(t)
	scripts.Store(c.session, func(r modeltest.Request) modeltest.Reply {
		text := r.Messages[len(r.Messages)-1].Content
		if text == "bad" {
			return modeltest.Refusal(400, "a bad row")
		}
		return modeltest.Reply{Content: text, Hang: text == "slow"}
	})
	return c, fmt.Sprintf(`{"name": "echo", "tasks": [{"id": "say", "template": {"model": %q, "user_prompt_default": "{text}"}}]}`, c.model)
}

func TestASavedChainIsReadAsAFileIsAndRunsByName(t *testing.T) {
	c, _ := newEcho(t)
	template, chain := "/v1/templates/"+c.session, "/v1/chains/"+c.session
	definition := fmt.Sprintf("x-anchors: [&name %s]\nTasks:\n  - template_name: *name\n", c.session)
	c.refused(400, "there is no template", "PUT", chain, definition)
	ask[api.Template](c, 200, "PUT", template, fmt.Sprintf(`{"model": %q, "user_prompt_default": "Dear {who}"}`, c.model))
	saved := ask[api.Chain](c, 200, "PUT", chain, definition)
	assert.Equal(t, c.session, saved.Name)
	assert.Equal(t, saved, get[api.Chain](c, chain))
	assert.Equal(t, "Dear {who}", get[api.Template](c, template).UserPromptDefault)
	assert.Contains(t, c.pagesOf("name", "/v1/chains"), c.session)
	assert.Contains(t, c.pagesOf("name", "/v1/templates"), c.session)
	c.refused(400, "make them the same", "PUT", chain, "name: other\n"+definition)
	c.refused(400, "holds templates", "PUT", chain, `{"user_prompt_default": "x"}`)
	c.refused(400, "one at a time", "PUT", template, `[{"name": "a", "user_prompt_default": "x"}, {"name": "b", "user_prompt_default": "x"}]`)

	c.refused(400, "who", "POST", "/v1/runs", fmt.Sprintf(`{"chain": %q}`, c.session))
	id := ask[started](c, 202, "POST", "/v1/runs", fmt.Sprintf(`{"chain": %q, "vars": {"who": 7}}`, c.session)).ID
	run := get[api.Chain](c, "/v1/runs/"+id+"?wait=300")
	assert.Equal(t, api.StatusCompleted, run.Status)
	assert.JSONEq(t, `"Dear 7"`, string(run.Output))
	assert.Contains(t, c.pagesOf("id", "/v1/runs?limit=1"), id)
	assert.NotContains(t, c.pagesOf("id", "/v1/batches"), id)
	c.refused(404, "no batch", "DELETE", "/v1/batches/"+id, "")

	for _, path := range []string{"/v1/runs/" + id, chain, template} {
		ask[removed](c, 200, "DELETE", path, "")
		c.refused(404, "there is no", "GET", path, "")
	}
}

func TestARunIsJoinedCancelledAndResumed(t *testing.T) {
	c, chain := newEcho(t)
	path, start := "/v1/runs/"+c.session, fmt.Sprintf(`{"id": %q, "chain": %s, "vars": {"text": "slow"}}`, c.session, chain)
	ask[started](c, 202, "POST", "/v1/runs", start)
	ask[started](c, 202, "POST", "/v1/runs", start)
	c.refused(409, "give another id", "POST", "/v1/runs", strings.Replace(start, "slow", "other", 1))
	assert.Equal(t, api.StatusRunning, get[api.Chain](c, path+"?wait=0.05").Status)
	assert.Equal(t, api.StatusCancelled, ask[cancelledRun](c, 200, "POST", path+"/cancel", "").Status)

	ask[started](c, 202, "POST", "/v1/runs", fmt.Sprintf(`{"id": %q, "resume": true, "vars": {"text": "quick"}}`, c.session))
	assert.JSONEq(t, `"quick"`, string(get[api.Chain](c, path+"?wait=300").Output))

	for body, want := range map[string]string{
		``: "not JSON", `[]`: "one JSON object", `{}`: "exactly one", `{"chain": "absent"}`: "no saved chain", `{"chain": {"tasks": []}}`: "chain: tasks",
		`{"input_blob": "x"}`: "not taken", `{"resume": true}`: "name the run", `{"id": "absent", "resume": true}`: "nothing to resume",
		`{"id": 7}`: "id: got 7", `{"chain": "x", "rows": []}`: "unknown key",
	} {
		c.refused(400, want, "POST", "/v1/runs", body)
	}
}

func TestADefinitionImportsNoModule(t *testing.T) {
	c, chain := newEcho(t)
	chain = strings.Replace(chain, `"id": "say"`, `"id": "say", "result_module_name": "json", "result_class_name": "JSONDecoder"`, 1)
	c.refused(400, "may not import", "POST", "/v1/runs", fmt.Sprintf(`{"id": %q, "chain": %s, "vars": {"text": "hi"}}`, c.session, chain))
	assert.Contains(t, get[api.Chain](c, "/v1/runs/"+c.session+"?wait=300").Error, "may not import", "for a client that was answered before a worker came")

	saved := ask[api.Chain](c, 200, "PUT", "/v1/chains/"+c.session, strings.Replace(chain, "echo", c.session, 1))
	assert.Empty(t, saved.Tasks[0].ResultClassKey, "the worker has been given no permit")
}

func TestABatchsRowsArePagedAndNameNoFile(t *testing.T) {
	c, chain := newEcho(t)
	named := filepath.Join(t.TempDir(), "a.pdf")
	require.NoError(t, os.WriteFile(named, []byte("%PDF-1.4"), 0o600))
	start := func(id, rows string) string {
		return fmt.Sprintf(`{"id": %q, "chain": %s, "rows": [%s]}`, id, chain, rows)
	}
	path := "/v1/batches/" + c.session
	ask[started](c, 202, "POST", "/v1/batches", start(c.session, fmt.Sprintf(`{"id": 70, "text": "@%s"}, {"text": "bad"}, {"text": null}, {"text": "bad"}`, named)))

	batch := get[results.Batch](c, path+"?wait=300")
	assert.Equal(t, api.StatusFailed, batch.Status)
	assert.NotEmpty(t, batch.Reason)
	assert.Equal(t, 4, batch.Tally.Rows)
	assert.Contains(t, get[[]results.Batch](c, "/v1/batches"), batch)
	assert.Equal(t, "70 2 3 | 4", c.pagesOf("id", path+"/rows?limit=3"))
	assert.Equal(t, "2 | 4", c.pagesOf("row", path+"/rows?limit=1&status=failed"))
	assert.Empty(t, c.pagesOf("row", path+"/rows?status=running"))
	rows := get[[]results.Row](c, path+"/rows")
	assert.JSONEq(t, fmt.Sprintf(`"@%s"`, named), string(rows[0].Output))
	assert.Equal(t, api.Vars{"text": "bad"}, rows[1].Vars)
	assert.Contains(t, *rows[1].Error, "a bad row")

	c.refused(409, "fresh", "POST", "/v1/batches", start(c.session, `{"text": "fewer"}`))
	c.refused(400, "no rows", "POST", "/v1/batches", start("empty", ``))
	c.refused(400, "item 2", "POST", "/v1/batches", start("wrong", `{"text": "a"}, "b"`))
	c.refused(404, "no run", "GET", "/v1/runs/"+c.session, "")
	ask[removed](c, 200, "DELETE", path, "")
	c.refused(404, "no batch", "GET", path+"/rows", "")
}

func TestALargeBatchIsTakenAndCancelled(t *testing.T) {
	c, chain := newEcho(t)
	rows := strings.Repeat(fmt.Sprintf(`{"text": "slow", "unused": %q}, `, strings.Repeat("x", maxBodyBytes/8)), 9) + `{"text": "slow"}`
	path := "/v1/batches/" + ask[started](c, 202, "POST", "/v1/batches", fmt.Sprintf(`{"chain": %s, "concurrency": 1, "rows": [%s]}`, chain, rows)).ID
	c.eventually(func() bool { return get[results.Batch](c, path).Tally.Running == 1 })
	assert.Equal(t, api.StatusCancelled, ask[cancelledRun](c, 200, "POST", path+"/cancel", "").Status)
	assert.Len(t, get[[]results.Row](c, path+"/rows?status=pending,cancelled"), 10)
}
