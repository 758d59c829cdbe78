package mongo

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/store"
)

func rowsOf(id string, n int) (rows []store.Run) {
	for i := range n {
		rows = append(rows, store.Run{RunKey: store.RunKey{ID: id, Row: i + 1}, Chain: api.Chain{Status: api.StatusPending}})
	}
	return rows
}

func listed(t *testing.T, s *Store, status api.Status, limit int) (ids []string) {
	t.Helper()
	summaries, err := s.Runs(t.Context(), status, limit)
	require.NoError(t, err)
	for _, summary := range summaries {
		ids = append(ids, summary.ID)
	}
	return ids
}

func parsed(t *testing.T, text string) (document bson.D) {
	t.Helper()
	require.NoError(t, bson.UnmarshalExtJSON([]byte(text), false, &document))
	return document
}

func insertRuns(t *testing.T, s *Store, documents ...string) {
	t.Helper()
	for _, document := range documents {
		require.NoError(t, errOf(s.runs.InsertOne(t.Context(), parsed(t, document))))
	}
}

func editJob(t *testing.T, s *Store, set string) {
	t.Helper()
	require.NoError(t, errOf(s.runs.UpdateOne(t.Context(), bson.M{"name": "job"}, bson.M{"$set": parsed(t, set)})))
}

// jobDocument is what others see of the run, as JSON.
func jobDocument(t *testing.T, s *Store) string {
	t.Helper()
	var document bson.M
	require.NoError(t, s.runs.FindOne(t.Context(), bson.M{"name": "job"}).Decode(&document))
	delete(document, "_id")
	delete(document, markKey)
	data, err := bson.MarshalExtJSON(document, false, false)
	require.NoError(t, err)
	return string(data)
}

func readJob(t *testing.T, s *Store) store.Run {
	t.Helper()
	run, err := s.Run(t.Context(), job)
	require.NoError(t, err)
	return run
}

func updateJob(t *testing.T, s *Store, change func(*store.Run)) store.Run {
	t.Helper()
	run, err := s.UpdateRun(t.Context(), job, func(run *store.Run) error {
		change(run)
		return nil
	})
	require.NoError(t, err)
	return run
}

func failRun(run *store.Run) { run.Chain.Status, run.Chain.Error = api.StatusFailed, "no good" }

// orchestrate runs Python with the real package's repository as repo, and returns what it prints.
func orchestrate(t *testing.T, url, script string) []byte {
	t.Helper()
	const prelude = `
import sys
from llm_unified_orchestrator.core.task import WorkflowTask, WorkflowTaskTemplate
from llm_unified_orchestrator.core.workflow import Workflow
from llm_unified_orchestrator.data_store.repository import MongoWorkflowRepository
repo = MongoWorkflowRepository(*sys.argv[1].rsplit("/", 1))
`
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), testenv.OrchestratorPython(t), "-c", prelude+script, url)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	return out
}

func TestThePackageAndTheStoreReadEachOther(t *testing.T) {
	t.Parallel()
	url := emptyStore(t)
	s, ctx := openAt(t, url), t.Context()
	// The first task has run as it does in the package's executor, over a template that the second shares.
	orchestrate(t, url, `
clean = WorkflowTaskTemplate(name="t", description="d", user_prompt_default="Sum up {text}", system_prompt_default="Be brief.",
                             strategy="ollama", model="llama3.2", mcp_tools="files, web/search")
repo.update_template(clean)
repo.update_template(clean.model_copy(update={"name": "own"}))
own = clean.model_copy(update={"name": "own", "user_prompt_default": "On purpose"})
tasks = [WorkflowTask(template_name=t.name, template=t, result_module_name="results", result_class_name="Summary") for t in (clean, clean, own)]
tasks[0].template.user_prompt_default, tasks[0].status, tasks[0].result = "Sum up {this}", "completed", "{}"
repo.update_workflow(Workflow(name="job", description="w", priority=2, tasks=tasks))
`)
	template, err := s.Template(ctx, "t")
	require.NoError(t, err)
	assert.Equal(t, api.Template{
		Name: "t", Description: "d", UserPromptDefault: "Sum up {text}", SystemPromptDefault: "Be brief.",
		Strategy: "ollama", Model: "llama3.2", MCPTools: []string{"files", "web/search"},
	}, template)

	run := readJob(t, s)
	queue, err := s.Runs(ctx, api.StatusPending, 1)
	require.NoError(t, err)
	assert.Equal(t, []store.RunSummary{run.Summary()}, queue)
	assert.Equal(t, []any{2, 1, false, true}, []any{run.Chain.Priority, run.Summary().Done, run.CreatedAt.IsZero(), run.Ledger == nil})
	for i, want := range []string{"Sum up {text}", "Sum up {text}", "On purpose"} {
		assert.Equal(t, want, run.Chain.Tasks[i].Template.UserPromptDefault)
	}

	large := strings.Repeat("é", 1<<19)
	written := updateJob(t, s, func(run *store.Run) {
		run.Chain.Status = api.StatusCompleted
		run.Chain.Tasks[1].Context = map[string]string{"$ref": "a", "$id": "b", "a.\x00\xff": "c\xff"}
		run.Chain.Tasks[2] = api.Task{ID: "inline", Template: &api.Template{}, Needs: []string{}}
		for range 17 {
			run.Chain.Tasks = append(run.Chain.Tasks, api.Task{Result: large})
		}
	})
	assert.Equal(t, run.CreatedAt, written.CreatedAt)
	require.NoError(t, errOf(s.UpdateRun(ctx, store.RunKey{ID: "bare"}, func(*store.Run) error { return nil })))

	var seen struct {
		Names         []string
		Status, Tools string
		Cut           string
	}
	require.NoError(t, json.Unmarshal(orchestrate(t, url, `
import json
job = repo.get_workflow("job")
print(json.dumps({"names": [w.name for w in repo.list_workflows()], "status": job.status,
                  "tools": job.tasks[1].template.mcp_tools, "cut": job.tasks[-1].result[-70:]}))
job.tasks, job.status = job.tasks[:1], "pending"
repo.update_workflow(job)
`), &seen))
	assert.ElementsMatch(t, []string{"job", "bare"}, seen.Names)
	assert.Equal(t, []string{"completed", "files,web/search"}, []string{seen.Status, seen.Tools})
	assert.Contains(t, seen.Cut, "é\n[cut to fit a MongoDB document: dormouse has all 1048576 bytes]")

	assert.Equal(t, []string{"job"}, listed(t, s, api.StatusPending, 0), "the package has rewritten it")
	assert.Len(t, updateJob(t, s, failRun).Chain.Tasks, 1)
}

