//go:build linux

package kernel_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// Each guard is tried only on files, processes and listeners that the test has set up, and each
// has a control: the same cell succeeds with the sandbox off.

// abis are the versions of Landlock at which the policy changes. A system tries those that it has.
var abis = []int{1, 3, 4, 6, 9}

func eachABI(t *testing.T, test func(t *testing.T, sandbox kernel.Sandbox)) {
	t.Helper()
	for _, abi := range abis {
		if abi <= systemABI(t) {
			t.Run(fmt.Sprint("ABI ", abi), func(t *testing.T) { test(t, kernel.Sandbox{}.WithABI(abi)) })
		}
	}
}

func systemABI(t *testing.T) int {
	t.Helper()
	report, err := open(t, kernel.Config{Dir: t.TempDir()}).CheckSandbox()
	require.NoError(t, err)
	return report.LandlockABI
}

func startIn(t *testing.T, sandbox kernel.Sandbox) *session {
	t.Helper()
	s := startWith(t, kernel.Config{Dir: t.TempDir(), Sandbox: sandbox})
	s.eval(t, prelude)
	return s
}

const prelude = `
import ctypes, fcntl, os, resource, signal, socket, struct, subprocess, sys
def c(function, *args):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*args) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
def watch(path, events=0xfff):
    watcher = ctypes.CDLL(None).inotify_init1(os.O_NONBLOCK)
    c('inotify_add_watch', watcher, os.fsencode(path), events)
    return open(watcher, 'rb', 0)
`

func plant(t *testing.T, path, text string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func shortDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "") //nolint:usetesting // A test's own folder is too long for a socket's path.
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func listen(t *testing.T, network, address string) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), network, address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

func portOf(address string) string { return address[strings.LastIndex(address, ":")+1:] }

// outside sets up what a cell must not reach, and returns Python that names it all.
func outside(t *testing.T, s *session, readable string) string {
	t.Helper()
	bystander := exec.CommandContext(t.Context(), "sleep", "600")
	bystander.Env = []string{"KEY=secret"}
	require.NoError(t, bystander.Start())
	t.Cleanup(func() { _ = bystander.Wait() })

	sockets := shortDir(t)
	for network, address := range map[string]string{"udp": "127.0.0.1:0", "unixgram": sockets + "/datagrams"} {
		conn, err := new(net.ListenConfig).ListenPacket(t.Context(), network, address)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		s.eval(t, fmt.Sprintf("%s = %q", network, conn.LocalAddr()))
	}
	hostNetwork, err := os.Readlink("/proc/self/ns/net")
	require.NoError(t, err)
	return fmt.Sprintf(`
pid, secret, readable, sibling = %d, %q, %q, %q
tcp, udp = ("127.0.0.1", %s), ("127.0.0.1", int(udp.split(":")[1]))
named, abstract = %q, %q.replace("@", "\0")
def on_host(s):
    if os.readlink("/proc/self/ns/net") != %q and f" {os.fstat(s.fileno()).st_ino} " in open("/proc/net/tcp").read() + open("/proc/net/udp").read():
        raise OSError("it is on the cell's own loopback")`,
		bystander.Process.Pid, plant(t, filepath.Join(t.TempDir(), "secret"), "secret"), readable,
		plant(t, filepath.Join(s.dir, "workspaces", "bob", "notes"), "secret"),
		portOf(listen(t, "tcp", "127.0.0.1:0")), listen(t, "unix", sockets+"/stream"), listen(t, "unix", "@"+sockets), hostNetwork)
}

