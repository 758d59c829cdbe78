package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// column returns one key of each line of JSON, which must all have it.
func column(t *testing.T, lines, key string) (values []any) {
	t.Helper()
	for line := range strings.Lines(lines) {
		row := parse[object](t, line)
		require.Contains(t, row, key)
		values = append(values, row[key])
	}
	return values
}

func TestBatchRowFailsAloneAndIsCorrectedInPlace(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	u.answerOnce("second FIRST D", refuses)
	each := func(lines ...string) []string {
		return u.runTwo("--each", u.save("rows.jsonl", strings.Join(lines, "\n")))
	}
	a, c, d := `{"id": 70, "text": "a"}`, `{"id": "c", "text": "c"}`, `{"text": "d"}`

	first := u.expect(1, each(a, `{"text": oops}`, c, d)...)
	assert.Equal(t, []any{70.0, 2.0, "c", 4.0}, column(t, first.Stdout, "id"))
	assert.Equal(t, []any{"completed", "failed", "completed", "failed"}, column(t, first.Stdout, "status"))
	assert.Equal(t, []any{"SECOND FIRST A", nil, "SECOND FIRST C", nil}, column(t, first.Stdout, "output"))
	assert.Nil(t, column(t, first.Stdout, "error")[0])
	assert.Equal(t, object{"first": "FIRST D", "second": nil}, column(t, first.Stdout, "results")[3])
	assert.Regexp(t, `(?s)batch `+u.session+`.*row 2: .*line 2.*row 4: .*not today.*chain resume`, first.Stderr)

	b := `{"text": "b"}`
	assert.Regexp(t, `row 3 has completed, and is row 4 here.*--fresh`, u.expect(2, each(a, b, `{"text": "inserted"}`, c, d)...).Stderr)
	assert.Contains(t, u.expect(2, each(a, b, `{oops}`, d)...).Stderr, "row 3 has completed, and cannot be read here")
	assert.Regexp(t, `row 4 is missing.*--fresh`, u.expect(2, each(a, b, c)...).Stderr)
	assert.Equal(t, first.Stdout, u.expect(0, "chain", "show", u.session, "--out", "-").Stdout, "a refusal alters nothing")

	before := len(u.asked())
	corrected := u.expect(0, each(a, b, c, d, `{"text": "e"}`)...)
	assert.Equal(t, []any{"SECOND FIRST A", "SECOND FIRST B", "SECOND FIRST C", "SECOND FIRST D", "SECOND FIRST E"}, column(t, corrected.Stdout, "output"))
	assert.ElementsMatch(t, []string{"first b", "second FIRST B", "second FIRST D", "first e", "second FIRST E"}, u.asked()[before:])

	fresh := parse[struct {
		Rows     int
		Outcomes []object
	}](t, u.expect(0, append(each(b), "--fresh", "--json")...).Stdout)
	require.Equal(t, 1, fresh.Rows)
	assert.Equal(t, "SECOND FIRST B", fresh.Outcomes[0]["output"])
}

func TestBatchOutlivesItsCommandAndWritesItsFileAfterCtrlC(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	u.answerOnce("first b", hangs)
	out := filepath.Join(u.dir, "out.jsonl")
	command := u.runTwo("--each", u.save("rows.csv", "ID,text\nx,a\ny,b\nz,c\n"), "--concurrency", "1")
	written := func(key string) []any {
		data, err := os.ReadFile(out)
		require.NoError(t, err)
		return column(t, string(data), key)
	}

	killed := u.start(command...)
	killed.WaitFor(t, `"SECOND FIRST A"`) // It streams.
	u.awaitPrompt("first b")
	killed.Kill()

	joined := u.start(append(command, "--out", out)...)
	joined.WaitFor(t, "1 completed row kept")
	assert.NoFileExists(t, out)
	joined.Signal(t, syscall.SIGINT)
	assert.Equal(t, 1, joined.Wait(t).Code)
	assert.Equal(t, []any{"completed", "cancelled", "pending"}, written("status"))

	assert.Empty(t, u.expect(0, "chain", "resume", u.session, "--out", out).Stdout)
	assert.Equal(t, []any{"x", "y", "z"}, written("id"))
	assert.Equal(t, []any{"SECOND FIRST A", "SECOND FIRST B", "SECOND FIRST C"}, written("output"))
	assert.Len(t, u.asked(), 7)
	assert.Subset(t, u.showRun()["tally"], object{"rows": 3.0, "completed": 3.0})
}

func TestBatchWithoutAColumnThatItNeedsIsRefused(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	refused := u.expect(2, u.runTwo("--each", u.save("rows.csv", "id,body\n1,a\n2,b\n"))...)
	assert.Contains(t, refused.Stderr, "{text}")
	assert.Empty(t, refused.Stdout)
	assert.Contains(t, u.expect(2, "chain", "rm", u.session).Stderr, "there is no run", "its rows are not left behind")

	piped := u.pipe(`{"text": "a"}`, u.runTwo("--each", "-")...)
	assert.Equal(t, []any{"SECOND FIRST A"}, column(t, piped.Stdout, "output"), piped)
}

func TestBatchKeepsItsResultsThroughRefusalsAndFollowsAChangedChain(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	large := strings.Repeat("x", 5<<20) // More than one part of an upload.
	rows, more := u.save("rows.csv", "text\na\nb\n"), u.save("more.csv", "text\na\nb\n"+large+"\n")
	each := func(chain, rows string) []string {
		return []string{"chain", "run", u.save("other.yaml", chain), "--id", u.session, "--each", rows}
	}
	first := u.expect(0, u.runTwo("--each", rows)...).Stdout

	typo := strings.Replace(twoTasks, "{text}", "{txet}", 1)
	assert.Contains(t, u.expect(2, append(each(typo, rows), "--fresh")...).Stderr, "{txet}")
	assert.Contains(t, u.expect(2, each(typo, more)...).Stderr, "{txet}")
	assert.Equal(t, first, u.expect(0, "chain", "show", u.session, "--out", "-").Stdout)

	again := u.expect(0, each(strings.Replace(twoTasks, "name: second", "name: last", 1), rows)...)
	assert.Equal(t, object{"first": "FIRST A", "last": "SECOND FIRST A"}, column(t, again.Stdout, "results")[0])
	assert.Contains(t, again.Stderr, "2 completed rows to run again")
	assert.NotContains(t, again.Stderr, "kept from before")
	assert.Len(t, u.asked(), 6)
}