func TestForeignDocumentsQueueWhateverTheirSpelling(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	insertRuns(t, s,
		`{"name": "low", "priority": -1, "status": "PENDING"}`,
		`{"name": "bare"}`,
		`{"name": "quoted", "priority": "2", "status": "Pending"}`,
		`{"name": "high", "priority": 3.0, "status": "pending", "dormouse": "not ours"}`,
		`{"name": "broken", "priority": 1, "status": "pending", "tasks": 5}`,
		`{"name": "twice", "priority": 9, "status": "Completed"}`, `{"name": "twice", "priority": 9, "status": "pending"}`,
		`{"name": "paused", "status": "paused"}`,
		`{"status": "pending"}`, `{"name": ["a list"], "status": "pending"}`,
	)
	assert.Equal(t, []string{"high", "quoted", "broken", "bare", "low"}, listed(t, s, api.StatusPending, 0))
	assert.Equal(t, []string{"high", "quoted"}, listed(t, s, api.StatusPending, 2))
	assert.Equal(t, []string{"twice"}, listed(t, s, api.StatusCompleted, 0))
	assert.Len(t, listed(t, s, "", 0), 7)
}

func TestAnUnreadableRunFailsWithAllThatItsAuthorWroteAndCanBeFixed(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	insertRuns(t, s, `{"name": "job", "priority": "high", "tasks": [{"template_name": "t"}], "status": "pending"}`)
	assert.Contains(t, readJob(t, s).Unreadable, `priority: got "high"`)

	updateJob(t, s, func(run *store.Run) { run.Chain.Status = api.StatusRunning })
	assert.Equal(t, updateJob(t, s, failRun), readJob(t, s))
	assert.JSONEq(t, `{"name": "job", "priority": "high", "tasks": [{"template_name": "t"}], "status": "failed"}`, jobDocument(t, s))
	assert.Empty(t, listed(t, s, api.StatusPending, 0))

	editJob(t, s, `{"priority": 1, "status": "pending"}`)
	assert.Equal(t, []string{"job"}, listed(t, s, api.StatusPending, 0))
	assert.Empty(t, readJob(t, s).Unreadable)
	assert.Len(t, readJob(t, s).Chain.Tasks, 1)
}

func TestAnUpdateKeepsForeignKeysAndHonoursEdits(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	insertRuns(t, s, `{"name": "job", "team": {"a": 1}, "vars": {"text": "hi", "n": 2},
		"tasks": [{"template_name": "t", "note": 1, "template": {"name": "t", "owner": "me"}}]}`)
	written := updateJob(t, s, func(run *store.Run) {
		assert.Equal(t, api.Vars{"text": "hi", "n": "2"}, run.Vars)
		run.Vars["text"], run.Ledger = "replaced", []store.TaskLedger{{}}
		run.Chain.Tasks[0].Status, run.Chain.Tasks[0].Result = api.StatusCompleted, "done"
		failRun(run)
	})
	assert.Equal(t, written, readJob(t, s))
	assert.JSONEq(t, `{"name": "job", "description": "", "priority": 0, "status": "failed", "team": {"a": 1}, "vars": {"text": "hi", "n": 2},
		"tasks": [{"status": "completed", "context": {}, "result": "done", "result_module_name": "", "result_class_name": "", "template_name": "t", "note": 1,
		"template": {"name": "t", "description": "", "user_prompt_default": "", "system_prompt_default": "", "strategy": "", "model": "", "owner": "me"}}]}`,
		jobDocument(t, s))

	editJob(t, s, `{"status": "PENDING", "priority": 4, "vars.text": "mended", "tasks.0.status": "pending"}`)
	assert.Equal(t, []string{"job"}, listed(t, s, api.StatusPending, 0))
	run := readJob(t, s)
	assert.Equal(t, []any{4, "", "mended", api.StatusPending}, []any{run.Chain.Priority, run.Chain.Error, run.Vars["text"], run.Chain.Tasks[0].Status})
}

