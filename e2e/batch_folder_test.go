package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestFolderGivesARowForEachFileAndMatchesThemByName(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	dir := files{
		"b.txt": "b\r\n", "c-empty.txt": " \n", "d-latin.txt": "caf\xe9", "e/f.md": "f", "g.png": "no picture",
		".DS_Store": "x", "Thumbs.db": "x", "~$b.docx": "x", ".git/config": "x",
	}.write(t)
	out := filepath.Join(dir, "out.jsonl")
	save := func(name, text string) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	require.NoError(t, os.Symlink(u.save("secret.txt", "secret"), filepath.Join(dir, "h-link.txt")))
	command := u.runTwo("--each", dir, "--out", out)
	written := func(key string) []any {
		data, err := os.ReadFile(out)
		require.NoError(t, err)
		return column(t, string(data), key)
	}

	first := u.expect(1, command...)
	assert.Equal(t, []any{"b.txt", "c-empty.txt", "d-latin.txt", "e/f.md", "g.png", "h-link.txt"}, written("id"))
	assert.Equal(t, []any{"SECOND FIRST B", nil, nil, "SECOND FIRST F", nil, nil}, written("output"))
	assert.Regexp(t, `(?s)c-empty.txt is empty.*d-latin.txt.*--encoding.*g.png cannot be shown.*h-link.txt is a link that leads out`, first.Stderr)
	assert.Len(t, u.asked(), 4)

	for _, name := range []string{"b.txt", "c-empty.txt", "g.png", "h-link.txt"} {
		require.NoError(t, os.Remove(filepath.Join(dir, name)))
	}
	save("a.txt", "a")
	save("d-latin.txt", "d")
	u.expect(0, command...)
	assert.Equal(t, []any{"b.txt", "d-latin.txt", "e/f.md", "a.txt"}, written("id"), "a result outlasts its file, and a failure does not")
	assert.Equal(t, []any{"SECOND FIRST B", "SECOND FIRST D", "SECOND FIRST F", "SECOND FIRST A"}, written("output"))
	assert.ElementsMatch(t, []string{"first a", "second FIRST A", "first d", "second FIRST D"}, u.asked()[4:])

	assert.Len(t, column(t, u.expect(0, u.runTwo("--each", dir)...).Stdout, "id"), 4, "the earlier output is no row")

	assert.Contains(t, u.expect(2, u.runTwo("--each", dir, "--out", filepath.Join(dir, "a.txt"))...).Stderr, "one of the files of this run")
	assert.Contains(t, u.expect(2, u.runTwo("--each", t.TempDir())...).Stderr, "has no files")
	save("a.txt", "")
	assert.Contains(t, u.expect(2, command...).Stderr, "row 4 has completed, and cannot be read here")
}

func TestBatchIsTriedAndThenRunWithinABudget(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	rows := u.save("rows.csv", "text\na\nb\nc\nd\n")
	each := func(flags ...string) []string {
		return append(u.runTwo("--each", rows, "--concurrency", "1"), flags...)
	}

	trial := u.expect(0, each("--limit", "1")...)
	assert.Equal(t, []any{"SECOND FIRST A"}, column(t, trial.Stdout, "output"))
	assert.Contains(t, trial.Stderr, "all 4 rows would use about 120 tokens")

	spent := u.expect(1, each("--budget-tokens", "60")...)
	assert.Equal(t, []any{"completed", "completed", "pending", "pending"}, column(t, spent.Stdout, "status"))
	assert.Regexp(t, `(?s)spent its budget of 60 tokens.*higher`, spent.Stderr)
	assert.Contains(t, u.expect(0, "chain", "show", u.session).Stderr, "give a higher --budget")

	u.expect(0, "chain", "resume", u.session, "--budget-tokens", "1_000")
	assert.Len(t, u.asked(), 8)

	assert.Contains(t, u.expect(2, each("--budget-usd", "1")...).Stderr, "price")
	assert.Contains(t, u.expect(2, u.runTwo("--var", "text=a", "--limit", "1")...).Stderr, "--limit is for the rows of a batch")
}

func TestBatchBudgetCountsTheRequestThatACrashLost(t *testing.T) {
	t.Parallel()
	model := modeltest.New(t, modeltest.Sequence(ends, hangs))
	e := testenv.Serve(t, testenv.Options{Env: []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + model.URL}})
	u := user{t, e.Env, "crash"}
	dir := files{
		"chain.yaml": "{name: one, tasks: [{template: {name: one, user_prompt_default: '{text}'}}]}",
		"a.txt":      "a", "b.txt": strings.Repeat("word ", 200), "c.txt": "c",
	}.write(t)
	command := []string{"chain", "run", filepath.Join(dir, "chain.yaml"), "--each", dir, "--id", u.session, "--concurrency", "1", "--budget-tokens", "100"}
	u.expect(0, append(command, "--detach")...)
	model.Await(t, 2)
	e.Kill()
	require.NoError(t, e.Restart())

	assert.Equal(t, []any{"completed", "pending", "pending"}, column(t, u.expect(1, command...).Stdout, "status"))
	assert.Len(t, model.Requests(), 2)
}