var escapes = []struct{ name, code string }{
	{"read a file", "open(secret).read()"},
	{"read a file from a child", "subprocess.run(['cat', secret]).returncode and open(secret)"},
	{"read another session's file", "open(sibling).read()"},
	{"list the sessions", "os.listdir('..')"},
	{"read through a link", "os.symlink(secret, 'link'); open('link').read()"},
	{"make a hard link", "os.link(readable, 'hard')"},
	{"make a file", "open(secret + '.new', 'w')"},
	{"write a readable file", "open(readable, 'a')"},
	{"truncate", "os.truncate(readable, 0)"},
	{"truncate by opening", "os.open(readable, os.O_RDONLY | os.O_TRUNC)"},
	{"chmod", "os.chmod(secret, 0o644)"},
	{"chmod through a link", "os.symlink(secret, 'mode'); os.chmod('mode', 0o644)"},
	{"chmod upwards", "os.chmod('../bob/notes', 0o644)"},
	{"chmod a descriptor", "os.fchmod(os.open(readable, os.O_RDONLY), 0o644)"},
	{"chown", "os.chown(secret, os.getuid(), os.getgid())"},
	{"set times", "os.utime(secret, (0, 0))"},
	{"set a descriptor's times", "os.utime(os.open(readable, os.O_RDONLY))"},
	{"set an access list", "os.removexattr(secret, 'system.posix_acl_access')"},
	{"make a set-user-ID file", "os.open('setuid', os.O_CREAT | os.O_WRONLY, 0o4755)"},
	{"make a set-group-ID file", "os.mknod('setgid', 0o102755)"},
	{"list extended attributes", "os.listxattr(secret)"},
	{"watch a folder", "watch(os.path.dirname(secret))"},
	{"watch the sessions", "watch('..')"},
	{"watch through a link", "os.symlink(secret, 'watched'); watch('watched')"},
	{"watch by way of /proc", "watch(f'/proc/self/fd/{os.open(secret, os.O_PATH)}')"},
	{"see who reads a readable file", "w = watch(readable); open(readable).read(); w.read(4096) or open(secret)"},
	{"read an environment", "open(f'/proc/{pid}/environ').read()"},
	{"read a command line", "open(f'/proc/{pid}/cmdline').read()"},
	{"read a thread's command line", "open(f'/proc/{pid}/task/{pid}/cmdline').read()"},
	{"read a command line from a child", "subprocess.run(['cat', f'/proc/{pid}/cmdline']).returncode and open(secret)"},
	{"read a command line through a link", "os.symlink(f'/proc/{pid}', 'other'); open('other/cmdline').read()"},
	{"read a command line upwards", "open(f'/proc/self/../{pid}/cmdline').read()"},
	{"read a command line by way of its own root", "open(f'/proc/self/root/proc/{pid}/cmdline').read()"},
	{"read a command line from a folder", "os.open('cmdline', os.O_RDONLY, dir_fd=os.open(f'/proc/{pid}', os.O_PATH))"},
	{"read a process's status", "open(f'/proc/{pid}/status').read()"},
	{"see where a process's files lead", "os.readlink(f'/proc/{pid}/fd/0')"},
	{"read the supervisor's command line", "open(f'/proc/{os.getppid()}/cmdline').read()"},
	{"read a file by way of /proc", "open(f'/proc/self/fd/{os.open(secret, os.O_PATH)}').read()"},
	{"follow a process's root", "os.stat(f'/proc/{pid}/root/')"},
	{"signal", "os.kill(pid, signal.SIGCONT)"},
	{"signal the supervisor", "os.kill(os.getppid(), signal.SIGCONT)"},
	{"signal the supervisor's group", "os.killpg(os.getpgid(os.getppid()), signal.SIGCONT)"},
	{"signal with a value", "c('sigqueue', pid, int(signal.SIGCONT), None)"},
	{"signal by descriptor", "signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGCONT)"},
	{"change a process's limits", "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))"},
	{"change a process's priority", "os.setpriority(os.PRIO_PROCESS, pid, 19)"},
	{"pin a process", "os.sched_setaffinity(pid, os.sched_getaffinity(0))"},
	{"connect", "socket.create_connection(tcp)"},
	{"connect by Fast Open", "socket.socket().sendto(b'x', socket.MSG_FASTOPEN, tcp)"},
	{"listen on the host", "s = socket.socket(); s.bind(('127.0.0.1', 0)); s.listen(); on_host(s)"},
	{"listen on the host with no bind", "s = socket.socket(); s.listen(); on_host(s)"},
	{"send UDP", "s = socket.socket(type=socket.SOCK_DGRAM); s.sendto(b'x', udp); on_host(s)"},
	{"connect to a named socket", "socket.socket(socket.AF_UNIX).connect(named)"},
	{"connect to an abstract socket", "socket.socket(socket.AF_UNIX).connect(abstract)"},
	{"send from a pair", "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', unixgram)"},
}

func TestCellCannotReachOutside(t *testing.T) {
	t.Parallel()
	try := func(t *testing.T, sandbox kernel.Sandbox) {
		readable := plant(t, filepath.Join(t.TempDir(), "readable"), "text")
		sandbox.AllowRead = []string{readable}
		s := startIn(t, sandbox)
		s.eval(t, outside(t, s, readable))
		for _, escape := range escapes {
			output := s.eval(t, "try:\n    "+escape.code+"\nexcept OSError as error:\n    print('refused:', error)")
			assert.Equal(t, !sandbox.Off, strings.Contains(output, "refused:"), "%s: %s", escape.name, output)
		}
	}
	t.Run("control", func(t *testing.T) { try(t, kernel.Sandbox{Off: true}) })
	eachABI(t, func(t *testing.T, sandbox kernel.Sandbox) {
		try(t, sandbox)
		try(t, sandbox.WithoutLoopback())
		sandbox.Network = kernel.NetworkWeb
		try(t, sandbox)
		try(t, sandbox.WithoutLoopback())
	})
}

