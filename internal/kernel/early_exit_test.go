package kernel_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
)

// Code that must not run prints "WENT ON". Clean-up that must run prints "clean".
func TestNothingKeepsACellGoingAfterWait(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, `
import asyncio, contextlib, sys, warnings
warnings.simplefilter("ignore", SyntaxWarning)  # Python 3.14 warns of a return in finally.
async def earlier():
    try: await runtime.wait(1)
    except BaseException: print("WENT ON")
def tidy():
    try: 1 / 0
    except ZeroDivisionError: print("clean")
@contextlib.contextmanager
def resource():
    try: yield
    finally: tidy()
async def sibling():
    try: await asyncio.sleep(999)
    except BaseException: print("WENT ON")
    finally: print("clean")
open("library.py", "w").write("""
async def swallow(call):
    try: await call
    except BaseException: pass
""")
import library`)

	for _, tc := range []struct{ name, code, want string }{
		{"a plain wait", "await runtime.wait(1)", ""},
		{"except BaseException", "try: await runtime.wait(1)\nexcept BaseException: print('WENT ON')", ""},
		{"a bare except in a loop", "while True:\n  try: await runtime.wait(1)\n  except: continue", ""},
		{"except CancelledError", "try: await runtime.wait(1)\nexcept asyncio.CancelledError: print('WENT ON')", ""},
		{"suppress", "with contextlib.suppress(BaseException): await runtime.wait(1)", ""},
		{"an earlier cell's function", "await earlier()", ""},
		{"a library's except", "print(await library.swallow(runtime.wait(1)))", ""},
		{"return in finally", "async def f():\n  try: await runtime.wait(1)\n  finally: return print('WENT ON')\nawait f()", ""},
		{"break in finally", "for _ in 'a':\n  try: await runtime.wait(1)\n  finally: break", ""},
		{"a wait in finally", "try: pass\nfinally:\n  try: await runtime.wait(1)\n  except: print('WENT ON')", ""},
		{"a second wait in finally", "try: await runtime.wait(1)\nfinally: await runtime.wait(2)", ""},
		{"asyncio.run", "try: asyncio.run(earlier())\nexcept: print('WENT ON')", ""},
		{"wait_for", "await asyncio.wait_for(runtime.wait(1), 999)", ""},
		{"a task", "asyncio.create_task(earlier())\nawait asyncio.sleep(999)", ""},
		{"an async generator", "async def g():\n  await library.swallow(runtime.wait(1))\n  yield\nasync for _ in g(): print('WENT ON')", ""},
		{"gather", "await asyncio.gather(sibling(), earlier(), return_exceptions=True)", "clean\n"},
		{"finally", "try: await runtime.wait(1)\nfinally: print('clean')", "clean\n"},
		{"with", "with resource(): await runtime.wait(1)", "clean\n"},
		{"try in finally", "try: await runtime.wait(1)\nfinally:\n  try: 1 / 0\n  except Exception: print('clean')", "clean\n"},
		{"a loop in finally", "try: await runtime.wait(1)\nfinally:\n  while True: break\n  print('clean')", "clean\n"},
		{"await in finally", "try: await runtime.wait(1)\nfinally:\n  await asyncio.sleep(0.001)\n  print('clean')", "clean\n"},
		{"await in a task's finally", `
async def f():
    try: await runtime.wait(1)
    finally:
        await asyncio.sleep(0.001)
        print("clean")
await asyncio.gather(f())`, "clean\n"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			outcome := s.run(t, tc.code+"\nprint('WENT ON')")
			require.Equal(t, kernel.Yielded, outcome.Status, "%+v", outcome)
			assert.Equal(t, time.Second, *outcome.Wait.For)
			assert.Equal(t, tc.want, outcome.Output)
			assert.Empty(t, outcome.Notes)
			assert.Equal(t, "clean\n", s.eval(t, "try: 1 / 0\nexcept Exception: tidy()"), "the next cell runs to its end")
		})
	}

	t.Run("a task group and except star", func(t *testing.T) {
		if s.eval(t, "sys.version_info >= (3, 11)") != "True" {
			t.Skip("needs Python 3.11")
		}
		outcome := s.run(t, `
try:
    async with asyncio.TaskGroup() as group:
        group.create_task(sibling())
        group.create_task(earlier())
except* BaseException: print("WENT ON")
print("WENT ON")`)
		assert.Equal(t, kernel.Yielded, outcome.Status)
		assert.Equal(t, "clean\n", outcome.Output)
	})
}

func TestWaitStandsWhateverItsCleanUpDoes(t *testing.T) {
	t.Parallel()
	s := start(t)
	const wait = "try: await runtime.wait(1)\nfinally: "

	outcome := s.run(t, wait+"await local.send('good night')")
	assert.Equal(t, kernel.Yielded, outcome.Status)
	assert.Equal(t, []string{"good night"}, s.said)

	outcome = s.run(t, wait+"1 / 0")
	assert.Equal(t, kernel.Yielded, outcome.Status)
	require.Len(t, outcome.Notes, 1)
	assert.Contains(t, outcome.Notes[0], "ZeroDivisionError")

	outcome = s.interruptHere(t, wait+"time.sleep(999)  # here")
	assert.Equal(t, kernel.Yielded, outcome.Status)
	require.Len(t, outcome.Notes, 1)
	assert.Contains(t, outcome.Notes[0], "stopped before it finished")
}

