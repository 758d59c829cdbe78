package kernel_test

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
)

func TestCellShowsItsOutputThenItsLastValue(t *testing.T) {
	t.Parallel()
	s := start(t)
	for _, tc := range []struct{ name, code, want string }{
		{"nothing", "", ""},
		{"a comment", "# hm", ""},
		{"a value", "6 * 7", "42"},
		{"a string's repr", `"é"`, "'é'"},
		{"None", "None", ""},
		{"only the last value", "1\n2", "2"},
		{"output first", "print('a')\n1", "a\n1"},
		{"the value on its own line", "print('a', end='')\n1", "a\n1"},
		{"top-level await", "import asyncio\nawait asyncio.sleep(0, 'slept')", "'slept'"},
		{"both streams in order", "import sys\nprint(1)\nprint(2, file=sys.stderr)\nprint(3)", "1\n2\n3\n"},
		{"a descriptor", "import os\nprint('a', end='')\n_ = os.write(1, b'b')\n_ = os.write(2, b'c')", "abc"},
		{"C code", "import ctypes\n_ = ctypes.CDLL(None).puts(b'from C')", "from C\n"},
		{"a child", "import os\nprint(1)\nos.system('echo 2')\nprint(3)", "1\n2\n3\n"},
		{"a line like the protocol's", `print('{"op":"done"}')`, "{\"op\":\"done\"}\n"},
		{"a child that reads", "import subprocess\nsubprocess.run(['cat']).returncode", "0"},
		{"standard input", "import sys\nsys.stdin.read()", "''"},
		{"bytes that are not UTF-8", "import os\n_ = os.write(1, b'a\\xff\\xc3b')", "a\uFFFD\uFFFDb"},
		{"a NUL", `print("a\0b")`, "a\uFFFDb\n"},
		{"a lone surrogate", `print("\ud800")`, "\\ud800\n"},
		{"a character in two writes", "import os\nos.write(1, b'\\xc3')\n_ = os.write(1, b'\\xa9')", "é"},
		{"a docstring", "def f():\n  'doc'\n  try: pass\n  finally: pass\nf.__doc__", "'doc'"},
		{"a pickled class", "import pickle\nclass P: pass\ntype(pickle.loads(pickle.dumps(P()))) is P", "True"},
		{"a fork that runs on", "import os\nif pid := os.fork(): os.waitpid(pid, 0); print('parent')", "parent\n"},
		{"a process pool", `
import multiprocessing
def square(n): return n * n
with multiprocessing.get_context("fork").Pool(2) as pool: squares = pool.map(square, [2, 3])
squares`, "[4, 9]"},
	} {
		t.Run(tc.name, func(t *testing.T) { assert.Equal(t, tc.want, s.eval(t, tc.code)) })
	}
}

func TestLongOutputKeepsItsStartAndEnd(t *testing.T) {
	t.Parallel()
	s := start(t)
	cut := func(head string, n int, tail string) string {
		return fmt.Sprintf("%s\n[truncated %d bytes]\n%s", head, n, tail)
	}
	x := func(n int) string { return strings.Repeat("x", n) }
	for _, tc := range []struct{ name, code, want string }{
		{"at the limit", "print('x' * 16384, end='')", x(16384)},
		{"a byte over", "print('x' * 16385, end='')", cut(x(8192), 1, x(8192))},
		{"a value of 3 MB", "'x' * 3_000_000", cut("'"+x(8191), 3_000_002-16384, x(8191)+"'")},
		{"output and a value", "print('x' * 50_000)\n'x' * 50_000", cut(x(8192), 100_003-16384, x(8191)+"'")},
		{"a short line and a value", "print('a')\n'x' * 50_000", cut("a\n'"+x(8189), 50_004-16384, x(8191)+"'")},
		{"100 MB", "for _ in range(100): print('x' * 1_000_000, end='')", cut(x(8192), 100_000_000-16384, x(8192))},
		{
			"two-byte characters", "print('x' + 'é' * 50_000 + 'x', end='')",
			cut("x"+strings.Repeat("é", 4095), 100_002-2*8191, strings.Repeat("é", 4095)+"x"),
		},
		{
			"emoji", "print('x' + '🐭' * 50_000 + 'x', end='')",
			cut("x"+strings.Repeat("🐭", 2047), 200_002-2*8189, strings.Repeat("🐭", 2047)+"x"),
		},
	} {
		t.Run(tc.name, func(t *testing.T) { assert.Equal(t, tc.want, s.eval(t, tc.code)) })
	}
}

