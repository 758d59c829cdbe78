package e2e_test

import (
	"encoding/binary"
	"fmt"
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

// A calculatingModel puts each query into the calculator, and answers with what that gives.
type calculatingModel struct {
	mu      sync.Mutex
	queries []string
	once    map[string]modeltest.Reply // replies that come first, by query
}

func (m *calculatingModel) respond(r modeltest.Request) modeltest.Reply {
	last := r.Last().Content
	if len(r.Messages) > 2 {
		return modeltest.Text("Thought: Done.\nFinal Answer: " + strings.TrimPrefix(last, "Observation: "))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queries = append(m.queries, last)
	if reply, ok := m.once[last]; ok {
		delete(m.once, last)
		return reply
	}
	return modeltest.Text(fmt.Sprintf("Thought: I need a number.\nAction: calculator(%q)", last))
}

// taken returns the queries since the last call.
func (m *calculatingModel) taken() (queries []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	queries, m.queries = m.queries, nil
	return queries
}

func (m *calculatingModel) await(t *testing.T, query string) {
	t.Helper()
	until(t, "the model is asked "+query, func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return slices.Contains(m.queries, query)
	})
}

// evalOf writes a record for each "QUERY=ANSWER", and returns the command that evaluates them.
func evalOf(t *testing.T, dir string, sums ...string) []string {
	t.Helper()
	var lines []string
	for _, sum := range sums {
		query, answer, _ := strings.Cut(sum, "=")
		lines = append(lines, fmt.Sprintf(`{"id": %[1]q, "tool_type": "calculator", "conversations": `+
			`[{"from": "human", "value": %[1]q}, {"from": "gpt", "value": "Final Answer: %[2]s"}]}`, query, answer))
	}
	return []string{"react", "eval", "--agent-data-file", saveLines(t, filepath.Join(dir, "gold.jsonl"), lines...), "--out", filepath.Join(dir, "out.jsonl")}
}

func textOf(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestEvalScoresTheModelAndNotItsProvider(t *testing.T) {
	t.Parallel()
	model := &calculatingModel{once: map[string]modeltest.Reply{"2+2": modeltest.Text("No idea."), "3+3": modeltest.Refusal(400, "too long")}}
	u, dir := newUserOf(t, model.respond), t.TempDir()
	out := filepath.Join(dir, "out.jsonl")
	command := evalOf(t, dir, "10*100=1,000.", "1+1=3", "2+2=4", "1/0=0", "3+3=6")

	first := u.expect(1, command...)
	metrics := parse[object](t, first.Stdout)
	assert.Subset(t, metrics, object{
		"tool_call_rate": 0.75, "tool_execution_success_rate": 0.5, "tool_choice_accuracy": 0.75,
		"completion_rate": 0.75, "no_error_rate": 0.75, "exact_match": 0.25, "records": 4.0, "failed": 1.0,
	})
	assert.Equal(t, []any{0.0456, 0.6994}, metrics["confidence_intervals"].(object)["exact_match"])
	assert.Regexp(t, `record 3\+3: .*too long`, first.Stderr)
	assert.Equal(t, []any{"10*100", "1+1", "2+2", "1/0", "3+3"}, column(t, textOf(t, out), "id"))
	model.taken()

	assert.Subset(t, parse[object](t, u.expect(0, command...).Stdout), object{"exact_match": 0.4, "records": 5.0, "failed": 0.0})
	assert.Equal(t, []string{"3+3"}, model.taken())

	before := textOf(t, out)
	edited := evalOf(t, dir, "1+1=2", "2+3=5")
	assert.Subset(t, parse[object](t, u.expect(0, edited...).Stdout), object{"exact_match": 1.0, "records": 2.0})
	assert.Equal(t, []string{"2+3"}, model.taken(), "a corrected gold answer is only scored again")
	assert.Equal(t, before, textOf(t, out+".1"))

	u.expect(0, append(edited, "--limit", "1", "--fresh")...)
	assert.Equal(t, []string{"1+1"}, model.taken())
	u.expect(0, append(edited, "--limit", "1", "--max-steps", "2")...)
	assert.Equal(t, []string{"1+1"}, model.taken())

	saveLines(t, out, "my notes")
	u.expect(2, append(edited, "--fresh")...)
	assert.Equal(t, "my notes\n", textOf(t, out))
}

func TestEvalStopsEarlyWhenTheModelCannotServe(t *testing.T) {
	t.Parallel()
	u := newUser(t, modeltest.Refusal(401, "wrong key"))
	stopped := u.expect(1, append(evalOf(t, t.TempDir(), "1=1", "2=2", "3=3", "4=4", "5=5", "6=6"), "--concurrency", "1")...)
	assert.Regexp(t, `(?s)5 records in a row failed: .*wrong key.*0 of 6 runs`, stopped.Stderr)
	assert.Empty(t, stopped.Stdout)
}

func TestEvalGoesOnAfterCtrlCAndAfterKills(t *testing.T) {
	t.Parallel()
	model := &calculatingModel{once: map[string]modeltest.Reply{"2": hangs, "3": hangs}}
	server := modeltest.New(t, model.respond)
	engine := testenv.Serve(t, testenv.Options{Env: []string{"DORMOUSE_MODEL=openai/pupil", "OPENAI_BASE_URL=" + server.URL}})
	u, dir := user{t: t, env: engine.Env}, t.TempDir()
	out := filepath.Join(dir, "out.jsonl")
	command := append(evalOf(t, dir, "1=1", "2=2", "3=3", "4=4"), "--concurrency", "1")

	interrupted := u.start(command...)
	model.await(t, "2")
	interrupted.Signal(t, syscall.SIGINT)
	ended := interrupted.Wait(t)
	assert.Equal(t, 1, ended.Code)
	assert.Contains(t, ended.Stderr, "1 of 4 runs finished")
	assert.Equal(t, []string{"1", "2"}, model.taken())

	killed := u.start(command...)
	model.await(t, "3")
	killed.Kill()
	engine.Kill()
	assert.Equal(t, []any{"1", "2"}, column(t, textOf(t, out), "id"))
	assert.Equal(t, []string{"2", "3"}, model.taken())

	require.NoError(t, os.Remove(out)) // The store alone is enough.
	require.NoError(t, engine.Restart())
	assert.Subset(t, parse[object](t, u.expect(0, command...).Stdout), object{"exact_match": 1.0, "records": 4.0})
	assert.Equal(t, []string{"3", "4"}, model.taken())
	assert.Equal(t, []any{"1", "2", "3", "4"}, column(t, textOf(t, out), "final_answer"))
}

// saveGGUF writes a header that says what kind of file it is, and then the weights.
func saveGGUF(t *testing.T, path, kind, weights string) string {
	t.Helper()
	const key, textType = "general.type", 8
	data := []byte("GGUF")
	for _, field := range []any{
		uint32(3), uint64(0), uint64(1), uint64(len(key)), []byte(key), uint32(textType), uint64(len(kind)), []byte(kind), []byte(" " + weights),
	} {
		var err error
		data, err = binary.Append(data, binary.LittleEndian, field)
		require.NoError(t, err)
	}
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestAdapterIsComparedWithItsBaseAndAgainOnceRetrained(t *testing.T) {
	t.Parallel()
	standIn, err := filepath.Abs("testdata/llama")
	require.NoError(t, err)
	u, dir := user{t: t, env: testenv.NewEnv(t).With("PATH=" + standIn + ":" + os.Getenv("PATH"))}, t.TempDir()
	adapter, page := saveGGUF(t, filepath.Join(dir, "lora.gguf"), "adapter", "2"), filepath.Join(dir, "page.html")
	command := append(evalOf(t, dir, "one=1", "<two>=2", "deux=2", "three=3"), "--compare-base", "--report", page,
		"--model-path", saveGGUF(t, filepath.Join(dir, "base.gguf"), "model", ""), "--adapter-path", adapter)

	first := u.expect(0, command...)
	assert.Regexp(t, `exact_match +25.0% \[4.6, 69.9\] +50.0% \[15.0, 85.0\] +\+25.0 \[.*\] +2 +1 +1.000\n`, first.Stdout)
	assert.Contains(t, first.Stderr, page)
	assert.Contains(t, textOf(t, page), "&lt;two&gt;")
	assert.NotContains(t, textOf(t, page), "three", "both miss it in the same way")
	assert.Equal(t, []any{"1", "1", "1", "1", "2", "2", "2", "2"}, column(t, textOf(t, filepath.Join(dir, "out.jsonl")), "final_answer"))

	saveGGUF(t, adapter, "adapter", "3")
	second := u.expect(0, append(command, "--json")...)
	assert.Contains(t, second.Stderr, "4 finished records kept", "the base is as it was")
	comparison := parse[object](t, second.Stdout)
	assert.Subset(t, comparison["adapter"], object{"exact_match": 0.25})
	assert.Subset(t, comparison["difference"].(object)["exact_match"], object{"change": 0.0, "gained": 1.0, "lost": 1.0, "p_value": 1.0})
	assert.Equal(t, page, comparison["report"])
}