func TestCellIsStoppedAtItsBudgetAndVariablesSurvive(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, "import asyncio, contextlib, os, re, subprocess, threading, time\nkept = 42")
	for _, tc := range []struct{ name, code string }{
		{"a busy loop", "while True: pass"},
		{"a loop around a bare except", "while True:\n  try:\n    while True: pass\n  except: pass"},
		{"a loop around suppress", "while True:\n  with contextlib.suppress(BaseException): time.sleep(999)"},
		{"a loop in finally", "try: time.sleep(999)\nfinally:\n  while True:\n    try: time.sleep(999)\n    except: pass"},
		{"time.sleep", "time.sleep(999)"},
		{"asyncio.sleep", "while True:\n  try: await asyncio.sleep(999)\n  except BaseException: pass"},
		{"a busy task", "async def f():\n  while True: pass\nawait asyncio.gather(f(), asyncio.sleep(999))"},
		{"asyncio.run", "asyncio.run(asyncio.sleep(999))"},
		{"a runaway regex", "re.match('(a+)+$', 'a' * 99 + 'b')"},
		{"a lock", "threading.Event().wait()"},
		{"endless output", "while True: print('x' * 1000)"},
		{"endless calls", "while True: await runtime.inspect()"},
		{"an endless repr", "class R:\n  def __repr__(self):\n    while True: pass\nR()"},
		{"subprocess.run", "subprocess.run(['sleep', '999'])"},
		{"os.system", "os.system('sleep 999')"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := cell(tc.code)
			c.Budget = 50 * time.Millisecond
			outcome := s.runCell(t, c)
			require.Equal(t, kernel.OverBudget, outcome.Status, "%s %s", outcome.Why, outcome.Error)
			assert.Equal(t, "42", s.eval(t, "kept"))
		})
	}
}

// interruptHere interrupts a cell once it has reached its line that says "# here".
func (s *session) interruptHere(t *testing.T, code string) kernel.Outcome {
	t.Helper()
	s.eval(t, `
import linecache, os, subprocess, sys, threading, time
def watch(main=threading.get_ident()):
    while True:
        frame = sys._current_frames()[main]
        if "# here" in linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0):
            return open("here", "w").close()
        time.sleep(0.001)
threading.Thread(target=watch).start()`)

	c := cell(code)
	s.detachAtCall(t, kernel.Cell{ID: c.ID, Code: "await runtime.inspect()\n" + code, Budget: waitLimit})
	ran := make(chan kernel.Outcome, 1)
	go func() {
		outcome, err := s.Run(t.Context(), c, s.handle)
		assert.NoError(t, err)
		ran <- outcome
	}()
	eventually(t, "the cell gets there", func() bool {
		return os.Remove(filepath.Join(s.dir, "workspaces", "alice", "here")) == nil
	})

	outcome, err := s.Interrupt(t.Context(), c.ID, s.handle)
	require.NoError(t, err)
	assert.Equal(t, outcome, <-ran, "Run sees what Interrupt does")
	return outcome
}

func TestStoppedCellCleansUp(t *testing.T) {
	t.Parallel()
	s := start(t)
	for _, tc := range []struct{ name, code string }{
		{"a loop that stands first in a try", "try:\n  while True: pass  # here\nfinally: print('clean')"},
		{"with", "class C:\n  def __enter__(self): pass\n  def __exit__(self, *_): print('clean')\nwith C():\n  while True: pass  # here"},
		{"a call in finally", "try: time.sleep(999)  # here\nfinally:\n  await runtime.inspect()\n  print('clean')"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			outcome := s.interruptHere(t, tc.code+"\nprint('WENT ON')")
			assert.Equal(t, kernel.Interrupted, outcome.Status)
			assert.Equal(t, "clean\n", outcome.Output)
		})
	}
}

func TestStopKillsOnlyThatCellsChildrenAndTellsOfItsThreads(t *testing.T) {
	t.Parallel()
	s := start(t)
	server := s.pid(t, "subprocess.Popen(['sleep', '999']).pid")

	outcome := s.interruptHere(t, `
child = subprocess.Popen(["sleep", "999"], start_new_session=True)
threading.Thread(target=threading.Event().wait).start()
time.sleep(999)  # here`)

	requireEnds(t, s.pid(t, "child.pid"))
	assert.True(t, running(server))
	require.Len(t, outcome.Notes, 2)
	assert.Contains(t, outcome.Notes[0], "runtime.wait")
	assert.Contains(t, outcome.Notes[1], "does not end threads: 1")
}

func TestCellThatWillNotStopCostsTheKernel(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, "import signal, time\n_ = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())")

	outcome := s.runCell(t, kernel.Cell{ID: "deaf", Code: "print('so far')\ntime.sleep(999)", Budget: time.Millisecond})

	assert.Equal(t, kernel.Unknown, outcome.Status)
	assert.Contains(t, outcome.Why, "outran its budget and would not stop")
	assert.Equal(t, "so far\n", outcome.Output)
	_, err := s.bench.Attach(t.Context(), s.ID())
	assert.ErrorIs(t, err, kernel.ErrGone)
}
