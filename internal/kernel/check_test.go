package kernel_test

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
)

// until runs a cell that must end in a wait, and returns its ID.
func (s *session) until(t testing.TB, code string) string {
	t.Helper()
	c := cell(code)
	outcome := s.runCell(t, c)
	require.Equal(t, kernel.Yielded, outcome.Status, "%+v", outcome)
	return c.ID
}

func (s *session) check(t testing.TB, r *recorder) kernel.Outcome {
	t.Helper()
	id := rand.Text()
	outcome, err := s.Check(t.Context(), id, s.latest, waitLimit, r.handle)
	require.NoError(t, err)
	require.NoError(t, s.Ack(t.Context(), id))
	return outcome
}

func TestWaitTakesACondition(t *testing.T) {
	t.Parallel()
	s := start(t)
	for arguments, want := range map[string]kernel.Wait{
		"":                          {Reason: "wait"},
		"until=list":                {Reason: "wait", Every: time.Minute},
		"1, until=list, every=0.01": {Reason: "wait", For: new(time.Second), Every: 10 * time.Millisecond},
	} {
		assert.Equal(t, &want, s.run(t, "await runtime.wait("+arguments+")").Wait, arguments)
	}
	s.eval(t, "async def f(): pass")
	requireRefused(t, s, map[string]string{
		"runtime.wait(until=False)":           "TypeError: runtime.wait: until must be a function, not False",
		"runtime.wait(until=f())":             "not a call of f: write until=f",
		"runtime.wait(until=lambda x: x)":     "until is called with no arguments",
		"runtime.wait(until=f, every=0.001)":  "every must be from 0.01 to",
		"runtime.wait(until=f, every=4e7)":    "every must be from 0.01 to",
		"runtime.wait(until=f, every='1min')": "every must be a number",
	})
}

func TestCheckTellsWhetherTheConditionIsMet(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, `
import asyncio
async def green():
    await asyncio.sleep(0)
    return await tools.ci.state()`)
	r := &recorder{reply: `{"value": "green", "pending": "asleep"}`}
	for until, value := range map[string]string{
		"lambda: []": "", "lambda: runtime.result('h1')": "", "lambda: [0]": "[0]", "green": "'green'",
		"tools.ci.state": "'green'", "lambda: green()": "'green'", "lambda: asyncio.run(green())": "'green'",
	} {
		s.until(t, "await runtime.wait(until="+until+")")
		outcome := s.check(t, r)
		assert.Equal(t, kernel.Completed, outcome.Status, "%s: %s", until, outcome.Error)
		assert.Equal(t, value != "", outcome.Met, until)
		assert.Equal(t, value, outcome.Output, until)
	}

	r = &recorder{}
	for body, want := range map[string]string{
		"exit()":                      "SystemExit",
		"tools.ci.state() == 'green'": "never awaited tools.ci.state(...)",
		"local.send('hi')":            "local.send does not work in the `until`",
		"runtime.wait()":              "runtime.wait does not work in the `until`",
		"runtime.finish(1)":           "runtime.finish does not work in the `until`",
		"runtime.spawn('p')":          "runtime.spawn does not work in the `until`",
		"runtime.chain('c')":          "runtime.chain does not work in the `until`",
	} {
		s.until(t, "await runtime.wait(until=lambda: "+body+")")
		outcome := s.check(t, r)
		assert.Equal(t, kernel.Raised, outcome.Status, body)
		assert.Contains(t, lastLine(outcome.Error), want, body)
		assert.False(t, outcome.Met, body)
	}
	assert.Empty(t, r.calls)

	s.eval(t, "")
	assert.Contains(t, s.check(t, r).Error, "the condition of runtime.wait is gone")
}

func TestCheckIsStoppedAtItsBudget(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, "import asyncio, time\nclass Slow:\n    def __bool__(self): time.sleep(600)")
	for _, until := range []string{"lambda: time.sleep(600)", "lambda: asyncio.sleep(600)", "Slow"} {
		s.until(t, "await runtime.wait(until="+until+")")
		outcome, err := s.Check(t.Context(), until, s.latest, 50*time.Millisecond, s.handle)
		require.NoError(t, err)
		assert.Equal(t, kernel.OverBudget, outcome.Status, until)
	}
	assert.Equal(t, "1", s.eval(t, "await asyncio.sleep(0, 1)"))
}

func TestLateCheckIsRefusedOnceAnotherCellHasRun(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	earlier := s.until(t, "await runtime.wait(until=list)")
	later := s.until(t, "seen = []\nawait runtime.wait(until=lambda: seen.append(1))")

	_, err := s.Check(t.Context(), "late", earlier, waitLimit, s.handle)
	require.ErrorIs(t, err, kernel.ErrMovedOn)

	_, err = s.Snapshot(t.Context(), later, newBlobs())
	require.NoError(t, err)
	assert.Equal(t, "[]", s.eval(t, "seen"))
}

