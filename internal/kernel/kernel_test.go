package kernel_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
)

const counter = "runs = globals().get('runs', 0) + 1\n"

// restart closes the session's workbench and attaches through a new one, as the next worker would.
func (s *session) restart(t *testing.T) {
	t.Helper()
	require.NoError(t, s.bench.Close())
	s.bench = open(t, kernel.Config{Dir: s.dir})
	var err error
	s.Kernel, err = s.bench.Attach(t.Context(), s.ID())
	require.NoError(t, err)
}

func (s *session) requireGone(t *testing.T) {
	t.Helper()
	_, err := s.bench.Attach(t.Context(), s.ID())
	require.ErrorIs(t, err, kernel.ErrGone)
}

func TestOutcomeIsKeptUntilItIsAcknowledged(t *testing.T) {
	t.Parallel()
	s := start(t)
	c := cell(counter + "runs")
	first, err := s.Run(t.Context(), c, s.handle)
	require.NoError(t, err)

	s.restart(t)
	again, err := s.Run(t.Context(), c, s.handle)
	require.NoError(t, err)
	assert.Equal(t, first, again)
	late, err := s.Interrupt(t.Context(), c.ID, s.handle)
	require.NoError(t, err)
	assert.Equal(t, first, late)

	require.NoError(t, s.Ack(t.Context(), c.ID))
	_, err = s.Run(t.Context(), c, s.handle)
	require.ErrorIs(t, err, kernel.ErrSpent)
	assert.Equal(t, "1", s.eval(t, "runs"))
}

func TestNextWorkerGetsOnlyTheUnansweredCall(t *testing.T) {
	t.Parallel()
	s := start(t)
	c := cell(counter + "[(await local.send(text)).id for text in 'ab'], runs")
	storeDown := errors.New("the store is down")
	_, err := s.Run(t.Context(), c, func(ctx context.Context, call kernel.Call) (json.RawMessage, error) {
		if call.Seq == 2 {
			return nil, storeDown
		}
		return s.handle(ctx, call)
	})
	require.ErrorIs(t, err, storeDown)

	s.restart(t)
	assert.Equal(t, "(['s1', 's2'], 1)", s.runCell(t, c).Output)
	assert.Equal(t, []string{"b"}, s.said)
}

func TestZombieAttemptHoldsNothingUp(t *testing.T) {
	t.Parallel()
	s := start(t)
	c := cell(counter + "(await local.send('x')).id, runs")
	asked, release := make(chan struct{}), make(chan struct{})
	var zombie sync.WaitGroup
	zombie.Go(func() {
		outcome, err := s.Run(t.Context(), c, func(context.Context, kernel.Call) (json.RawMessage, error) {
			close(asked)
			<-release
			return json.RawMessage(`{"id": "late"}`), nil
		})
		assert.NoError(t, err)
		assert.Equal(t, "('s1', 1)", outcome.Output)
	})
	<-asked

	assert.Equal(t, "('s1', 1)", s.runCell(t, c).Output)
	close(release)
	zombie.Wait()
	assert.Equal(t, "'s1'", s.eval(t, "(await local.send('y')).id"))
}

func TestConcurrentRunsRunEachCellOnce(t *testing.T) {
	t.Parallel()
	s := start(t)
	var attempts sync.WaitGroup
	for range 5 {
		c := cell(counter + "await runtime.inspect()")
		for range 4 {
			attempts.Go(func() {
				outcome, err := s.Run(t.Context(), c, s.handle)
				assert.NoError(t, err)
				assert.Equal(t, kernel.Completed, outcome.Status)
			})
		}
	}
	attempts.Wait()
	assert.Equal(t, "5", s.eval(t, "runs"))
}

func TestDetachLeavesTheCellRunning(t *testing.T) {
	t.Parallel()
	for name, detach := range map[string]func(*session, context.CancelFunc){
		"by context": func(_ *session, cancel context.CancelFunc) { cancel() },
		"by Close":   func(s *session, _ context.CancelFunc) { _ = s.bench.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			workspace := filepath.Join(s.dir, "workspaces", "alice")
			c := cell("import os, time\nos.mkdir('began')\nwhile not os.path.exists('go'): time.sleep(0.001)\nprint('done')")
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			detached := make(chan error, 1)
			go func() {
				_, err := s.Run(ctx, c, s.handle)
				detached <- err
			}()
			eventually(t, "the cell begins", func() bool { return os.Remove(filepath.Join(workspace, "began")) == nil })

			detach(s, cancel)
			require.Error(t, <-detached)

			require.NoError(t, os.WriteFile(filepath.Join(workspace, "go"), nil, 0o600))
			s.restart(t)
			assert.Equal(t, "done\n", s.runCell(t, c).Output)
		})
	}
}

