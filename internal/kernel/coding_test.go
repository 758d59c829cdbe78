package kernel_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// An exchange is a cell, with all that it prints, and a part of its error and of its notes.
type exchange struct{ name, code, output, err, note string }

func (s *session) exchange(t *testing.T, exchanges []exchange) {
	t.Helper()
	for _, tc := range exchanges {
		t.Run(tc.name, func(t *testing.T) {
			outcome := s.run(t, tc.code)
			assert.Equal(t, tc.output, outcome.Output)
			for _, part := range []struct{ want, got string }{{tc.err, outcome.Error}, {tc.note, strings.Join(outcome.Notes, "\n")}} {
				assert.Contains(t, part.got, part.want)
				assert.Equal(t, part.want == "", part.got == "", part.got)
			}
		})
	}
}

const fileFunctions = `import asyncio, os, sys
from pathlib import Path
def put(data, path='f'):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data.encode() if isinstance(data, str) else data)
def edited(data, *args, **options):
    put(data)
    workspace.replace('f', *args, **options)
    return Path('f').read_bytes()`

func TestWorkspaceRunsACommand(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "bash")
	s := start(t)
	s.eval(t, fileFunctions)

	s.exchange(t, []exchange{
		{name: "both streams, in order", code: `workspace.run("echo 1; echo 2 >&2; echo 3")`, output: "1\n2\n3\n[exit status 0]"},
		{name: "one stream alone", code: `"no" in workspace.run("echo no >&2").stderr`, err: "both streams in .output"},
		{name: "a file's text as an argument", code: `put("a"); text = workspace.read("f"); workspace.run(["sh", "-c", 'echo $0 $A', text], env={"A": text}).output`, output: `'a a\n'`},
		{name: "a list", code: `workspace.run([Path("printf"), "%s|", "a b", "$HOME", 1]).output`, output: "'a b|$HOME|1|'"},
		{name: "options", code: `os.mkdir("d"); workspace.run('basename "$PWD"; echo $A; wc -c | xargs', cwd="d", env={"A": 1}, input="x" * 10**6).output`, output: `'d\n1\n1000000\n'`},
		{name: "awaited", code: `(await workspace.run("true")).ok, await asyncio.gather(workspace.run("true"), workspace.search("x", "d"))`, output: "(True, [[exit status 0], [0 matches in 0 text files]])"},
		{name: "a failure that is shown", code: `print(workspace.run("printf no; exit 3"))`, output: "no\n[exit status 3]\n"},
		{name: "a failure that is not", code: `bool(workspace.run("echo no; exit 3"))`, output: "False", note: "workspace.run('echo no; exit 3') failed: exit status 3. Its output ends:\nno"},
		{name: "a failure that is checked", code: `workspace.run("echo no; exit 3", check=True)`, err: "no\n[exit status 3]"},
		{name: "a pip that fails", code: `"runtime.install(" in str(workspace.run("echo ERROR: No matching distribution found for jam; exit 1"))`, output: "True"},
		{name: "no shell for pgrep to find", code: `int(workspace.run("sh -c 'echo $PPID'").output) == os.getpid()`, output: "True"},
		{name: "a failure before a pipe", code: `workspace.run("(exit 4) | tail")`, output: "[exit status 4]"},
		{name: "a pipe that is closed early", code: `workspace.run("yes | head -1")`, output: "y\n[exit status 0]"},
		{name: "a failure that is handled", code: `workspace.run("false || true; false && true; if false | false; then :; fi")`, output: "[exit status 0]"},
		{name: "a status that is given", code: `workspace.run("false | true; exit 0")`, output: "[exit status 0]"},
		{name: "one that kills its group", code: `workspace.run(["sh", "-c", "kill -9 0"]).returncode`, output: "-9", note: "killed by signal 9"},
		{name: "a bar", code: `workspace.run(r"printf '1\r2\r\033[1m3\033[0m\n'").output`, output: `'3\n'`},
		{name: "a flood", code: `len(workspace.run("head -c 40000000 /dev/zero").output) >> 20`, output: "16", note: "printed too much"},
		{name: "a time-out that is none", code: `workspace.run("true", timeout="1")`, err: "timeout must be seconds"},
	})

	left := s.eval(t, `os.mkfifo("go"); workspace.run("(read a <go; echo later; echo >go) & echo now")`)
	assert.Contains(t, left, "now\n[exit status 0; what it left in the background")
	output := s.eval(t, `put("\n", "go"); Path("go").read_text();`)
	eventually(t, "the background process is heard", func() bool {
		output += s.eval(t, "pass")
		return output == "later\n"
	})
}

