package e2e_test

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

const twoTasks = `
name: two
tasks:
  - template: {name: second, user_prompt_default: "second {PreviousTask_Result}"}
  - template: {name: first, user_prompt_default: "first {text}", priority: 1}
`

// A chainUser's model answers each prompt with that prompt in capitals, unless it is told otherwise.
// The user's session is the id of the run.
type chainUser struct {
	user
	dir string

	mu      sync.Mutex
	prompts []string
	replies map[string]modeltest.Reply
}

func newChainUser(t *testing.T) *chainUser {
	t.Helper()
	u := &chainUser{dir: t.TempDir(), replies: map[string]modeltest.Reply{}}
	u.user = newUserOf(t, func(r modeltest.Request) modeltest.Reply {
		u.mu.Lock()
		defer u.mu.Unlock()
		prompt := r.Last().Content
		u.prompts = append(u.prompts, prompt)
		if reply, ok := u.replies[prompt]; ok {
			delete(u.replies, prompt)
			return reply
		}
		return modeltest.Text(strings.ToUpper(prompt))
	})
	return u
}

// answerOnce sets the next reply to a prompt.
func (u *chainUser) answerOnce(prompt string, reply modeltest.Reply) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.replies[prompt] = reply
}

func (u *chainUser) asked() []string {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.prompts)
}

func (u *chainUser) awaitPrompt(prompt string) {
	u.t.Helper()
	until(u.t, "the model is asked "+prompt, func() bool { return slices.Contains(u.asked(), prompt) })
}

