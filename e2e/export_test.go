package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// overheard returns a user, and the body of the last request that their model got.
func overheard(t *testing.T, replies ...modeltest.Reply) (user, func() object) {
	t.Helper()
	var last atomic.Value
	script := modeltest.Sequence(replies...)
	u := newUserOf(t, func(r modeltest.Request) modeltest.Reply {
		last.Store(string(r.Body))
		return script(r)
	})
	return u, func() object { return parse[object](t, last.Load().(string)) }
}

// replayExport exports a name in the replay format, and returns the replay of its one record.
func (u user) replayExport(name string) object {
	u.t.Helper()
	file := filepath.Join(u.t.TempDir(), "replay.jsonl")
	assert.Empty(u.t, u.expect(0, "export", name, "--format", "replay", "--out", file).Stdout)
	return parse[object](u.t, u.expect(0, "react", "eval", "--replay", "--agent-data-file", file).Stdout)
}

func TestExportGivesASessionAsItsModelWasSentIt(t *testing.T) {
	t.Parallel()
	const code = "text = \"é\\t\"\nawait local.send('<b>hi</b>')"
	first := modeltest.Code(code)
	first.Content, first.Reasoning = "Greeting.", "Be polite."
	u, sent := overheard(t, first, ends)
	u.expect(0, "run", "--session", u.session, "--system", "Be brief.", "go")

	result := u.expect(0, "export", u.session, "--reasoning")
	assert.Equal(t, object{
		"messages": append(sent()["messages"].([]any), object{"role": "assistant", "content": ends.Content}),
		"tools":    sent()["tools"],
	}, parse[object](t, result.Stdout))
	assert.Equal(t, 1, strings.Count(result.Stdout, "\n"))
	assert.Contains(t, result.Stdout, "Be polite.")
	assert.Contains(t, result.Stderr, "wrote 1 record, from 1 session and 0 ReAct runs")
	assert.NotContains(t, u.expect(0, "export", u.session).Stdout, "Be polite.")

	replayed := u.replayExport(u.session)
	assert.Subset(t, replayed, object{"query": "go", "tool_type": "python", "final_answer": "<b>hi</b>", "completed": true})
	assert.Equal(t, code, replayed["steps"].([]any)[0].(object)["tool_args"])
}

func TestAReActRunIsListedShownExportedAndRemoved(t *testing.T) {
	t.Parallel()
	const ending = "Thought: That is it.\nFinal Answer: 525"
	u, sent := overheard(t,
		modeltest.Text("Thought: Multiply.\nAction: calculator(\"70 * 7.5\")\nObservation: 500"),
		modeltest.Text(ending+"\nThought: And now?\nAction: calculator(1)"))
	live := parse[object](t, u.expect(0, "react", "--query", u.session).Stdout)
	var id string
	for _, run := range parse[[]object](t, u.expect(0, "ls", "--react", "--json").Stdout) {
		if run["query"] == u.session {
			id = run["id"].(string)
		}
	}
	require.NotEmpty(t, id)
	assert.Regexp(t, id+` +completed +2 .* 525`, u.expect(0, "ls", "--react").Stdout)
	assert.Subset(t, parse[object](t, u.expect(0, "show", id, "--json").Stdout), live)
	assert.Regexp(t, `(?s)Action: calculator\("70 \* 7.5"\)\n +result . 525.*answer . 525`, u.expect(0, "show", id).Stdout)

	want := object{"messages": append(sent()["messages"].([]any), object{"role": "assistant", "content": ending})}
	assert.Equal(t, want, parse[object](t, u.expect(0, "export", id).Stdout))
	assert.Contains(t, parse[[]object](t, u.expect(0, "export", "--all", "--json").Stdout), want)

	replayed := u.replayExport(id)
	assert.Subset(t, replayed, object{"query": u.session, "tool_type": "calculator", "final_answer": "525", "completed": true})
	assert.Equal(t, "525", replayed["steps"].([]any)[0].(object)["observation"])

	assert.Equal(t, "removed "+id+"\n", u.expect(0, "rm", id).Stdout)
	u.expect(2, "show", id)
	u.expect(2, "rm", id)
}

func TestExportRefusesAnOpenSessionAndKeepsTheOldFile(t *testing.T) {
	t.Parallel()
	u := newUser(t, sleeps)
	u.sleep()
	folder := t.TempDir()
	out := filepath.Join(folder, "data.jsonl")
	require.NoError(t, os.WriteFile(out, []byte("old"), 0o600))

	assert.Contains(t, u.expect(2, "export", u.session, "--out", out).Stderr, u.session+" is still open")
	kept, err := os.ReadFile(out)
	require.NoError(t, err)
	assert.Equal(t, "old", string(kept))
	entries, err := os.ReadDir(folder)
	require.NoError(t, err)
	assert.Len(t, entries, 1)
	assert.Regexp(t, `left out \d+ still open`, u.expect(0, "export", "--all").Stderr)

	u.expect(0, "cancel", u.session)
	summary := parse[object](t, u.expect(0, "export", u.session, "--out", out, "--json").Stdout)
	assert.Equal(t, object{"records": 1.0, "sessions": 1.0, "react_runs": 0.0, "left_out": object{}}, summary)
}

func TestExportStartsNoEngineAndExplainsBadUsage(t *testing.T) {
	t.Parallel()
	data := filepath.Join(t.TempDir(), "data")
	u := user{t: t, env: testenv.NewEnv(t).With("DORMOUSE_DATA_DIR=" + data)}
	result := u.expect(0, "export", "--all")
	assert.Empty(t, result.Stdout)
	assert.Contains(t, result.Stderr, "wrote 0 records")
	assert.Equal(t, "[]\n", u.expect(0, "export", "--all", "--json").Stdout)
	for args, want := range map[string]string{
		"":                       "or --all",
		"a --all":                "--all takes no names",
		"a --format csv":         "want chat or replay",
		"nobody":                 "there is no session or ReAct run nobody",
		"--all --out no/such.jl": "cannot write no/such.jl",
	} {
		assert.Contains(t, u.expect(2, strings.Fields("export "+args)...).Stderr, want)
	}
	assert.NoDirExists(t, data)
}

func TestAnOpenReActRunIsNotExportedAndRemovingItEndsIt(t *testing.T) {
	t.Parallel()
	var asked atomic.Bool
	u := newUserOf(t, func(modeltest.Request) modeltest.Reply {
		asked.Store(true)
		return hangs
	})
	run := u.start("react", "--id", u.session, "--query", "go")
	until(t, "the model is asked", asked.Load)
	assert.Contains(t, u.expect(2, "export", u.session).Stderr, "is still open")
	assert.Subset(t, parse[object](t, u.expect(0, "show", u.session, "--json").Stdout), object{"status": "running", "steps": []any{}})

	u.expect(0, "rm", u.session)
	assert.Equal(t, 1, run.Wait(t).Code)
	u.expect(2, "show", u.session)
}