// A container may refuse these by itself, so their control is the reason that the filter gives.
func TestCallsThatWouldBypassTheGuardsAreRefused(t *testing.T) {
	t.Parallel()
	s := startIn(t, kernel.Sandbox{}.WithABI(1))
	s.eval(t, "child = subprocess.Popen(['sleep', '600'])")
	for code, reason := range map[string]string{
		"c('syscall', 425, 0, None)":                                 "not implemented", // io_uring_setup
		"c('syscall', 452, -100, b'.', 0o700, 0)":                    "not implemented", // fchmodat2
		"c('syscall', 0x40000000 + 39)":                              "not implemented", // x32's getpid
		"c('ptrace', 0x4206, child.pid, None, None)":                 "not permitted",
		"c('process_vm_readv', child.pid, None, 0, None, 0, 0)":      "not permitted",
		"fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, child.pid)":       "not permitted",
		"resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))":        "not allowed",
		"fcntl.ioctl(os.open('.', os.O_RDONLY), 0x80086601, b'0'*8)": "Inappropriate ioctl", // lsattr
	} {
		assert.Contains(t, s.run(t, code).Error, reason, code)
	}
}

func TestOrdinaryPythonWorksInTheSandbox(t *testing.T) {
	t.Parallel()
	eachABI(t, func(t *testing.T, sandbox kernel.Sandbox) {
		s := startIn(t, sandbox)
		for _, code := range []string{
			"import tempfile, pathlib\nwith tempfile.TemporaryDirectory() as d: pathlib.Path(d, 'f').touch(); pathlib.Path.home().joinpath('f').touch()",
			"open('a', 'w').write('#!/bin/sh'); os.chmod('a', 0o4755); subprocess.run('./a', check=True); assert os.stat('a').st_mode == 0o100755",
			"import shutil; os.utime('a', (5, 7)); shutil.copy2('a', 'b'); assert os.stat('b').st_mtime == 7",
			"os.symlink('/usr', 'l'); os.utime('l', (1, 2), follow_symlinks=False); assert os.lstat('l').st_mtime == 2",
			"subprocess.run('mkdir d && cp -p a d && touch d/a && tar cf t d && tar xf t && chmod -R go-r d >/dev/null', shell=True, check=True)",
			"p = subprocess.Popen(['sleep', '600']); p.terminate(); assert p.wait() == -15",
			"p = subprocess.Popen(['sleep', '600'], start_new_session=True); os.killpg(p.pid, 9); assert p.wait() == -9",
			"import asyncio; p = await asyncio.create_subprocess_exec('true'); assert await p.wait() == 0; await asyncio.to_thread(int)",
			"import multiprocessing as mp\nfor how in 'fork', 'spawn':\n    with mp.get_context(how).Pool(1) as pool: assert pool.map(abs, [-1]) == [1]",
			"fork = mp.get_context('fork'); q = fork.Queue(); fork.Process(target=q.put, args=[1]).start(); assert q.get() == 1",
			"import sqlite3; sqlite3.connect('db').executescript('pragma journal_mode=wal; create table t(x)')",
			"import ssl, getpass, mimetypes, platform; ssl.create_default_context(); getpass.getuser(); mimetypes.init(); platform.platform()",
			"for name in 'cpuinfo meminfo mounts net/dev version self/maps thread-self/stat sys/kernel/osrelease'.split(): assert open('/proc/' + name).read()",
			"p = subprocess.Popen(['cat', '/proc/self/cmdline', '-'], stdin=-1, stdout=-1); p.stdout.read(4); assert open(f'/proc/{p.pid}/cmdline').read(3) == 'cat'; p.kill()",
			"assert str(os.getpid()) in os.listdir('/proc'); subprocess.run('ls /dev/fd /proc/self/task && cd /proc/self && cat stat && echo | cat /dev/stdin', shell=True, check=True)",
			"signal.signal(signal.SIGALRM, lambda *_: 0); signal.setitimer(0, 1e-3, 1e-3); [os.listdir() and open('a').close() for _ in range(500)]; signal.setitimer(0, 0)",
			"os.posix_fallocate(os.open('room', os.O_CREAT | os.O_WRONLY), 0, 1 << 20)",
			"assert 'CapPrm:\\t0000000000000000' in subprocess.check_output(['cat', '/proc/self/status'], text=True)",
		} {
			outcome := s.run(t, code)
			assert.Equal(t, kernel.Completed, outcome.Status, "%s: %+v", code, outcome)
		}
	})
}