// endlessTree has a child, an orphan and a daemon write their ids to "pids", and then says so.
const endlessTree = `put('''import os, subprocess, time
pids = [os.getpid(), subprocess.Popen(["/bin/sleep", "600"], env={}, start_new_session=True).pid]
pids += [subprocess.check_output("sleep 600 >&2 & echo $!", shell=True, start_new_session=s, text=True) for s in {False, os.path.exists("/proc")}]
open("draft", "w").write(" ".join(map(str, pids))); os.rename("draft", "pids")
print("so far")
time.sleep(600)''', "tree.py")
`

func (s *session) requireTreeEnds(t *testing.T) {
	t.Helper()
	pids, err := os.ReadFile(filepath.Join(s.workspace(), "pids"))
	require.NoError(t, err)
	for field := range strings.FieldsSeq(string(pids)) {
		pid, err := strconv.Atoi(field)
		require.NoError(t, err)
		requireEnds(t, pid)
	}
}

func TestCommandThatTimesOutLeavesItsOutputAndNoProcess(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, fileFunctions+"\n"+endlessTree)

	output := s.eval(t, `seconds = 0.25
while "so far" not in (done := workspace.run([sys.executable, "tree.py"], seconds)): seconds *= 2
done.timed_out, done`)
	assert.Regexp(t, `^\(True, so far\n\[timed out and killed after [\d.]+ s\. Give more, or use workspace\.start`, output)
	s.requireTreeEnds(t)

	// The budget doubles until the machine is quick enough for its margin.
	var outcome kernel.Outcome
	for budget := time.Second; outcome.Status != kernel.Completed && budget < waitLimit; budget *= 2 {
		c := cell(`workspace.run("sleep 600", timeout=600)`)
		c.Budget = budget
		outcome = s.runCell(t, c)
	}
	assert.Contains(t, outcome.Output, "as the cell's budget is nearly spent. Use workspace.start")
}

func TestCommandThatACellsOwnServerCannotAnswerIsToldWhy(t *testing.T) {
	t.Parallel()
	s := start(t)
	if err := s.bench.CheckLoopback(t.Context()); err != nil {
		testenv.Missing(t, err.Error())
	}
	s.eval(t, `import asyncio, sys
server = await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0)
client = f"import socket; c = socket.create_connection({server.sockets[0].getsockname()}); "`)

	s.exchange(t, []exchange{
		{name: "another failure", code: `workspace.run("false")`, output: "[exit status 1]"},
		{name: "in the way", code: `bool(await workspace.run([sys.executable, "-c", client + "exit(1)"]))`, output: "False", note: "asyncio.to_thread(workspace.run, command)"},
		{name: "as advised", code: `await asyncio.to_thread(workspace.run, [sys.executable, "-c", client + "c.recv(1)"])`, output: "[exit status 0]"},
	})
}

func TestJobKnowsItsEndWithoutAPoll(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "3", start(t).eval(t, `from _dormouse import processes
job = workspace.start("exit 3")
while processes.alive({job.pid}): pass
job.returncode`))
}

func TestKillingAJobEndsWhatItLeftInTheBackground(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/proc"); err != nil {
		t.Skip("only on Linux is an orphan known as a job's")
	}
	s := start(t)
	left := s.pid(t, `job = workspace.start("mkfifo held; (read a <held) & echo $!"); job.wait(); int(job.output)`)
	s.eval(t, "job.kill()")
	requireEnds(t, left)
}