func TestUpdatingAForeignRunIsAnExactCompareAndSwap(t *testing.T) {
	t.Parallel()
	for name, padding := range map[string]int{"small": 0, "too large to send twice": documentBytes/2 + 1} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			require.NoError(t, errOf(s.runs.InsertOne(t.Context(), bson.M{"name": "job", "status": "pending", "padding": make([]byte, padding)})))
			var seen []string
			updateJob(t, s, func(run *store.Run) {
				if seen = append(seen, run.Chain.Description); len(seen) == 1 {
					editJob(t, s, `{"description": "changed meanwhile"}`)
				}
				failRun(run)
			})
			assert.Equal(t, []string{"", "changed meanwhile"}, seen)
			assert.Equal(t, []string{"job"}, listed(t, s, api.StatusFailed, 0))
		})
	}
}

func TestAFinishedWorkflowHasCleanPromptsAndItsDocumentKeepsWhatWasSent(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	require.NoError(t, s.PutTemplate(t.Context(), api.Template{Name: "t", UserPromptDefault: "Sum up {text}"}))
	insertRuns(t, s, `{"name": "job", "status": "completed", "tasks": [
		{"template_name": "t", "status": "completed", "result": "r", "template": {"name": "t", "user_prompt_default": "Sum up OLD"}}]}`)
	for range 3 {
		assert.Equal(t, "Sum up {text}", readJob(t, s).Chain.Tasks[0].Template.UserPromptDefault)
		assert.Contains(t, jobDocument(t, s), "Sum up OLD")
		updateJob(t, s, failRun)
	}
}

func TestAForeignDocumentNearTheLimitIsUpdatedOrElseLeftAlone(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		key  string
		room int
		want error
	}{
		"room for all but ours":  {"padding", 10 << 10, nil},
		"no room to run through": {"padding", 200, errNoRoom},
		"no room for a token":    {"description", 80, errNoRoom},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			require.NoError(t, errOf(s.runs.InsertOne(t.Context(), bson.M{"name": "job", "tasks": bson.A{bson.M{}}, test.key: strings.Repeat("x", serverBytes-test.room)})))
			_, err := s.UpdateRun(t.Context(), job, func(run *store.Run) error {
				run.Vars = api.Vars{"text": strings.Repeat("y", 64<<10)}
				return nil
			})
			require.ErrorIs(t, err, test.want)
			assert.Equal(t, err == nil, len(readJob(t, s).Vars) == 1)
			assert.NoError(t, s.DeleteRun(t.Context(), job.ID))
		})
	}
}

func TestTrimRowsDeletesTheLastWithTheirParts(t *testing.T) {
	t.Parallel()
	s, ctx, rows := newStore(t), t.Context(), rowsOf("job", 4)
	rows[2].Vars = api.Vars{"text": strings.Repeat("x", recordValueBytes)}
	require.NoError(t, s.AddRows(ctx, rows))
	require.NoError(t, s.TrimRows(ctx, "job", 2))
	tally, err := s.Tally(ctx, "job")
	require.NoError(t, err)
	assert.Equal(t, 2, tally.Rows)
	parts, err := s.parts.CountDocuments(ctx, bson.M{})
	require.NoError(t, err)
	assert.Zero(t, parts)
}

func TestTemplatesHonourEditsAndABrokenOneSpoilsNoList(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t), t.Context()
	require.NoError(t, s.PutTemplate(ctx, api.Template{Name: "ours", Priority: 2, Model: "old", UserPromptID: "id"}))
	require.NoError(t, errOf(s.templates.UpdateOne(ctx, bson.M{}, parsed(t, `{"$set": {"model": "new"}, "$unset": {"user_prompt_id": 1}}`))))
	require.NoError(t, errOf(s.templates.InsertOne(ctx, parsed(t, `{"name": "broken", "model": []}`))))

	all, err := s.Templates(ctx)
	require.NoError(t, err)
	require.Len(t, all, 2)
	assert.Contains(t, all[0].Description, "model: got []")
	assert.Equal(t, api.Template{Name: "ours", Priority: 2, Model: "new"}, all[1])
	assert.ErrorIs(t, errOf(s.Template(ctx, "broken")), store.ErrDamaged)
}