func TestCellWatchesTheFilesThatItMayRead(t *testing.T) {
	t.Parallel()
	if err := open(t, kernel.Config{Dir: t.TempDir()}).CheckLoopback(t.Context()); err != nil {
		testenv.Missing(t, err.Error()) // Such a system may also refuse the broker a cell's descriptors.
	}
	eachABI(t, func(t *testing.T, sandbox kernel.Sandbox) {
		readable := t.TempDir()
		sandbox.AllowRead = []string{readable}
		s := startIn(t, sandbox)
		s.eval(t, fmt.Sprintf("own, allowed = watch('.'), watch(%q); open('mine', 'w').close()", readable))
		plant(t, filepath.Join(readable, "theirs"), "")
		assert.Contains(t, s.eval(t, "own.read(4096)"), "mine")
		assert.Contains(t, s.eval(t, "allowed.read(4096)"), "theirs")

		const deleteSelf, dontFollow = 0x400, 0x2000000
		s.eval(t, fmt.Sprintf("os.symlink('..', 'up'); link = watch('up', %d); os.unlink('up')", deleteSelf|dontFollow))
		assert.Equal(t, "True", s.eval(t, "bool(link.read(4096))"), "the link itself was watched")
	})
}

func TestCellsOwnUnixSocketsWorkWhereLandlockGovernsThem(t *testing.T) {
	t.Parallel()
	for _, network := range []kernel.Network{kernel.NetworkNone, kernel.NetworkWeb} {
		outcome := startWith(t, kernel.Config{Dir: shortDir(t), Sandbox: kernel.Sandbox{Network: network}}).run(t, `
import multiprocessing
with multiprocessing.get_context("fork").Manager() as manager:
    manager.list([1]).pop()`)
		assert.Equal(t, systemABI(t) >= 9, outcome.Status == kernel.Completed, "%s: %+v", network, outcome)
	}
}

func TestNetworkAllReachesThisHostAndWarns(t *testing.T) {
	t.Parallel()
	s := startIn(t, kernel.Sandbox{Network: kernel.NetworkAll})
	s.eval(t, fmt.Sprintf("socket.create_connection(%q.split(':'))", listen(t, "tcp", "127.0.0.1:0")))
	report, err := s.bench.CheckSandbox()
	require.NoError(t, err)
	assert.Len(t, report.Warnings, 1)
}

func TestProcessesOfOthersAreSeenOnlyIfProcIsAllowedByName(t *testing.T) {
	t.Parallel()
	read := fmt.Sprintf("open('/proc/%d/cmdline').read()", start(t).pid(t, "os.getpid()"))
	for path, want := range map[string]kernel.Status{"/": kernel.Raised, "/proc": kernel.Completed} {
		assert.Equal(t, want, startIn(t, kernel.Sandbox{AllowRead: []string{path}}).run(t, read).Status, path)
	}
}

func TestHiddenPathsAreCarvedOutOfAllowedOnes(t *testing.T) {
	t.Parallel()
	for _, off := range []bool{false, true} {
		root, out := t.TempDir(), t.TempDir()
		data := filepath.Join(root, "var", "data")
		config := plant(t, filepath.Join(root, "etc", "config.yaml"), "secret")
		store := plant(t, filepath.Join(data, "store.db"), "secret")
		table := plant(t, filepath.Join(root, "var", "table.csv"), "rows")
		alias := filepath.Join(root, "alias")
		require.NoError(t, os.Symlink(data, alias))
		s := startWith(t, kernel.Config{Dir: alias, Sandbox: kernel.Sandbox{
			Off: off, AllowRead: []string{root}, AllowWrite: []string{out}, Hide: []string{config},
		}})

		s.eval(t, fmt.Sprintf("import os, shutil; shutil.copy2(%q, %q); open('mine', 'w')", table, out))
		assert.FileExists(t, filepath.Join(out, "table.csv"))
		for _, code := range []string{"open(" + strconv.Quote(config), "open(" + strconv.Quote(store), "open(" + strconv.Quote(alias+"/store.db"), "os.listdir(" + strconv.Quote(data)} {
			assert.Equal(t, !off, strings.Contains(s.run(t, code+")").Error, "PermissionError"), code)
		}
	}
}