func TestBudgetHoldsWithNoWorker(t *testing.T) {
	t.Parallel()
	s := start(t)
	c := cell("try: await local.send('anyone?')\nfinally: open('stopped', 'w').close()")
	c.Budget = time.Second
	s.detachAtCall(t, c)

	eventually(t, "the cell is stopped", func() bool {
		return os.Remove(filepath.Join(s.dir, "workspaces", "alice", "stopped")) == nil
	})
	assert.Equal(t, kernel.OverBudget, s.runCell(t, c).Status)
	assert.Empty(t, s.said)
}

func TestCellInterruptedBeforeItCameNeverRuns(t *testing.T) {
	t.Parallel()
	s := start(t)
	c := cell(counter)
	outcome, err := s.Interrupt(t.Context(), c.ID, s.handle)
	require.NoError(t, err)
	assert.Equal(t, kernel.NotStarted, outcome.Status)

	for range 2 { // before and after an Ack
		assert.Equal(t, kernel.NotStarted, s.runCell(t, c).Status)
	}
	assert.Equal(t, "False", s.eval(t, "'runs' in globals()"))
}

func TestKernelThatDiesMidCellIsUnknown(t *testing.T) {
	t.Parallel()
	forge := func(message string) string { return "local._channel.send(" + message + ")\ntime.sleep(999)" }
	for _, tc := range []struct{ name, code, why string }{
		{"os._exit", "os._exit(7)", "exited with status 7"},
		{"a kill", "os.killpg(0, signal.SIGKILL)", "SIGKILL"},
		{"a crash", "import resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\nos.abort()", "signal 6"},
		{"with a fork left behind", "if os.fork(): os._exit(7)\ntime.sleep(999)", "exited with status 7"},
		{"its supervisor is killed", "os.kill(os.getppid(), signal.SIGKILL)", ""},
		{"its supervisor is terminated", "os.kill(os.getppid(), signal.SIGTERM)\ntime.sleep(999)", "terminated"},
		{"noise on its channel", "local._channel._socket.sendall(b'noise\\n')\ntime.sleep(999)", "not JSON"},
		{"an endless message", "while True: local._channel._socket.sendall(b'x' * 65536)", "too long"},
		{"a forged method", forge("dict(op='call', seq=1, method='store.drop')"), "bad 'method'"},
		{"forged speech", forge("dict(op='call', seq=1, method='local.send', args=dict(text='x' * 300_000))"), "bad 'text'"},
		{"a forged status", forge("dict(op='done', status='not_started')"), "bad 'status'"},
		{"a forged wait", forge(`dict(op='done', status='yielded', notes=[], wait=dict(seconds=1e99),
			value=dict(kept='', size=0), error=dict(kept='', size=0))`), "bad 'seconds'"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			// A confined cell cannot signal its supervisor.
			sandbox := kernel.Sandbox{Off: strings.HasPrefix(tc.name, "its supervisor")}
			s := startWith(t, kernel.Config{Dir: t.TempDir(), Sandbox: sandbox})
			child := s.pid(t, "import signal, time\nsubprocess.Popen(['sleep', '999']).pid")

			outcome := s.run(t, tc.code)

			assert.Equal(t, kernel.Unknown, outcome.Status)
			assert.NotEmpty(t, outcome.Why)
			assert.Contains(t, outcome.Why, tc.why)
			assert.Empty(t, s.said)
			s.requireGone(t)
			requireEnds(t, child)
		})
	}
}

func TestKernelKilledBetweenCellsIsGone(t *testing.T) {
	t.Parallel()
	s := start(t)
	python := s.pid(t, "os.getpid()")
	require.NoError(t, syscall.Kill(python, syscall.SIGKILL))
	requireEnds(t, python)
	s.requireGone(t)
}

func TestSeenOutcomeOutlivesPython(t *testing.T) {
	t.Parallel()
	s := start(t)
	python := s.pid(t, "os.getpid()")
	c := cell("'seen'")
	_, err := s.Run(t.Context(), c, s.handle)
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(python, syscall.SIGKILL))
	requireEnds(t, python)

	s.restart(t)
	assert.Equal(t, "'seen'", s.runCell(t, c).Output)
	s.requireGone(t)
}

func TestKernelOutOfReachIsNotGone(t *testing.T) {
	t.Parallel()
	s := start(t)
	python := s.pid(t, "os.getpid()")
	require.NoError(t, os.Remove(filepath.Join(s.dir, "kernels", "live", s.ID(), "socket")))
	other := open(t, kernel.Config{Dir: s.dir})

	_, err := other.Attach(t.Context(), s.ID())
	require.Error(t, err)
	require.NotErrorIs(t, err, kernel.ErrGone)

	require.NoError(t, other.Shutdown(t.Context()))
	requireEnds(t, python)
}

