package e2e_test

import (
	"crypto/sha256"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestRunPrintsOnlySpeechOnStandardOutput(t *testing.T) {
	t.Parallel()
	first := modeltest.Code("print('working')\nawait local.send(str(6 * 7))")
	first.Reasoning = "Multiply them."
	run := newUser(t, first, says("and goodbye"), ends).expect(0, "run", "What is 6 times 7?")

	assert.Equal(t, "42\nand goodbye\n", run.Stdout)
	assert.Regexp(t, `(?s)^session run-\w+ · http.*6 times 7.*Multiply them.*6 \* 7.*╎ working.*That is all.*completed · 3 steps`, run.Stderr)
}

func TestRunLabelsTheNotesOfAnAgentThatSaidNothing(t *testing.T) {
	t.Parallel()
	run := newUser(t, modeltest.Text("It is 41."), modeltest.Text("It is 42.")).expect(0, "run", "go")
	assert.Contains(t, run.Stderr, "reminder")
	assert.Equal(t, "The agent said nothing. Its notes (scratchpad, not speech):\nIt is 42.\n", run.Stdout)
}

func TestRunJSONIsOneDocument(t *testing.T) {
	t.Parallel()
	u := newUser(t, says("é <b>"), ends)
	result := parse[object](t, u.expect(0, "run", "--session", u.session, "--json", "go").Stdout)
	assert.Subset(t, result, object{"session": u.session, "status": "completed", "steps": 2.0, "said": []any{"é <b>"}, "notes": "That is all."})
	assert.Contains(t, result, "usage")
	assert.Contains(t, result, "files")
}

func TestRunAgainKeepsTheVariables(t *testing.T) {
	t.Parallel()
	u := newUser(t, modeltest.Code("x = 41"), ends, modeltest.Code("await local.send(str(x + 1))"), ends)
	u.expect(0, "run", "--session", u.session, "--nudge=false", "remember")
	assert.Equal(t, "42\n", u.expect(0, "run", "--session", u.session, "recall").Stdout)
}

func TestRunReadsThePromptFromStandardInput(t *testing.T) {
	t.Parallel()
	large := "start " + strings.Repeat("0123456789", 300_000) + " end"
	for name, c := range map[string]struct{ input, want string }{
		"3 MB":   {large + "\n", large},
		"UTF-16": {"\xff\xfeh\x00\xe9\x00\r\x00\n\x00", "hé"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t, says("read"), ends)
			run := u.pipe(c.input, "run", "--session", u.session, "-")
			require.Equal(t, "read\n", run.Stdout, run)
			assert.Less(t, len(run.Stderr), 10_000, "the prompt is echoed in short")
			texts := u.show().values("user_message", "text")
			require.Len(t, texts, 1)
			assert.Equal(t, sha256.Sum256([]byte(c.want)), sha256.Sum256([]byte(texts[0].(string))), "the transcript has %.40q", texts[0])
		})
	}
}

func TestDetachPrintsTheNameToFollow(t *testing.T) {
	t.Parallel()
	u := newUser(t, sleeps, says("green"), ends)
	session := strings.TrimSuffix(u.expect(0, "run", "--detach", "watch the build").Stdout, "\n")
	follow := u.start("follow", session)
	follow.WaitFor(t, "the build (until woken)")

	assert.Equal(t, "woke "+session+"\n", u.expect(0, "wake", session, "it passed").Stdout)
	result := follow.Wait(t)
	assert.Zero(t, result.Code, result)
	assert.Equal(t, "green\n", result.Stdout)
	assert.Regexp(t, `(?s)watch the build.*it passed`, result.Stderr)
}

func TestTurnThatDoesNotCompleteExitsOne(t *testing.T) {
	t.Parallel()
	for status, c := range map[string]struct {
		reply modeltest.Reply
		flag  string
		want  string
	}{
		"exhausted": {modeltest.Code("1"), "--max-steps=1", "to go on: dormouse run --session"},
		"timeout":   {hangs, "--step-timeout=1s", "raise --step-timeout"},
		"failed":    {modeltest.Refusal(http.StatusUnauthorized, "Incorrect API key"), "--max-steps=5", "Incorrect API key"},
	} {
		t.Run(status, func(t *testing.T) {
			t.Parallel()
			run := newUser(t, c.reply).expect(1, "run", "--json", c.flag, "go")
			assert.Equal(t, status, parse[object](t, run.Stdout)["status"])
			assert.Contains(t, run.Stderr, c.want)
		})
	}
}

func TestRunWithNoPromptGoesOnWithAnExhaustedTurn(t *testing.T) {
	t.Parallel()
	u := newUser(t, modeltest.Code("x = 'kept'"), modeltest.Code("await local.send(x)"), ends)
	u.expect(1, "run", "--session", u.session, "--max-steps", "1", "go")
	assert.Equal(t, "kept\n", u.expect(0, "run", "--session", u.session).Stdout)
}

