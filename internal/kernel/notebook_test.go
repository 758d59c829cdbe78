package kernel_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

// fenced lets a Go string hold a Markdown fence.
func fenced(code string) string { return strings.ReplaceAll(code, "§", "```") }

func TestNotebookIdiomsWork(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, "import asyncio, os, sys\nasync def main(): return 42")
	for _, tc := range []struct{ name, code, want string }{
		{"asyncio.run", "asyncio.run(main())", "42"},
		{"asyncio.run beside an await", "x = asyncio.run(main(), debug=False)\nawait main() + x", "84"},
		{"asyncio.run under a main guard", "await main()\nif __name__ == '__main__':\n  print(asyncio.run(main()))", "42\n"},
		{"asyncio.run in a thread", "await asyncio.to_thread(lambda: asyncio.run(main()))", "42"},
		{"run_until_complete", "asyncio.get_event_loop().run_until_complete(main())", "42"},
		{"run_until_complete beside an await", "await main()\nasyncio.get_event_loop().run_until_complete(main())", "42"},
		{"a main guard", "if __name__ == '__main__': print('main')", "main\n"},
		{"a final return", "x = 2\nreturn x + 1", "3"},
		{"a bare final return", "print(1)\nreturn", "1\n"},
		{"a semicolon", "'é'; 'é' ; # hush", ""},
		{"a semicolon elsewhere", "1; ';' # ;", "';'"},
		{"display", "display('a', 1)", "'a'\n1\n"},
		{"import local", "import local, runtime\n(await local.send('x')).status", "'confirmed'"},
		{"from runtime import", "from runtime import inspect as look\nawait look()", "{'step': 7}"},
		{"a pickle of those", "import pickle\npickle.loads(pickle.dumps([local, look])) == [local, look]", "True"},

		{"a command", "!echo a\nprint('b')\n!echo \"it's (\"", "a\nb\nit's (\n"},
		{"an indented command", "for i in range(2):\n    !echo {i + 1} $i", "1 0\n2 1\n"},
		{"a command in a function", "def f(word):\n  !echo {word}\nf('hi')", "hi\n"},
		{"a command's lines", "x = !printf 'a\\nb\\n'\nx", "['a', 'b']"},
		{"the shell's own braces", "!V=1; echo ${V} $V '$os' | awk '{print}'", "1 1 $os\n"},
		{"a continued command", "!echo a \\\n b\n1", "a b\n1"},
		{"a failed command", "!exit 3\n1", "[exit status 3]\n1"},
		{"operators beside a command", "!true\n(7\n%int(4)\n!= 3)", "False"},
		{"an alias", "%mkdir 'a b'\n%%bash\nls", "a b\n"},
		{"%matplotlib", "%matplotlib inline\n%load_ext autoreload\n'matplotlib' in sys.modules", "False"},
		{"%%bash", "\n%%bash\nfor w in a b; do\n  echo \"$w's\"\ndone", "a's\nb's\n"},
		{"%%writefile", "%%writefile a.md\n§python\n!ls\n§", "Wrote a.md\n"},
		{"%%writefile -a", "%%writefile -a a.md\nmore\n", "Appended to a.md\n"},
		{"what those wrote", "%cat a.md", "§python\n!ls\n§\nmore\n"},

		{"a fence", "§\n1\n§", "1"},
		{"a tagged fence", "§Python\n1\n§\n", "1"},
		{"an unclosed fence", "§py\n1", "1"},
		{"an unopened fence", "1\n§", "1"},
		{"inline backticks", "`1 + 1`", "2"},
		{"a fence around a command", "§python\n!echo a\n§", "a\n"},
		{"a fence around a fence in a string", "§python\nprint('''\n§\n''')\n§", "\n§\n\n"},
		{"an indented fence", "  §python\n  x = 1\n  x\n  §", "1"},
		{"an indented cell", "\n    if True:\n# note\n        x = '''\n    a\nb'''\n    x", `'\n    a\nb'`},
		{"Windows line ends", "§python\r\n!echo a\r\n§\r\n", "a\n"},
		{"prompts", ">>> def f():\n...     return 1\n...\n>>> f()", "1"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			outcome := s.run(t, fenced(tc.code))
			require.Equal(t, kernel.Completed, outcome.Status, "%+v", outcome)
			assert.Equal(t, fenced(tc.want), outcome.Output)
			assert.Empty(t, outcome.Notes)
		})
	}
}