func TestEndingAKernelLeavesNoProcess(t *testing.T) {
	t.Parallel()
	other := func(t *testing.T, s *session) *kernel.Workbench { return open(t, kernel.Config{Dir: s.dir}) }
	for name, end := range map[string]func(*testing.T, *session) error{
		"Kill":                func(t *testing.T, s *session) error { return s.Kill(t.Context()) },
		"Shutdown":            func(t *testing.T, s *session) error { return other(t, s).Shutdown(t.Context()) },
		"Remove":              func(t *testing.T, s *session) error { return other(t, s).Remove(t.Context(), "alice") },
		"deleting the folder": func(_ *testing.T, s *session) error { return os.RemoveAll(s.dir) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t)
			pids := []int{
				s.pid(t, "os.getpid()"),
				s.pid(t, "os.getppid()"),
				s.pid(t, "subprocess.Popen(['sleep', '999'], start_new_session=True).pid"),
			}
			if runtime.GOOS == "linux" {
				pids = append(pids, s.pid(t, "_ = subprocess.run('sleep 999 & echo $!', shell=True, start_new_session=True)"))
			}
			s.detachAtCall(t, cell("await runtime.inspect()"))

			require.NoError(t, end(t, s))

			for _, pid := range pids {
				requireEnds(t, pid)
			}
			s.requireGone(t)
			assert.NoDirExists(t, filepath.Join(s.dir, "kernels", "live", s.ID()))
		})
	}
}

func TestIdleKernelExitsOnceItsOutcomeIsCollected(t *testing.T) {
	t.Parallel()
	config := kernel.Config{Dir: t.TempDir(), IdleTimeout: 5 * time.Second}
	s := startWith(t, config)
	c := cell("'kept'")
	_, err := s.Run(t.Context(), c, s.handle)
	require.NoError(t, err)

	// This one was used later, so once it has gone, the first has been idle for long enough too.
	later := startWith(t, config)
	requireEnds(t, later.pid(t, "os.getppid()"))
	later.requireGone(t)

	assert.Equal(t, "'kept'", s.runCell(t, c).Output)
	eventually(t, "the first exits", func() bool {
		_, err := os.Stat(filepath.Join(s.dir, "kernels", "live", s.ID()))
		return errors.Is(err, os.ErrNotExist)
	})
}

func TestRemoveTakesOneWorkspace(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.eval(t, "import os\nos.makedirs('locked/inner')\nos.chmod('locked', 0o500)")
	bob, err := s.bench.Start(t.Context(), "bob")
	require.NoError(t, err)

	require.NoError(t, s.bench.Remove(t.Context(), "alice"))

	for _, dir := range []string{"workspaces", "kernels/home", "kernels/tmp"} {
		assert.NoDirExists(t, filepath.Join(s.dir, dir, "alice"))
		assert.DirExists(t, filepath.Join(s.dir, dir, "bob"))
	}
	_, err = s.bench.Attach(t.Context(), bob.ID())
	require.NoError(t, err)
	require.NoError(t, s.bench.Remove(t.Context(), "nobody"))
	for _, name := range []string{"", ".", "..", "a/b"} {
		require.ErrorContains(t, s.bench.Remove(t.Context(), name), "not a plain file name")
	}
}

func TestNewKernelKeepsFilesButNotVariables(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), strings.Repeat("longer than a socket's path ", 5))
	s := startWith(t, kernel.Config{Dir: dir})
	s.eval(t, "old = open('json.py', 'w').write('raise SystemExit')")
	require.NoError(t, s.Kill(t.Context()))

	damaged, err := filepath.Glob(filepath.Join(dir, "kernels", "source", "*", "*", "runner.py"))
	require.NoError(t, err)
	require.Len(t, damaged, 1)
	require.NoError(t, os.Truncate(damaged[0], 0))

	s = startWith(t, kernel.Config{Dir: dir})
	assert.Equal(t, "(['json.py'], False)", s.eval(t, "import os\nos.listdir(), 'old' in globals()"))
}

func TestUnfitPythonIsRefusedWithAHint(t *testing.T) {
	for _, tc := range []struct{ name, script, want string }{
		{"missing", "", "cannot run Python"},
		{"too old", `echo '{"path": "/usr/bin/python3", "version": [3, 9, 18]}'`, "Python 3.9.18, which is too old"},
		{"a broken shim", "echo 'pyenv: no such version' >&2; exit 1", "pyenv: no such version"},
		{"something else", "echo hello", "not a Python interpreter"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			python := filepath.Join(t.TempDir(), "python")
			if tc.script != "" {
				require.NoError(t, os.WriteFile(python, []byte("#!/bin/sh\n"+tc.script), 0o700))
			}
			_, err := open(t, kernel.Config{Dir: t.TempDir(), Python: python}).Start(t.Context(), "alice")
			require.ErrorContains(t, err, tc.want)
			assert.ErrorContains(t, err, "--python")
		})
	}
}
