package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// orchestratorPrelude gives a script llm-unified-orchestrator's own repository, on its default database.
const orchestratorPrelude = `
import sys, time
from llm_unified_orchestrator.core.task import WorkflowTask, WorkflowTaskTemplate
from llm_unified_orchestrator.core.workflow import Workflow
from llm_unified_orchestrator.data_store.repository import MongoWorkflowRepository
repo = MongoWorkflowRepository(sys.argv[1])
`

// One server and one data folder serve all the steps, as each costs seconds.
func TestMongoDB(t *testing.T) {
	t.Parallel()
	const password = "s3cret-w0rd"
	python, server := testenv.OrchestratorPython(t), testenv.Mongo(t)
	url := strings.Replace(server.URL, "//", "//me:"+password+"@", 1)
	large := strings.Repeat("0123456789abcdef", 1<<20/3+1) // Three of them pass 16 MiB.

	agent := modeltest.Script(sleeps, says("awake"), ends)
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply {
		switch r.Model {
		case "agent":
			return agent(r)
		case "large":
			return modeltest.Text(large)
		}
		return modeltest.Text(fmt.Sprintf(`{"summary": %q}`, r.Last().Content))
	})
	env := testenv.NewEnv(t).With("OPENAI_BASE_URL="+model.URL, "DORMOUSE_MODEL=openai/agent")
	env = env.With("PYTHONPATH=" + env.Get("PYTHONPATH") + string(filepath.ListSeparator) + env.Home())
	env.WriteConfig(t, "result_modules: [results]\npython: "+python)
	save := func(name, text string) {
		require.NoError(t, os.WriteFile(filepath.Join(env.Home(), name), []byte(text), 0o600))
	}
	orchestrate := func(t *testing.T, script string) string {
		t.Helper()
		result := testenv.StartProgram(t, env, python, "-c", orchestratorPrelude+script, server.URL).Wait(t)
		require.Zero(t, result.Code, result)
		return result.Stdout
	}
	orchestrate(t, fmt.Sprintf(`
import pymongo
pymongo.MongoClient(sys.argv[1]).admin.command("createUser", "me", pwd=%q, roles=["readWriteAnyDatabase"])`, password))

	t.Run("a background engine keeps the password to itself", func(t *testing.T) {
		u := user{t, env, "sleeper"}
		started := u.expect(0, "run", "--store", url, "--session", u.session, "--detach", "go")
		until(t, "the agent sleeps", func() bool { return strings.Contains(u.expect(0, "ls").Stdout, "yielded") })
		doctor := testenv.Run(t, env, "doctor")
		assert.Contains(t, doctor.Stdout, server.URL+"; sessions: 1")
		seen := started.String() + doctor.String() + u.expect(2, "ls", "--store", url+"/other").String()

		state, err := os.ReadFile(filepath.Join(env.DataDir(), "engine.json"))
		require.NoError(t, err)
		pid := fmt.Sprintf("%.0f", parse[object](t, string(state))["pid"])
		argv := testenv.StartProgram(t, env, testenv.Program(t, "ps"), "-ww", "-o", "args=", "-p", pid).Wait(t).Stdout
		assert.Contains(t, argv, "serve --background")
		u.expect(0, "stop")
		log, err := os.ReadFile(filepath.Join(env.DataDir(), "engine.log"))
		require.NoError(t, err)
		assert.NotContains(t, seen+string(state)+argv+string(log), password)
		assert.NoFileExists(t, filepath.Join(env.DataDir(), "store.db"))
	})

	testenv.Start(t, env, "serve", "--store", url).WaitReady(t)

	t.Run("the agent wakes in the next engine", func(t *testing.T) {
		u := user{t, env, "sleeper"}
		u.expect(0, "wake", u.session, "it is built")
		assert.Equal(t, "awake\n", u.expect(0, "follow", u.session).Stdout)
		assert.Equal(t, "completed", u.show().Status)
	})

	t.Run("what the package leaves pending is run, and it reads the result", func(t *testing.T) {
		save("results.py", "import pydantic\nclass Summary(pydantic.BaseModel):\n    summary: str\n")
		assert.Equal(t, `completed ['completed', 'completed'] ['first', 'second'] ['theirs']`+"\n", orchestrate(t, `
from results import Summary
for name in "first", "second":
    template = WorkflowTaskTemplate(name=name, description="", user_prompt_default=name, system_prompt_default="Be brief.", strategy="openai", model="typed")
    repo.update_template(template)
typed = {"result_module_name": "results", "result_class_name": "Summary"}
tasks = [WorkflowTask(template_name="first", **typed), WorkflowTask(template_name="second", template=template, **typed)]
repo.update_workflow(Workflow(name="theirs", description="", tasks=tasks))
while (run := repo.get_workflow("theirs")).status in ("pending", "running"):
    time.sleep(0.05)
print(run.status.value, [task.status.value for task in run.tasks],
      [Summary.model_validate_json(task.result).summary for task in run.tasks], [w.name for w in repo.list_workflows()])
`))
	})

	t.Run("results past 16 MB are read whole", func(t *testing.T) {
		u := user{t, env, "large"}
		save("large.yaml", "name: large\ntasks:\n"+strings.Repeat("  - {needs: [], template: {name: t, model: openai/large, user_prompt_default: go}}\n", 3))
		u.expect(0, "chain", "run", "large.yaml", "--id", u.session)
		shown := parse[struct{ Tasks []struct{ Result string } }](t, u.expect(0, "chain", "show", u.session, "--json").Stdout)
		require.Len(t, shown.Tasks, 3)
		for _, task := range shown.Tasks {
			assert.Zero(t, strings.Compare(large, task.Result), "got %d bytes", len(task.Result))
		}
	})
}