func TestMagicsReportTimesAndFolders(t *testing.T) {
	t.Parallel()
	s := start(t)
	const timed = `CPU time: \S+ \S+, wall time: \S+ \S+\n`
	for _, tc := range []struct{ code, want string }{
		{"%time 6 * 7 # why", timed + "42"},
		{"x = %time await runtime.inspect()\nx['step']", timed + "7"},
		{"%time y = 3\ny", timed + "3"},
		{"%time for i in range(3): y += i\ny", timed + "6"},
		{"%%time\nprint('a')\n!echo b\ny", "a\nb\n" + timed + "6"},
		{"%timeit -n 2 -r1 y + 1", `\S+ \S+ per loop \(best of 1 runs, 2 loops each\)\n`},
		{"%%timeit -n1 z = 1\nfor _ in 'ab':\n  y + z", `\S+ \S+ per loop \(best of 3 runs, 1 loops each\)\n`},
		{"!mkdir 'a b'\n%cd 'a b'\n%pwd", `/.*/alice/a b\n'/.*/alice/a b'`},
		{"%cd", `/.*/alice\n`},
	} {
		t.Run(tc.code, func(t *testing.T) { assert.Regexp(t, "^"+tc.want+"$", s.eval(t, tc.code)) })
	}
}

func TestModelIsToldWhenItsTextWasNotTakenAsItIs(t *testing.T) {
	t.Parallel()
	s := start(t)
	for _, tc := range []struct{ name, code, want, note string }{
		{"prose", "Here's how (I think:\n§python\n1\n§\nThat's all.", "1", "Only the fenced Python"},
		{"several blocks", "§python\nx = 1\n§\n§bash\nexit 1\n§\n§\n2\n§\n§python\nx\n§", "1", "Only the fenced Python"},
		{"a transcript", ">>> 1 + 1\n2\n>>> 3\n3", "3", "Only the lines after >>>"},
		{"escaped line breaks", `if True:\n\tprint("a\nb")\n1`, "a\nb\n1", "real line breaks"},
		{"a cell escaped whole", `print(\"a\\nb\")\n1`, "a\nb\n1", "real line breaks"},
		{"an escaped fence", `§python\n1\n§`, "1", "real line breaks"},
		{"an escaped comment", `# add\nprint(1)`, "", "one comment"},
		{"quit", "print(1)\nquit()\nprint(2)", "1\n", "exit() ended the cell"},
		{"a call left in a variable", "async def f(): pass\nr = f()", "", "r = await r"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			outcome := s.run(t, fenced(tc.code))
			require.Equal(t, kernel.Completed, outcome.Status, "%+v", outcome)
			assert.Equal(t, tc.want, outcome.Output)
			require.Len(t, outcome.Notes, 1)
			assert.Contains(t, outcome.Notes[0], tc.note)
		})
	}
}