func TestCheckThatItsWorkerLeftHoldsUpNoCell(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.until(t, "await runtime.wait(until=tools.ci.state)")
	dieAtCall(t, func(ctx context.Context, handler kernel.CallHandler) (kernel.Outcome, error) {
		return s.Check(ctx, "left", s.latest, time.Hour, handler)
	})

	assert.Equal(t, "1", s.eval(t, "1"))
}

func TestOutcomeOfACheckKeepsNoKernel(t *testing.T) {
	t.Parallel()
	s := startWith(t, kernel.Config{Dir: t.TempDir(), IdleTimeout: 10 * time.Second})
	s.until(t, "await runtime.wait(until=list)")
	outcome, err := s.Check(t.Context(), "unacknowledged", s.latest, waitLimit, s.handle)
	require.NoError(t, err)
	require.Equal(t, kernel.Completed, outcome.Status)

	eventually(t, "the kernel ends", func() bool { return !s.bench.Lives(s.ID()) })
}

func TestChecksLeaveNoTrace(t *testing.T) {
	t.Parallel()
	s := start(t)
	pid := s.pid(t, "os.mkfifo('go')\nsubprocess.Popen('read < go; echo meanwhile', shell=True, executable='bash').pid")
	s.until(t, `
import gc, itertools
checks = itertools.count()
def objects():
    if next(checks) % 1000 == 0:
        gc.collect()
        return len(gc.get_objects())
await runtime.wait(until=objects)`)
	require.NoError(t, os.WriteFile(filepath.Join(s.workspace(), "go"), []byte("\n"), 0o600))
	requireEnds(t, pid)

	var objects []int
	for i := range 1001 {
		outcome, err := s.Check(t.Context(), strconv.Itoa(i), s.latest, waitLimit, s.handle)
		require.NoError(t, err)
		if outcome.Met {
			n, err := strconv.Atoi(outcome.Output)
			require.NoError(t, err)
			objects = append(objects, n)
		}
	}
	require.Len(t, objects, 2)
	assert.Less(t, objects[1], objects[0]+100)

	require.NoError(t, s.Ack(t.Context(), "1"))
	_, err := s.Check(t.Context(), "1", s.latest, waitLimit, s.handle)
	require.ErrorIs(t, err, kernel.ErrSpent)
	forgotten, err := s.Check(t.Context(), "0", s.latest, waitLimit, s.handle)
	require.NoError(t, err)
	assert.False(t, forgotten.Met, "it ran again")

	outcome := s.run(t, "1 / 0")
	assert.Contains(t, outcome.Error, `"<cell 3>"`)
	assert.Equal(t, "meanwhile\n", outcome.Output)
}

func TestConditionTravelsInTheSnapshot(t *testing.T) {
	t.Parallel()
	s, blobs := startSaving(t), newBlobs()
	hibernate := func(after string) {
		snapshot, err := s.Snapshot(t.Context(), after, blobs)
		require.NoError(t, err)
		assert.Equal(t, []string{"seen", "make"}, snapshot.Names())
		require.NoError(t, s.Kill(t.Context()))
		s.Kernel, err = s.bench.Start(t.Context(), "alice")
		require.NoError(t, err)
		notes, err := s.Restore(t.Context(), snapshot, blobs)
		require.NoError(t, err)
		assert.Empty(t, notes)
	}

	hibernate(s.until(t, `
seen = []
def make(n):
    async def second():
        nonlocal n
        seen.append(n := n + 1)
        return n == 2 and seen or 1 / (3 - n) < 0
    return second
await runtime.wait(until=make(0))`))
	outcome, err := s.Check(t.Context(), "first", s.latest, waitLimit, s.handle)
	require.NoError(t, err)
	assert.Equal(t, kernel.Completed, outcome.Status)
	assert.False(t, outcome.Met)
	hibernate("first")
	assert.Equal(t, "[1, 2]", s.check(t, &recorder{}).Output)
	assert.Regexp(t, `^Traceback.*\n  File "<cell 1>", line 7, in second\n    return n == 2`, s.check(t, &recorder{}).Error)
	assert.Equal(t, "[1, 2, 3]", s.eval(t, "seen"))

	hibernate(s.until(t, "await runtime.wait(until=open('log', 'w+').read)"))
	outcome = s.check(t, &recorder{})
	assert.Equal(t, kernel.Raised, outcome.Status)
	assert.Contains(t, outcome.Error, "did not survive the snapshot (it is or holds an open file)")
}