func TestInstallTakesNothingFromACommandsTime(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "True", start(t).eval(t, `channel = workspace._channel
before = channel.deadline
channel.call("runtime.install", packages=[], imported=[])
channel.deadline > before`))
}

func TestCommandEndsWithAKernelThatIsKilled(t *testing.T) {
	t.Parallel()
	s := start(t)
	supervisor := s.pid(t, "os.getppid()")
	s.eval(t, `import threading
os.mkfifo("pid")
threading.Thread(target=workspace.run, args=["sleep 600 & head -c 1000000 /dev/zero; echo $! >pid; wait"]).start()`)
	command := s.pid(t, `int(open("pid").read())`)

	require.NoError(t, syscall.Kill(supervisor, syscall.SIGKILL))
	if _, err := os.Stat("/proc"); err != nil {
		t.Skip("only on Linux does a runner die with its supervisor")
	}
	requireEnds(t, command)
}

func TestWorkspaceReadsLines(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, fileFunctions)

	s.exchange(t, []exchange{
		{name: "all", code: `put("a\n\n\tb\fc"); workspace.read("f")`, output: "1\ta\n2\t\n3\t\tb\\x0cc\n[f: 3 lines]"},
		{name: "a range", code: `put("a\nb\nc\n"); print(await workspace.read(Path("f"), 2, 2))`, output: "2\tb\n[f: lines 2-2 of 3]\n"},
		{name: "the end", code: `workspace.read("f", -2)`, output: "2\tb\n3\tc\n[f: lines 2-3 of 3]"},
		{name: "as a value", code: `text = workspace.read("f", 2, 99); text.split(), f"{text}"`, output: `(['b', 'c'], 'b\nc\n')`},
		{name: "past the end", code: `workspace.read("f", 4)`, err: "start is 4, and f has 3 lines"},
		{name: "a count for an end", code: `workspace.read("f", 3, 1)`, err: "before start"},
		{name: "empty", code: `put(""); workspace.read("f")`, output: "[f: 0 lines]"},
		{name: "as Windows and old Macs save it", code: `for data in "é\r\nb\r\n".encode("utf-16"), "é\r\nb\r\n".encode("utf-8-sig"), "é\rb\r": put(data); print(workspace.read("f") == "é\nb\n")`, output: "True\nTrue\nTrue\n"},
		{name: "another encoding", code: `put(b"\xe9"); workspace.read("f"), workspace.read("f", encoding="cp1252")`, output: "(1\t\\xe9\n[f: 1 line. Some bytes could not be decoded, and show as \\xNN. Name its encoding, as in encoding=\"cp1252\"], 1\té\n[f: 1 line])"},
		{name: "binary", code: `put(b"a\0"); workspace.read("f")`, err: "f is not text"},
		{name: "a pipe", code: `os.mkfifo("p"); workspace.read("p")`, err: "p is not a file"},
		{name: "a long line", code: `put("x" * 1005); workspace.read("f")`, output: "1\t" + strings.Repeat("x", 1000) + " …[5 more characters]\n[f: 1 line]"},
		{name: "far into a file", code: `put("".join(f"{n}é\r\n" for n in range(1, 300001))); workspace.read("f", 2, 299999).split("\n") == [f"{n}é" for n in range(2, 300000)] + [""]`, output: "True"},
	})

	assert.Regexp(t, `^1\t1é\n[^[]*\n1464\t1464é\n\[f: lines 1-1464 of 300000\. No more fit: go on with start=1465\]$`, s.eval(t, `workspace.read("f")`))
}