func TestErrorShowsOnlyTheCellsOwnLines(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, "def earlier():\n    return 1 / 0")
	for _, tc := range []struct {
		name, code string
		want       []string
	}{
		{"a function from an earlier cell", "earlier()", []string{`"<cell 1>", line 2`, "return 1 / 0", "ZeroDivisionError"}},
		{"a library's error", "import json\njson.loads('{')", []string{"json.loads('{')", "JSONDecodeError"}},
		{"after an await", "await runtime.inspect()\nnope", []string{"line 2", "NameError"}},
		{"a cause", "import json\ntry: json.loads('')\nexcept ValueError as e: raise KeyError from e", []string{"direct cause", "KeyError"}},
		{"bad syntax", "x = (1,", []string{"x = (1,", "SyntaxError"}},
		{"a return", "if True: return 1", []string{"'return' outside function"}},
		{"a NUL in the source", "1\x00", []string{"null bytes"}},
		{"input", "input()", []string{"EOFError"}},
		{"an exit with a status", "import sys\nsys.exit(3)", []string{"SystemExit: 3"}},
		{"an exit in a task", "import asyncio, sys\nasync def f(): sys.exit(4)\nawait asyncio.gather(f())", []string{"SystemExit: 4"}},
		{"a KeyboardInterrupt", "await runtime.inspect()\nraise KeyboardInterrupt", []string{"KeyboardInterrupt"}},
		{"a cancellation", "import asyncio\nawait asyncio.sleep(0)\nraise asyncio.CancelledError", []string{"line 3", "CancelledError"}},
		{"endless recursion", "def f(): f()\nf()", []string{"RecursionError"}},
		{"a repr that raises", "class R:\n  def __repr__(self): raise OSError('no')\nR()", []string{"OSError: no"}},
		{"a str that raises", "class E(Exception):\n  def __str__(self): raise OSError\nraise E", []string{"raise E"}},
		{"a message of 3 MB", "raise ValueError('x' * 3_000_000)", []string{"ValueError: xxx", "[truncated "}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			outcome := s.run(t, tc.code)
			require.Equal(t, kernel.Raised, outcome.Status, "%+v", outcome)
			for _, want := range tc.want {
				assert.Contains(t, outcome.Error, want)
			}
			assert.NotContains(t, outcome.Error, ".py")
			assert.Less(t, len(outcome.Error), 17<<10)
		})
	}
}

func TestKernelSurvivesWhatACellDoesToIt(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, "import asyncio, io, os, signal, sys\nkept = 'kept'\nasync def main(): await local.send('hi')")
	for _, tc := range []struct{ name, code string }{
		{"asyncio.run", "asyncio.run(main())"},
		{"run_until_complete", "asyncio.get_event_loop().run_until_complete(main())"},
		{"a closed loop", "asyncio.get_event_loop().close()"},
		{"a stopped loop", "asyncio.get_running_loop().stop()\nawait asyncio.sleep(0.001)"},
		{"sys.exit", "sys.exit()"},
		{"exit, which closes stdin", "exit()"},
		{"a closed stream", "sys.stdout.close()"},
		{"a replaced stream", "sys.stdout = io.StringIO()"},
		{"a rewrapped stream", "sys.stdout = io.TextIOWrapper(sys.stdout.buffer)"},
		{"a detached stream", "sys.stdout = io.TextIOWrapper(sys.stdout.detach())"},
		{"closed descriptors", "os.close(0); os.close(1); os.close(2)"},
		{"a default socket timeout", "import socket\nsocket.setdefaulttimeout(0.001)"},
		{"files named like the standard library", `
for name in sys.stdlib_module_names: open(name + ".py", "w").write("raise SystemExit('shadowed')")
import csv`},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s.eval(t, tc.code)
			assert.Equal(t, "kept\n''", s.eval(t, "await main()\nprint(kept)\nsys.stdin.read()"))
			assert.Equal(t, []string{"hi"}, s.said)
			assert.Contains(t, s.run(t, "'é' + 1").Error, "TypeError")
		})
	}
}