func TestUnwrappedCellKeepsItsLineNumbers(t *testing.T) {
	t.Parallel()
	s := start(t)
	for _, tc := range []struct{ name, code, line, want string }{
		{"commands", "!true \\\n x\n%time 1\n1 / 0", "line 4", "    1 / 0\n"},
		{"%%time", "%%time\n1 / 0", "line 2", "    1 / 0\n"},
		{"%time", "\n%time 1 / 0", "line 2", "    %time 1 / 0\n"},
		{"%%bash", "%%bash\nexit 3", "line 1", "exit status 3"},
		{"a fence", "Try:\n§python\n1 / 0\n§", "line 3", "    1 / 0\n"},
		{"prompts", ">>> 1\n1\n>>> 1 / 0", "line 3", "    1 / 0\n"},
		{"bad syntax in a fence", "§python\n!echo ran\nx = = 1\n§", "line 3", "x = = 1"},
		{"bad syntax around a fence in a string", "x = '''\n§python\nprint('ran')\n§\n'''\nx = = 1", "line 6", "x = = 1"},
		{"an unknown magic", "print('ran')\n%who", "line 2", "there is no %who here. Write Python, or use !command"},
		{"an unknown cell magic", "%%sql\nselect 1", "line 1", "there is no %%sql here"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			outcome := s.run(t, fenced(tc.code))
			require.Equal(t, kernel.Raised, outcome.Status, "%+v", outcome)
			assert.Contains(t, outcome.Error, tc.line)
			assert.Contains(t, outcome.Error, tc.want)
			assert.NotContains(t, outcome.Error, "During handling")
			assert.NotContains(t, outcome.Output, "ran")
		})
	}
}

func TestErrorComesWithAHint(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, `
import asyncio, errno, getpass, json, socket, sys
async def main(): return {}
def refuse(*args): raise OSError(*args)
sys.modules.update(dict.fromkeys(["sklearn", "cv2", "PIL", "yaml", "IPython"]))`)
	for _, tc := range []struct{ name, code, want string }{
		{"input", "input('Name? ')", "local.send(question)"},
		{"getpass", "getpass.getpass()", "runtime.wait()"},
		{"an early return", "if True: return", "exit()"},
		{"an attribute of a call", "local.send('x').status", "without await"},
		{"an item of a call", "main()['a']", "without await"},
		{"a call as JSON", "json.dumps(main())", "without await"},
		{"a needless await", "await len('a')", "remove the `await`"},
		{"await in a plain function", "def f(): await main()", "`async def`"},
		{"a loop in a loop", "def f(): asyncio.run(main())\nawait main()\nf()", "in place of asyncio.run"},
		{"a task with no loop", "asyncio.create_task(main())", "top-level `await`"},
		{"a package", "import no_such_package.part", `runtime.install("no_such_package")`},
		{"sklearn", "import sklearn", `install("scikit-learn")`},
		{"cv2", "import cv2", `install("opencv-python-headless")`},
		{"PIL", "from PIL import Image", `install("pillow")`},
		{"yaml", "import yaml", `install("PyYAML")`},
		{"IPython", "import IPython", "display() needs no import"},
		{"a refused path", "refuse(errno.EACCES, 'no', '/outside')", "--allow-read or --allow-write"},
		{"a refused socket", "def connect(sock): raise OSError(errno.EPERM, str(sock))\nconnect(1)", "--network"},
		{"a wrapped failure to resolve", "try: raise socket.gaierror(socket.EAI_AGAIN, 'no')\nexcept OSError: raise KeyError", "--network"},

		{"no hint for another errno", "refuse(errno.ENOENT, 'no', '/outside')", ""},
		{"no hint for the workspace's own file", "refuse(errno.EACCES, 'no', 'mine')", ""},
		{"no hint for a cell's own PermissionError", "raise PermissionError('no')", ""},
		{"no hint for another end of file", "import pickle\npickle.loads(b'')", ""},
		{"no hint for a part of a package", "import json.nope", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			outcome := s.run(t, tc.code)
			require.Equal(t, kernel.Raised, outcome.Status, "%+v", outcome)
			if tc.want == "" {
				assert.Empty(t, outcome.Notes)
				return
			}
			require.NotEmpty(t, outcome.Notes, outcome.Error)
			assert.Contains(t, outcome.Notes[0], tc.want)
		})
	}
}