func TestWorkspaceReplacesOnePieceAndNothingElse(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, fileFunctions)

	s.exchange(t, []exchange{
		{name: "one", code: `put("a\nb\n"); await workspace.replace("f", "b", r"\1")`, output: "1\ta\n2\t\\1\n[f: replaced 1 match, at line 2]"},
		{name: "all", code: `edited("a a", "a", "aa", all=True)`, output: "b'aa aa'"},
		{name: "several", code: `edited("a\nb\na", "a", "c")`, err: "has that text 2 times, at lines 1, 3."},
		{name: "two that overlap", code: `edited("a\na\na\n", "a\na", "c")`, err: "2 times, at lines 1, 2."},
		{name: "other white space", code: `edited("x\n\tif a: \n\t\tb\n", "    if a:\n        b", "c")`, err: "Only white space differs from line 2:\n'\\tif a: \\n\\t\\tb'"},
		{name: "another word", code: `edited("x\ndef f():\n  return 1\n", "def f():\n  return 2", "c")`, err: "line 3 is '  return 1'\n  and old has '  return 2'"},
		{name: "done already", code: `edited("x\nreturn 1\n", "return 2", "return 1")`, err: "Line 2 has the new text already"},
		{name: "with the numbers", code: `edited("a\n", "1\ta", "b")`, err: "Leave out the numbers"},
		{name: "nothing", code: `edited("a", "", "b")`, err: "old is empty"},
		{name: "mixed line endings", code: `edited("a\nb\r\nc\r\nd", "b\nc", "1\n2\n3")`, output: `b'a\n1\r\n2\r\n3\r\nd'`},
		{name: "a line ending itself", code: `edited("a\r\nb\r\n", "\r\n", "\n", all=True)`, output: `b'a\nb\n'`},
		{name: "byte order marks", code: `[edited("a\r\n".encode(e), "a", "é\nb") == "é\r\nb\r\n".encode(e) for e in ("utf-8-sig", "utf-16", "utf-32")]`, output: "[True, True, True]"},
		{name: "stray bytes", code: `edited(b"\xe9 a", "a", "b")`, output: `b'\xe9 b'`},
		{name: "two encodings in one file", code: `edited(b"\xe9 a", "a", "ü")`, err: "f is not UTF-8"},
		{name: "a named encoding", code: `edited(b"\xe9 a", "é a", "é ü", encoding="cp1252")`, output: `b'\xe9 \xfc'`},
		{name: "a link and a mode", code: `put("a"); os.chmod("f", 0o751); os.symlink("f", "l"); workspace.replace("l", "a", "b"); Path("f").read_text(), oct(os.stat("f").st_mode), os.readlink("l")`, output: "('b', '0o100751', 'f')"},
		{name: "a write that fails", code: `import resource
before = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (5, before[1]))
try: workspace.replace("f", "b", "b" * 9)
except OSError as error: failure = error  # If it ended the cell, a disk with little room would add a note.
finally: resource.setrlimit(resource.RLIMIT_FSIZE, before); print(sorted(os.listdir()), open("f").read(), failure)`,
			output: "['f', 'l'] b [Errno 27] File too large: 'f'\n"},
		{name: "a new file", code: `workspace.write("d/m.py", "print(1)\n")`, output: "[d/m.py: created, 1 line]"},
		{name: "a whole file, as Windows saved it", code: `for encoding in "utf-8", "utf-8-sig", "utf-16":
    put("é\r\n".encode(encoding)); done = workspace.write("f", workspace.read("f") + "b\n")
    print(Path("f").read_bytes() == "é\r\nb\r\n".encode(encoding))
done`, output: "True\nTrue\nTrue\n[f: replaced, 2 lines, which end in CRLF as before]"},
		{name: "a whole file, in a form that is given", code: `workspace.write("f", "é\r\nb\n", encoding="cp1252"); Path("f").read_bytes()`, output: `b'\xe9\r\nb\n'`},
		{name: "a module that was compiled in the same second", code: `import py_compile; py_compile.compile("d/m.py"); was = os.stat("d/m.py").st_mtime
workspace.replace("d/m.py", "1", "2"); os.utime("d/m.py", (was, was))
import d.m`, output: "2\n"},
	})
}