func TestBadInputIsRefusedBeforeAnEngineStarts(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"no model is set: give --model": {"run", "hi"},
		"nosuch":                        {"run", "--model", "nosuch/model", "hi"},
		"PROVIDER/NAME":                 {"chat", "--model", "gpt-4o"},
		"there is no prompt":            {"run", "-"},
		"there is no session ghost":     {"run", "--session", "ghost"},
		"--max-steps: got 0":            {"run", "--max-steps", "0", "hi"},
		"--cell-budget":                 {"run", "--cell-budget", "soon", "hi"},
		"session name":                  {"wake", "a\nb"},
		"missing.yaml":                  {"run", "--model", "scripted/missing.yaml", "hi"},
	} {
		t.Run(want, func(t *testing.T) {
			u := user{t: t, env: testenv.NewEnv(t)}
			result := u.expect(2, args...)
			assert.Contains(t, result.Stderr, want)
			assert.Empty(t, result.Stdout)
			assert.NoDirExists(t, u.env.DataDir())
		})
	}
}

func TestBadModelExitsTwoWhenAnEngineRuns(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	assert.Contains(t, u.expect(2, "run", "--model", "nosuch/model", "hi").Stderr, "nosuch")
	assert.Contains(t, u.expect(2, "run", "--model", "nosuch/model", "--detach", "hi").Stderr, "nosuch")
	assert.Contains(t, u.expect(2, "wake", u.session, "--model", "nosuch/model").Stderr, "nosuch")
	u.env = shared.engine.Env
	assert.Contains(t, u.expect(2, "run", "hi").Stderr, "--model")
}

func TestMaxStepsHoldsForASleepingSession(t *testing.T) {
	t.Parallel()
	u := newUser(t, sleeps, says("one"), says("two"), says("three"), ends)
	u.sleep()
	result := parse[object](t, u.expect(1, "run", "--session", u.session, "--max-steps", "2", "--json", "go on").Stdout)
	assert.Subset(t, result, object{"status": "exhausted", "said": []any{"one", "two"}})
}

func TestCtrlCCancelsATurnThatIsWorking(t *testing.T) {
	t.Parallel()
	u := newUser(t, hangs)
	run := u.start("run", "--session", u.session, "go")
	run.WaitFor(t, "Let me")
	run.Signal(t, os.Interrupt)

	result := run.Wait(t)
	assert.Equal(t, 1, result.Code)
	assert.Contains(t, result.Stderr, "the turn was cancelled")
	assert.Equal(t, "cancelled", u.show().Status)
}

func TestCtrlCLeavesASleeperAndSaysHowToGoOn(t *testing.T) {
	t.Parallel()
	u := newUser(t, sleeps)
	run := u.start("run", "--session", u.session, "go")
	run.WaitFor(t, "until woken")
	run.Signal(t, os.Interrupt)

	result := run.Wait(t)
	assert.Equal(t, 1, result.Code)
	for _, command := range []string{"wake", "follow", "cancel"} {
		assert.Contains(t, result.Stderr, "dormouse "+command+" "+u.session)
	}
	assert.Equal(t, "yielded", u.show().Status)
}

func TestControlCodesNeverGetThrough(t *testing.T) {
	t.Parallel()
	const codes = "\x1b]0;title\a\x1b[2J\u009b31m\b\rvisible"
	reply := modeltest.Code("s = '\\x1b]0;title\\a\\x1b[2J\\x9b31m\\b\\rvisible' # \x1b[2J\nprint(s)\nawait local.send(s)\nawait runtime.wait(reason=s)")
	reply.Reasoning, reply.Content = codes, codes
	u := newUser(t, reply, modeltest.Text(codes), modeltest.Refusal(http.StatusUnauthorized, codes))
	u.sleep()
	for _, result := range []testenv.Result{
		u.expect(0, "ls"),
		u.expect(0, "ls", "--json"),
		u.expect(0, "run", "--session", u.session, "--nudge=false", "go on"),
		u.expect(0, "follow", u.session),
		u.expect(1, "run", "--session", u.session, "again"),
		u.expect(0, "show", u.session),
		u.expect(0, "show", u.session, "--json"),
	} {
		assert.Contains(t, result.Stdout+result.Stderr, "visible")
		assert.NotRegexp(t, `[\x00-\x08\x0b-\x1f\x7f-\x9f]`, result.Stdout+result.Stderr)
	}
}

func TestKeyReachesNoHistoryStoreOrLog(t *testing.T) {
	t.Parallel()
	const key = "sk-test-4f9a1c77d2e8-private"
	model := modeltest.New(t, modeltest.Script(
		modeltest.Code("import os\nprint(dict(os.environ))"),
		modeltest.Refusal(http.StatusUnauthorized, "Incorrect API key provided: "+key)))
	u := user{t, testenv.NewEnv(t).With("OPENAI_BASE_URL="+model.URL, "OPENAI_API_KEY="+key), "alice"}
	run := u.expect(1, "run", "--model", "openai/stand-in", "--session", u.session, "go")
	require.Equal(t, "Bearer "+key, model.Await(t, 1).Header.Get("Authorization"))
	assert.Contains(t, run.Stderr, "Incorrect API key")
	assert.NotContains(t, run.String()+u.expect(0, "show", u.session).Stdout, key)
	u.expect(0, "stop")

	var read []string
	folder := os.DirFS(u.env.DataDir())
	require.NoError(t, fs.WalkDir(folder, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := fs.ReadFile(folder, path)
		assert.Zero(t, strings.Count(string(data), key), "%s holds the key", path)
		read = append(read, filepath.Base(path))
		return err
	}))
	assert.Subset(t, read, []string{"temporal.db", "store.db"})
}