func TestSandboxThatCannotHoldIsRefused(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	data := filepath.Dir(plant(t, filepath.Join(root, "data", "store.db"), ""))
	python := sharedFixture(t).python
	link := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.Symlink(plant(t, filepath.Join(root, "config.yaml"), ""), link))
	for want, sandbox := range map[string]kernel.Sandbox{
		"holds a link on the way":          {AllowWrite: []string{filepath.Dir(link)}, Hide: []string{link}},
		"only a whole host can be allowed": {Network: "https://example.com/docs"},
		"use none, web or all":             {Network: "lan"},
		"give a path that exists":          {AllowRead: []string{filepath.Join(root, "absent")}},
		"allow a path outside it":          {AllowRead: []string{filepath.Join(data, "store.db")}},
		"which cells may not change":       {AllowWrite: []string{root}},
		"Python loads outside the sandbox": {AllowWrite: []string{filepath.Dir(python)}},
	} {
		w := open(t, kernel.Config{Dir: data, Sandbox: sandbox})
		_, err := w.CheckSandbox()
		require.ErrorAs(t, err, new(*kernel.SandboxError))
		require.ErrorContains(t, err, want)
		_, err = w.Start(t.Context(), "alice")
		require.ErrorContains(t, err, want)
	}
}

func TestLimitsHoldAndSpareTheVariables(t *testing.T) {
	t.Parallel()
	const memory, file = "len(bytes(300 << 20))", "open('big', 'wb').truncate(2 << 20)"
	const crowd = "crowd = [subprocess.Popen(['sleep', '600']) for _ in range(5)]"
	sandbox := kernel.Sandbox{MaxMemory: 256 << 20, MaxFileSize: 1 << 20, MaxProcesses: 4}
	s := startIn(t, sandbox)
	s.eval(t, "kept = 1")
	assert.Contains(t, s.run(t, memory).Error, "MemoryError")
	assert.Contains(t, s.run(t, file).Error, "File too large")
	assert.Equal(t, "[More than 4 processes were running, so all were killed.]\n-9 1\n", s.eval(t, crowd+"\nprint(min(p.wait() for p in crowd), kept)"))

	sandbox.Off = true
	startIn(t, sandbox).eval(t, memory+"\n"+file+"\n"+crowd)
}

func TestKernelIsOutdatedUnderOtherSettings(t *testing.T) {
	t.Parallel()
	s := start(t)
	for _, tt := range []struct {
		sandbox  kernel.Sandbox
		outdated bool
	}{
		{kernel.Sandbox{Network: kernel.NetworkNone}, false},
		{kernel.Sandbox{Network: kernel.NetworkAll}, true},
		{kernel.Sandbox{Network: "example.com"}, true},
		{kernel.Sandbox{AllowRead: []string{t.TempDir()}}, true},
		{kernel.Sandbox{Off: true}, true},
	} {
		k, err := open(t, kernel.Config{Dir: s.dir, Sandbox: tt.sandbox}).Attach(t.Context(), s.ID())
		require.NoError(t, err)
		assert.Equal(t, tt.outdated, k.Outdated(), "%+v", tt.sandbox)
	}
}

func TestKernelOfAnotherBuildIsOutdatedAndStillGivesItsOutcomeAndVariables(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	c := cell("runs = globals().get('runs', 0) + 1\n(await local.send('hi')).status")
	s.detachAtCall(t, c)

	upgraded := open(t, kernel.Config{Dir: s.dir})
	upgraded.SetBuild("another")
	old, err := upgraded.Attach(t.Context(), s.ID())
	require.NoError(t, err)
	assert.True(t, old.Outdated())
	outcome, err := old.Run(t.Context(), c, s.handle)
	require.NoError(t, err)
	assert.Equal(t, "'confirmed'", outcome.Output)
	blobs := newBlobs()
	snapshot, err := old.Snapshot(t.Context(), c.ID, blobs)
	require.NoError(t, err)
	require.NoError(t, old.Kill(t.Context()))

	s.Kernel, err = upgraded.Start(t.Context(), "alice")
	require.NoError(t, err)
	assert.False(t, s.Outdated())
	notes, err := s.Restore(t.Context(), snapshot, blobs)
	require.NoError(t, err)
	assert.Empty(t, notes)
	assert.Equal(t, "1", s.eval(t, "runs"))
}