func TestSandboxRefusalNamesTheFlagThatAllowsIt(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has the sandbox")
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, listener.Close()) })
	outside := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(outside, nil, 0o600))

	s := start(t)
	port := listener.Addr().(*net.TCPAddr).Port
	for code, want := range map[string]string{
		fmt.Sprintf("open(%q)", outside):                                                             "--allow-read",
		fmt.Sprintf("open(%q, 'w')", outside):                                                        "--allow-write",
		fmt.Sprintf("import socket\ns = socket.socket()\ns.connect(('127.0.0.1', %d))", port):        "--network",
		fmt.Sprintf("import urllib.request as r\nr.urlopen('http://127.0.0.1:%d', timeout=5)", port): "--network",
		fmt.Sprintf("import asyncio\nawait asyncio.open_connection('127.0.0.1', %d)", port):          "--network",
	} {
		outcome := s.run(t, code)
		assert.Contains(t, strings.Join(outcome.Notes, ""), want, "%s: %+v", code, outcome)
	}
}

func TestFailedInstallSaysWhoCanInstall(t *testing.T) {
	t.Parallel()
	s := start(t)
	for _, pip := range []string{"%pip", "!python -m pip", "pip3"} {
		outcome := s.run(t, pip+" install --no-index ./nothing 2>&1 | tail -1")
		assert.Equal(t, kernel.Completed, outcome.Status)
		require.Len(t, outcome.Notes, 1, "%+v", outcome)
		assert.Contains(t, outcome.Notes[0], "await runtime.install(")
	}
}

func TestSleepPastTheBudgetSuggestsAWait(t *testing.T) {
	t.Parallel()
	s := start(t)
	for code, hinted := range map[string]bool{
		"import time\ntime.sleep(999)":             true,
		"import asyncio\nawait asyncio.sleep(999)": true,
		"while True: pass":                         false,
	} {
		c := cell(code)
		c.Budget = 500 * time.Millisecond
		outcome := s.runCell(t, c)
		assert.Equal(t, kernel.OverBudget, outcome.Status)
		assert.Equal(t, hinted, strings.Contains(strings.Join(outcome.Notes, ""), "runtime.wait(seconds)"), code)
	}
}

// Python's own exec is the oracle. What is valid must mean the same as a cell, however much its
// strings, comments and operators look like wrapping, and also inside real wrapping.
func TestValidPythonIsNeverAltered(t *testing.T) {
	t.Parallel()
	s := start(t)
	lure := rapid.SampledFrom([]string{
		"!ls", "  !ls", "x = !ls", "%time 1", "%%bash", "%who", "§", "§python", "~~~", ">>> 1", "... 2",
		`a\nb`, `\\n`, "    indented", "pip install x", "return", "asyncio.run(f())", ";", "(", "]", "#", "é", "",
	})
	statement := rapid.Custom(func(t *rapid.T) string {
		one := lure.Draw(t, "lure")
		many := strings.Join(rapid.SliceOfN(lure, 0, 4).Draw(t, "lures"), "\n")
		return rapid.SampledFrom([]string{
			"seen.append('" + one + "')",
			"seen.append('''" + many + "''')",
			`seen.append(r"""` + many + `""")`,
			"if seen:\n    seen += ['''\n" + many + "\n''']",
			"seen.append('\\\n" + one + "')",
			"# it's " + one,
			"seen.append(7\n%time\n!= 1)",
			"n = 7 \\\n%time; seen.append(n)",
		}).Draw(t, "statement")
	})
	seeded.Check(t, func(rt *rapid.T) {
		statements := rapid.SliceOfN(statement, 1, 6).Draw(rt, "statements")
		program := fenced("seen, time = [], 4\n" + strings.Join(statements, "\n") + "\nprint(seen)")
		want := s.eval(t, fmt.Sprintf("exec(%s, {})", strconv.Quote(program)))
		for _, wrapping := range []string{"%s", "%%matplotlib inline\n%s", "```python\n%s\n```"} {
			outcome := s.run(t, fmt.Sprintf(wrapping, program))
			require.Equal(rt, want, outcome.Output, "%+v", outcome)
			require.Empty(rt, outcome.Notes)
		}
	})
}