func (u *chainUser) save(name, text string) string {
	u.t.Helper()
	path := filepath.Join(u.dir, name)
	require.NoError(u.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// runTwo is the command line that runs twoTasks under the user's id.
func (u *chainUser) runTwo(flags ...string) []string {
	u.t.Helper()
	return append([]string{"chain", "run", u.save("two.yaml", twoTasks), "--id", u.session}, flags...)
}

func (u *chainUser) showRun() object {
	u.t.Helper()
	return parse[object](u.t, u.expect(0, "chain", "show", u.session, "--json").Stdout)
}

var refuses = modeltest.Refusal(http.StatusBadRequest, "not today")

func TestChainRunPrintsTheLastResultAndItsRecordRunsAgainForNothing(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	out := filepath.Join(u.dir, "result.json")

	run := u.expect(0, u.runTwo("--var", "text=a,b=c\x1b[2J", "--out", out)...)
	assert.Equal(t, "SECOND FIRST A,B=C␛[2J\n", run.Stdout)
	assert.Regexp(t, `(?s)first completed.*10 tokens in, 5 out.*second completed.*completed · 2 tasks`, run.Stderr)
	written, err := os.ReadFile(out)
	require.NoError(t, err)
	assert.Equal(t, u.showRun(), parse[object](t, string(written)))
	assert.Regexp(t, `^[^\x1b]*first completed[^\x1b]*second completed[^\x1b]*$`, u.expect(0, "chain", "show", u.session).Stdout)

	again := u.expect(0, "chain", "run", out)
	assert.Equal(t, run.Stdout, again.Stdout)
	assert.Regexp(t, `first completed · kept from before\s+second completed · kept from before`, again.Stderr)
	assert.Len(t, u.asked(), 2)

	assert.Contains(t, u.expect(2, "run", "--session", u.session, "hello").Stderr, "the id of a chain's run")
}

func TestChainVariablesComeFromFlagsFilesAndStandardInput(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	long := strings.Repeat("long ", 120_000) + "end" // Too long for Temporal's history, going in and coming out.
	chain := u.save("c.yaml", `{name: c, tasks: [{template: {name: t, user_prompt_default: "{a}|{b}|{c}|{d}|{e}"}}]}`)

	run := u.pipe("piped\n", "chain", "run", chain, "--vars", u.save("vars.yaml", "a: filed\nb: beaten\n"),
		"--var", "b=flagged", "--var", "c=@-", "--var", "d=@@at", "--var", "e=@"+u.save("long.txt", long))
	require.Zero(t, run.Code, run.Stderr)
	assert.True(t, run.Stdout == strings.ToUpper("filed|flagged|piped|@at|"+long)+"\n", "got %.60q", run.Stdout) //nolint:testifylint // A diff would be huge.
}

func TestChainThatFailedResumesWithoutPayingAgain(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	u.answerOnce("second FIRST X", refuses)

	failed := u.expect(1, u.runTwo("--var", "text=x", "--json")...)
	assert.Equal(t, "failed", parse[object](t, failed.Stdout)["status"])
	assert.Contains(t, failed.Stderr, "not today")
	assert.Contains(t, failed.Stderr, "dormouse chain resume "+u.session)

	resumed := u.expect(0, "chain", "resume", u.session)
	assert.Equal(t, "SECOND FIRST X\n", resumed.Stdout)
	assert.Contains(t, resumed.Stderr, "first completed · kept from before")
	assert.NotContains(t, resumed.Stderr, "failed")
	assert.Equal(t, []string{"first x", "second FIRST X", "second FIRST X"}, u.asked())
}

func TestChainUnderWayIsJoinedByTheSameCommandAndCancelledByCtrlC(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	u.answerOnce("second FIRST X", hangs)
	command := u.runTwo("--var", "text=x")
	assert.Equal(t, u.session+"\n", u.expect(0, append(command, "--detach")...).Stdout)
	u.awaitPrompt("second FIRST X")

	assert.Contains(t, u.expect(2, u.runTwo("--var", "text=other")...).Stderr, "pending or running already")
	u.expect(2, "chain", "submit", command[2], "--id", u.session, "--var", "text=x")

	joined := u.start(command...)
	joined.WaitFor(t, "first completed")
	joined.Signal(t, syscall.SIGINT)
	ended := joined.Wait(t)
	assert.Equal(t, 1, ended.Code)
	assert.Contains(t, ended.Stderr, "dormouse chain resume "+u.session)
	assert.Equal(t, "cancelled", u.showRun()["status"])
	assert.Len(t, u.asked(), 2)
}

func TestChainThatWasTerminatedCanBeCancelledAndRemoved(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	u.answerOnce("first x", hangs)
	u.expect(0, u.runTwo("--var", "text=x", "--detach")...)
	u.awaitPrompt("first x")
	temporalCLI{t, shared.engine.Address, u.session}.workflow("terminate")

	assert.Equal(t, "cancelled", u.showRun()["status"])
	assert.Equal(t, "cancelled "+u.session+"\n", u.expect(0, "chain", "cancel", u.session).Stdout)
	u.expect(0, "chain", "rm", u.session)
	u.expect(2, "chain", "show", u.session)
}

func TestChainThatIsSubmittedByNameIsRunByTheScheduler(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	name := "saved-" + u.session
	u.expect(0, "template", "add", u.save("t.yaml", "name: "+name+"\nuser_prompt_default: shout {text}\n"))
	u.expect(0, "chain", "add", u.save("c.yaml", "name: "+name+"\ntasks: [{template_name: "+name+"}]\n"))

	assert.Equal(t, u.session+"\n", u.expect(0, "chain", "submit", name, "--id", u.session, "--var", "text=x").Stdout)
	until(t, "the run completes", func() bool { return u.showRun()["status"] == "completed" })
	assert.Equal(t, "SHOUT X", u.showRun()["output"])
	assert.Regexp(t, u.session+` +`+name+` +completed +1/1 task +15 `, u.expect(0, "chain", "ls").Stdout)
	assert.Contains(t, u.expect(0, "__complete", "chain", "resume", u.session[:6]).Stdout, u.session+"\t")
}

func TestChainModelFlagReplacesATasksModelAndTheVariableDoesNot(t *testing.T) {
	t.Parallel()
	u, own := newChainUser(t), newChainUser(t)
	chain := u.save("c.yaml", "name: c\ntasks: [{template: {name: t, strategy: openai, model: "+own.session+", user_prompt_default: hi}}]")

	u.expect(0, "chain", "run", chain)
	assert.Equal(t, []int{1, 0}, []int{len(own.asked()), len(u.asked())})
	u.expect(0, "chain", "run", chain, "--model", "openai/"+u.session)
	assert.Equal(t, []int{1, 1}, []int{len(own.asked()), len(u.asked())})
}

func TestChainPydanticClassIsReadInTheUsersPython(t *testing.T) {
	t.Parallel()
	python := testenv.SciencePython(t)
	u := newChainUser(t)
	u.answerOnce("rate it", modeltest.Text("```json\n{\"stars\": 4}\n```"))
	u.save("shapes.py", "from pydantic import BaseModel\n\nclass Rating(BaseModel):\n    stars: int\n")
	chain := u.save("c.yaml", `{name: c, tasks: [{result_module_name: shapes, result_class_name: Rating, template: {name: t, user_prompt_default: rate it}}]}`)
	own := u.save("python", "#!/bin/sh\nexec '"+python+"' \"$@\"\n") // Not the worker's.
	require.NoError(t, os.Chmod(own, 0o700))

	result := parse[struct {
		Output object
		Tasks  []object
	}](t, u.expect(0, "chain", "run", chain, "--python", own, "--json").Stdout)
	assert.Equal(t, object{"stars": 4.0}, result.Output)
	assert.Equal(t, "Rating", result.Tasks[0]["result_class_name"])
	assert.Contains(t, result.Tasks[0]["result_schema"], "properties")
}

func TestChainRunsFromTheTemporalCLI(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	template := object{"name": "t", "model": "openai/" + u.session, "user_prompt_default": "hello {who}"}
	input, err := json.Marshal(object{"chain": object{"name": "c", "tasks": []object{{"template": template}}}, "vars": object{"who": "you"}})
	require.NoError(t, err)

	printed := temporalCLI{t, shared.engine.Address, u.session}.workflow("execute", "--task-queue", "dormouse", "--type", "Chain", "--input", string(input), "--output", "json")
	result := parse[struct{ Result object }](t, printed).Result
	assert.Equal(t, "HELLO YOU", result["output"])
	assert.Equal(t, result, u.showRun())
}

func TestChainMistakesAreRefusedBeforeAnEngineStarts(t *testing.T) {
	t.Parallel()
	u := &chainUser{user: user{t, testenv.NewEnv(t), "id"}, dir: t.TempDir()}
	chain, rows := u.save("two.yaml", twoTasks), u.save("rows.jsonl", `{"text": "a"}`)
	cycle := u.save("cycle.yaml", `{name: c, tasks: [{needs: [b], template: {name: a, user_prompt_default: x}}, {needs: [a], template: {name: b, user_prompt_default: x}}]}`)
	for want, args := range map[string][]string{
		"{text}":                         {"run", chain},
		"no model is set":                {"run", chain, "--var", "text=x"},
		"nosuch":                         {"submit", chain, "--var", "text=x", "--model", "nosuch/model"},
		"want NAME=VALUE":                {"run", chain, "--var", "text"},
		"write @@":                       {"run", chain, "--var", "text=@alice"},
		"give --each":                    {"run", chain, "--concurrency", "2"},
		"want 1 to 128":                  {"run", chain, "--each", rows, "--concurrency", "0"},
		"is an input":                    {"run", chain, "--each", rows, "--out", rows},
		"cannot write":                   {"run", chain, "--each", rows, "--out", "missing/out.jsonl"},
		"--detach does not wait":         {"run", chain, "--detach", "--out", "out.json"},
		"missing.csv":                    {"run", chain, "--each", "missing.csv", "--model", "openai/m"},
		"no file missing.yaml":           {"run", "missing.yaml"},
		"cycle":                          {"run", cycle},
		"there is no run id":             {"resume", "id"},
		"there is no run other":          {"cancel", "other"},
		"there is no run or saved chain": {"rm", "id"},
	} {
		assert.Contains(t, u.expect(2, append([]string{"chain"}, args...)...).Stderr, want)
	}
	assert.JSONEq(t, `{"chains": [], "runs": []}`, u.expect(0, "chain", "ls", "--json").Stdout)
	assert.NoDirExists(t, u.env.DataDir())
}

func TestIDsBeyondASCIIWork(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	u.session += "-résumé"
	assert.Equal(t, "SECOND FIRST A\n", u.expect(0, u.runTwo("--var", "text=a")...).Stdout)

	submit := []string{"chain", "submit", u.save("two.yaml", twoTasks), "--id", u.session, "--var", "text=b"}
	assert.Regexp(t, "chain resume.*--fresh", u.expect(2, submit...).Stderr)
	u.answerOnce("first b", hangs)
	u.expect(0, append(submit, "--fresh")...)
	u.awaitPrompt("first b")
	assert.Contains(t, u.expect(0, "chain", "cancel", u.session).Stdout, "cancelled")

	u.session += "s"
	assert.Contains(t, u.expect(0, u.runTwo("--each", u.save("rows.csv", "text\nc\n"))...).Stdout, "SECOND FIRST C")

	agent := newUser(t, says("Salut"))
	assert.Contains(t, agent.expect(0, "run", "--session", agent.session+"-zoë", "Hello").Stdout, "Salut")
}

func TestSubmitRefusesAStrategyThatTheEngineLacks(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	chain := u.save("c.yaml", "name: c\ntasks: [{template: {name: t, strategy: olama, model: m, user_prompt_default: hi}}]")
	assert.Contains(t, u.expect(2, "chain", "submit", chain).Stderr, `strategy "olama"`)
}

func TestOutAddsToAFileThatTheShellOpened(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	u.expect(0, u.runTwo("--var", "text=a")...)
	for _, redirect := range []string{"/dev/fd/1 >>", "/dev/stderr 2>>", "/dev/fd/3 3>>"} {
		log := u.save("log", "earlier\n")
		script := `"$0" chain show "$1" --out ` + redirect + `"$2"`
		shown := testenv.StartProgram(t, u.env, "/bin/sh", "-c", script, testenv.Binary(t), u.session, log).Wait(t)
		require.Zero(t, shown.Code, shown)
		written, err := os.ReadFile(log)
		require.NoError(t, err)
		assert.Regexp(t, `(?s)^earlier\n\{.*SECOND FIRST A.*\}\n$`, string(written), redirect)
	}
}

func TestTemplatesAndChainsAreKeptWithNoEngine(t *testing.T) {
	t.Parallel()
	u := &chainUser{user: user{t, testenv.NewEnv(t), ""}, dir: t.TempDir()}
	good := u.save("brief.yaml", "name: brief\ndescription: \"One\\e[2J line\"\nmodel: ollama/qwen3\nuser_prompt_default: Condense {text}\n")
	chain := u.save("chain.yaml", "name: short\ntasks: [{template_name: brief}]\n")

	assert.Contains(t, u.expect(2, "template", "add", good, u.save("bad.yaml", "name: bad\nprompt: x\n")).Stderr, `"prompt"`)
	assert.JSONEq(t, `[]`, u.expect(0, "template", "ls", "--json").Stdout, "one bad file saves none")
	assert.Contains(t, u.expect(2, "chain", "add", chain).Stderr, "template add")

	added := u.expect(0, "template", "add", good)
	assert.Equal(t, testenv.Result{Stdout: "saved template brief\n"}, added)
	assert.Regexp(t, `brief +ollama/qwen3 +One␛\[2J line`, u.expect(0, "template", "ls").Stdout)
	assert.Contains(t, u.expect(0, "template", "show", "brief").Stdout, "Condense {text}")
	assert.Contains(t, u.expect(0, "__complete", "template", "rm", "b").Stdout, "brief\t")
	u.expect(0, "template", "add", u.save("again.json", u.expect(0, "template", "show", "brief", "--json").Stdout))

	assert.Equal(t, testenv.Result{Stdout: "saved chain short\n"}, u.expect(0, "chain", "add", chain))
	assert.Regexp(t, `short +1`, u.expect(0, "chain", "ls").Stdout)
	assert.Equal(t, "short", parse[object](t, u.expect(0, "chain", "show", "short", "--json").Stdout)["name"])
	assert.Equal(t, "removed chain short\n", u.expect(0, "chain", "rm", "short").Stdout)

	u.expect(0, "template", "rm", "brief")
	assert.Contains(t, u.expect(2, "template", "show", "brief").Stderr, "template ls")
	u.expect(2, "template", "list-all")
}