func TestWorkspaceSearchesWhatIsNotIgnored(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "git")
	s := start(t)
	s.eval(t, fileFunctions+`
for path in "a.py", "src/b.c", "build/c.py", "src/d.log", "node_modules/e.js": put("one\r\nf(two)\r\nthree\r\n", path)
put(b"two\0", "binary"); put("build/\n*.log\nnode_modules\n", ".gitignore")`)

	const both = "a.py:2: f(two)\nsrc/b.c:2: f(two)\n[2 matches in 3 text files]"
	s.exchange(t, []exchange{
		{name: "outside a repository", code: `workspace.search("two")`, output: both},
		{name: "in one", code: `workspace.run("git init && git add a.py && echo two >.git/x", check=True); await workspace.search(r"o\)$")`, output: both},
		{name: "as a value", code: `[(path, line, text) for path, line, text in workspace.search("F(", "src", literal=True, ignore_case=True)]`, output: "[('src/b.c', 2, 'f(two)')]"},
		{name: "an ignored folder, by name", code: `workspace.search("two", "build")[0]`, output: "build/c.py:2: f(two)"},
		{name: "some files", code: `[[m.path for m in workspace.search("two", glob=g)] for g in ("*.py", "src/**/*.{c,h}", "b.c")]`, output: "[['a.py'], ['src/b.c'], ['src/b.c']]"},
		{name: "globs as a shell has them", code: `[len(workspace.search("two", glob=g)) for g in ("**/py", "s*.c", "{src,x}/*.{c,h}", "**/[!b].p?", "src/")]`, output: "[0, 0, 1, 1, 1]"},
		{name: "a glob that excludes", code: `workspace.search("two", glob="!*.py")`, err: "glob names the files to search"},
		{name: "with context", code: `workspace.search("one|two", "a.py", context=2)`, output: "a.py:1: one\na.py:2: f(two)\na.py-3- three\n[2 matches in 1 text file]"},
		{name: "over lines only if it says so", code: `[len(workspace.search(p, "a.py")) for p in (r"one\sf", r"one\nf", "(?s)one.f", "^$")]`, output: "[0, 1, 1, 0]"},
		{name: "over the limit", code: `found = workspace.search("e", limit=1); len(found), found.complete`, output: "(1, False)", note: "stopped at limit=1, and there are more"},
		{name: "far into a long line of a long file", code: `put("x\n" * 3000000 + "y" * 5000 + "z"); found = workspace.search("z", "f"); found[0].line, "yz\n" in str(found)`, output: "(3000001, True)"},
		{name: "no regular expression", code: `workspace.search("f(")`, err: "give literal=True"},
		{name: "no such path", code: `workspace.search("a", "none")`, err: "FileNotFoundError"},
	})
}

func TestWorkspaceSurvivesASnapshotAndYieldsItsName(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	const show = "print(kept, kept[0].output, kept[1].split(), kept[2][0].line, run('echo b'), w is workspace)"
	before := s.eval(t, `w, run = workspace, workspace.run
kept = run("echo a | tee f"), w.read("f"), w.search("a"), w.write("g", "")
`+show)

	s, notes := s.restoreElsewhere(t)

	assert.Empty(t, notes)
	s.exchange(t, []exchange{
		{name: "restored", code: show, output: before},
		{name: "imported", code: "from workspace import read\nread == w.read", output: "True"},
		{name: "a variable", code: "workspace = 'mine'; workspace", output: "'mine'"},
		{name: "a variable in the way", code: "workspace.run('true')", err: "AttributeError", note: "`del workspace` brings that back"},
		{name: "a module", code: "w.write('workspace.py', 'a = 1')\nimport workspace\nworkspace.a", output: "1"},
	})
	s, notes = s.restoreElsewhere(t)
	assert.Empty(t, notes)
	assert.Equal(t, "(1, True)", s.eval(t, "workspace.a, w.run('true').ok"))
}
