package e2e_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

var (
	calculates = modeltest.Text("Thought: I need the product.\nAction: calculator(\"70 * 7.5\")\nObservation: 5\nFinal Answer: 5")
	concludes  = modeltest.Text("Thought: That settles it.\nFinal Answer: <525> µg & no more")
)

func sortedKeys(o object) []string { return slices.Sorted(maps.Keys(o)) }

func saveLines(t *testing.T, path string, lines ...string) string {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	return path
}

func TestReActPrintsItsResultAsItIs(t *testing.T) {
	t.Parallel()
	u := newUser(t, calculates, concludes)
	done := u.pipe("What dose?\n", "react", "-")
	require.Zero(t, done.Code, done)
	assert.Contains(t, done.Stdout, "\n  \"final_answer\": \"<525> µg & no more\",\n")
	assert.Regexp(t, `1 Action: calculator\("70 \* 7.5"\)\s+Observation: 525`, done.Stderr)
	result := parse[object](t, done.Stdout)
	assert.Equal(t, []string{"completed", "final_answer", "last_generation", "steps"}, sortedKeys(result))
	step := result["steps"].([]any)[0].(object)
	assert.Equal(t, []string{"action_line", "action_prefix", "generation", "observation", "step", "tool_args", "tool_name"}, sortedKeys(step))
	assert.Subset(t, step, object{"tool_name": "calculator", "tool_args": "70 * 7.5", "observation": "525"})

	spent := parse[object](t, u.expect(1, "react", "--query", "What dose?", "--max-steps", "1").Stdout)
	assert.Subset(t, spent, object{"completed": false, "error": "Reached max_steps=1 without Final Answer."})
}

func TestReActRunsFromTheTemporalCLI(t *testing.T) {
	t.Parallel()
	u := newUser(t, calculates, concludes)
	printed := temporalCLI{t, shared.engine.Address, u.session}.workflow("execute", "--task-queue", "dormouse", "--type", "ReAct",
		"--input", `{"query": "What dose?", "model": "openai/`+u.session+`"}`, "--output", "json")
	assert.Subset(t, parse[object](t, printed)["result"], object{"completed": true, "final_answer": "<525> µg & no more"})
}

func TestReActIsJoinedByItsIDAndCancelledByCtrlC(t *testing.T) {
	t.Parallel()
	u := newUser(t, calculates, hangs)
	command := []string{"react", "What dose?", "--id", u.session}
	killed := u.start(command...)
	killed.WaitFor(t, "Observation: 525")
	killed.Kill()
	assert.Contains(t, u.expect(2, "react", "Another?", "--id", u.session).Stderr, "under way with another query")

	joined := u.start(command...)
	joined.WaitFor(t, "Observation: 525")
	joined.Signal(t, syscall.SIGINT)
	ended := joined.Wait(t)
	assert.Equal(t, 1, ended.Code)
	result := parse[object](t, ended.Stdout)
	assert.Len(t, result["steps"], 1)
	assert.Contains(t, result["error"], "cancelled")
}

const goldTrace = `{"id": "dose", "conversations": [{"from": "human", "value": "What dose?"}, {"from": "gpt", "value": ` +
	`"Thought: a\nAction: calculator(\"70 * 7.5\")\nObservation: stale\nThought: b\nAction: never mind\nThought: c\nFinal Answer: 525 µg"}]}`

func TestReplayNeedsNoEngineAndNoDataFolder(t *testing.T) {
	t.Parallel()
	u := user{t: t, env: testenv.NewEnv(t)}
	dir := t.TempDir()
	file := saveLines(t, filepath.Join(dir, "gold.jsonl"), goldTrace, `{"tool_type": "calculator", "conversations": [{"from": "human", "value": "And?"}]}`)

	assert.JSONEq(t, `{"query": "What dose?", "tool_type": "unknown", "final_answer": "525 µg", "completed": true, "steps": [
		{"step": 1, "action": "Action: calculator(\"70 * 7.5\")", "tool_name": "calculator", "tool_args": "70 * 7.5", "observation": "525"},
		{"step": 2, "action": "Action: never mind", "tool_name": null, "tool_args": null, "observation": "Error: could not parse action"}]}`,
		u.expect(0, "react", "--replay-sample-id", "dose", "--agent-data-file", file).Stdout)
	assert.Contains(t, u.expect(1, "react", "--replay-sample-id", "2", "--agent-data-file", file).Stdout, `"steps": []`)

	all := u.expect(0, "react", "eval", "--replay", "--agent-data-file", file)
	assert.Equal(t, []any{"dose", 2.0}, column(t, all.Stdout, "id"))
	assert.Subset(t, parse[object](t, all.Stderr), object{"records": 2.0, "tool_choice_accuracy": 0.5, "no_error_rate": 0.0})

	out := saveLines(t, filepath.Join(dir, "out.jsonl"), "my notes")
	assert.Equal(t, all.Stderr, u.expect(0, "react", "eval", "--replay", "--agent-data-file", file, "--out", out).Stdout)
	assert.Equal(t, all.Stdout, textOf(t, out))
	assert.Equal(t, "my notes\n", textOf(t, out+".1"))
	assert.NoDirExists(t, u.env.DataDir())
}

func TestReActRefusesWhatItCouldOnlyIgnore(t *testing.T) {
	t.Parallel()
	u := user{t: t, env: testenv.NewEnv(t)}
	file := saveLines(t, filepath.Join(t.TempDir(), "gold.jsonl"), goldTrace)
	for line, want := range map[string]string{
		"react":                       "there is no query",
		"react a --query b":           "put one query in quotes",
		"react a --max-steps 0":       "--max-steps",
		"react a --agent-data-file F": "--replay-sample-id",
		"react --replay-sample-id dos --agent-data-file F":                   `the nearest are "dose"`,
		"react --replay-sample-id dose --agent-data-file F --model openai/x": "--model has no use",
		"react eval --agent-data-file F --replay --max-steps 2":              "--max-steps has no use",
		"react eval --agent-data-file F --model openai/x --compare-base":     "needs an adapter",
		"react eval --agent-data-file F --model openai/x --report r.html":    "give --compare-base",
		"react eval --agent-data-file F --model openai/x --out F":            "is an input",
	} {
		args := strings.Fields(line)
		for i, arg := range args {
			if arg == "F" {
				args[i] = file
			}
		}
		assert.Contains(t, u.expect(2, args...).Stderr, want, line)
	}
	assert.NoDirExists(t, u.env.DataDir())
}

func TestReActKeepsToALimitThatAVariableSets(t *testing.T) {
	t.Parallel()
	u := newUserOf(t, func(r modeltest.Request) modeltest.Reply {
		return modeltest.Reply{Content: "Final Answer: " + r.Field("max_tokens"), FinishReason: "length"}
	})
	cut := parse[object](t, u.expect(1, "react", "What dose?").Stdout)
	assert.Subset(t, cut, object{"completed": false, "last_generation": "Final Answer: 1024"}, "the default gives way")

	u.env = u.env.With("DORMOUSE_MAX_NEW_TOKENS=99")
	cut = parse[object](t, u.expect(1, "react", "What dose?").Stdout)
	assert.Subset(t, cut, object{"completed": false, "last_generation": "Final Answer: 99"})
}