func TestCellWorksInItsWorkspace(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "secret")
	s := start(t)
	workspace, err := filepath.EvalSymlinks(filepath.Join(s.dir, "workspaces", "alice"))
	require.NoError(t, err)

	assert.Equal(t, workspace+"\n", s.eval(t, "import os\nprint(os.getcwd())"))
	assert.NotContains(t, s.eval(t, "dict(os.environ)"), "secret")
	assert.Equal(t, "[]", s.eval(t, `
import pathlib, tempfile
(pathlib.Path.home() / "cache").touch()
tempfile.mkstemp()
os.listdir()`))

	s.eval(t, "pathlib.Path('mine.py').write_text('answer = 42')")
	assert.Equal(t, "42", s.eval(t, "import mine\nmine.answer"))
}

func TestCellCallsItsWorker(t *testing.T) {
	t.Parallel()
	s := start(t)
	for _, tc := range []struct {
		name, code, want string
		said             []string
	}{
		{"a receipt", "r = await local.send('é🐭')\nr.status, r['id'], isinstance(r, dict)", "('confirmed', 's1', True)", []string{"é🐭"}},
		{"inspect", "await runtime.inspect()", "{'step': 7}", nil},
		{"gather", "import asyncio\n[r.id for r in await asyncio.gather(*map(local.send, 'ab'))]", "['s1', 's2']", []string{"a", "b"}},
		{"a thread", "(await asyncio.to_thread(asyncio.run, local.send('t'))).id", "'s1'", []string{"t"}},
		{
			"the most text, at its longest on the wire", fmt.Sprintf("_ = await local.send('\\1' * %d)", kernel.MaxSpeech),
			"", []string{strings.Repeat("\x01", kernel.MaxSpeech)},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			assert.Equal(t, tc.want, s.eval(t, tc.code))
			assert.Equal(t, tc.said, s.said)
		})
	}
}

func TestBadArgumentRaisesAndIsNamed(t *testing.T) {
	t.Parallel()
	s := start(t)
	for call, want := range map[string]string{
		`runtime.wait(-1)`:            "ValueError: runtime.wait: seconds",
		`runtime.wait("5")`:           "TypeError: runtime.wait: seconds",
		`runtime.wait(True)`:          "TypeError: runtime.wait: seconds",
		`runtime.wait(float("nan"))`:  "ValueError: runtime.wait: seconds",
		`runtime.wait(float("inf"))`:  "ValueError: runtime.wait: seconds",
		`runtime.wait(1e18)`:          "ValueError: runtime.wait: seconds",
		`runtime.wait(10 ** 5000)`:    "ValueError: runtime.wait: seconds",
		`runtime.wait(1, 2)`:          "TypeError: runtime.wait: reason",
		`runtime.wait(1, "x" * 1001)`: "ValueError: runtime.wait: reason",
		`runtime.wait(minutes=1)`:     "unexpected keyword argument 'minutes'",
		`local.send(42)`:              "TypeError: local.send: text",
		`local.send("\ud800")`:        "ValueError: local.send: text",
		fmt.Sprintf(`local.send("é" * %d + "x")`, kernel.MaxSpeech/2): "ValueError: local.send: text",
	} {
		t.Run(call, func(t *testing.T) {
			outcome := s.run(t, "await "+call)
			assert.Equal(t, kernel.Raised, outcome.Status)
			assert.Contains(t, outcome.Error, want)
			assert.Empty(t, s.said)
		})
	}
}

func TestCellMaySpeakOnlySoOften(t *testing.T) {
	t.Parallel()
	s := start(t)
	outcome := s.run(t, "while True: await local.send('again')")
	assert.Contains(t, outcome.Error, "may call local.send 1000 times")
	assert.Len(t, s.said, 1000)

	s.eval(t, "await local.send('the next cell may')")
	assert.Len(t, s.said, 1)
}

func TestHandlersRefusalIsRaisedInTheCell(t *testing.T) {
	t.Parallel()
	outcome, err := start(t).Run(t.Context(), cell("try: await local.send('x')\nexcept RuntimeError as e: print(e)"),
		func(context.Context, kernel.Call) (json.RawMessage, error) {
			return nil, &kernel.CallError{Message: "not today"}
		})
	require.NoError(t, err)
	assert.Equal(t, "not today\n", outcome.Output)
}

func TestModelIsToldOfWhatDidNothing(t *testing.T) {
	t.Parallel()
	s := start(t)
	for _, tc := range []struct{ name, code, want string }{
		{"a bare send", "local.send('x')\npass", "local.send(...) was never awaited"},
		{"a send as the last value", "local.send('x')", "local.send(...) was never awaited"},
		{"a send in a variable", "r = local.send('x')", "local.send(...) was never awaited"},
		{"a wait in a function", "def f(): runtime.wait(1)\nf()", "runtime.wait(...) was never awaited"},
		{"its own coroutine", "async def main(): await local.send('x')\nmain()", "main(...) was never awaited"},
		{"a task", "import asyncio\ntask = asyncio.create_task(asyncio.sleep(999))\nawait asyncio.sleep(0)", "1 asyncio task(s) unfinished"},
		{"an exit", "exit()\nawait local.send('x')", "exit() ended the cell"},
		{"a hidden builtin", "runtime = 3.5", "`del runtime`"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			outcome := s.run(t, tc.code)
			assert.Equal(t, kernel.Completed, outcome.Status)
			require.Len(t, outcome.Notes, 1)
			assert.Contains(t, outcome.Notes[0], tc.want)
			assert.Empty(t, s.said)
		})
	}
}

func TestHugeCodeIsNotStarted(t *testing.T) {
	t.Parallel()
	s := start(t)
	assert.Equal(t, "1", s.eval(t, "1 #"+strings.Repeat("x", 8<<20-3)))

	outcome := s.run(t, strings.Repeat("#", 8<<20+1))
	assert.Equal(t, kernel.NotStarted, outcome.Status)
	assert.Contains(t, outcome.Why, "split it")
}

func TestWaitCarriesItsArguments(t *testing.T) {
	t.Parallel()
	s := start(t)
	for args, want := range map[string]kernel.Wait{
		``:                   {Reason: "wait"},
		`0`:                  {For: new(time.Duration(0)), Reason: "wait"},
		`0.1, "a build"`:     {For: new(100 * time.Millisecond), Reason: "a build"},
		`seconds=30 * 86400`: {For: new(30 * 24 * time.Hour), Reason: "wait"},
		`reason="a\0b"`:      {Reason: "a\uFFFDb"},
	} {
		t.Run(args, func(t *testing.T) {
			outcome := s.run(t, "await runtime.wait("+args+")")
			assert.Equal(t, kernel.Yielded, outcome.Status)
			assert.Equal(t, &want, outcome.Wait)
		})
	}
}

func BenchmarkEmptyCell(b *testing.B) {
	s := start(b)
	for b.Loop() {
		_, err := s.bench.Attach(b.Context(), s.ID())
		require.NoError(b, err)
		s.run(b, "")
	}
}
