package kernel_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// waitLimit bounds a wait for something that must happen. Only a failing test spends it.
const waitLimit = time.Minute

func TestMain(m *testing.M) {
	testenv.UsePickler()
	goleak.VerifyTestMain(m)
}

// A fixture is what each of some 250 data folders would otherwise work out for itself, at more
// cost than the rest of its kernel's start.
type fixture struct {
	python  string            // resolved, as a shim such as pyenv's is slow
	probed  *kernel.Workbench // has asked it for its paths
	environ []string          // on which those depend
	source  fstest.MapFS      // the kernel's, compiled, as a data folder holds it
}

var prepared = sync.OnceValues(func() (*fixture, error) {
	dir, err := os.MkdirTemp("", "fixture-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	w, err := kernel.New(kernel.Config{Dir: dir, Python: os.Getenv("DORMOUSE_TEST_PYTHON")})
	if err != nil {
		return nil, err
	}
	ctx := context.Background()
	python, err := w.Check(ctx)
	if err != nil {
		return nil, err
	}
	source, err := w.Unpack()
	if err != nil {
		return nil, err
	}
	// A copy has new times, so the bytecode must be tied to the source's hash.
	cmd := exec.CommandContext(ctx, python.Path, "-m", "compileall", "-q", "--invalidation-mode=checked-hash", source)
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("compile the kernel: %w\n%s", err, out)
	}

	g := &fixture{python: python.Path, probed: w, environ: os.Environ(), source: fstest.MapFS{}}
	return g, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, path))
		g.source[path] = &fstest.MapFile{Data: data}
		return err
	})
})

func sharedFixture(t testing.TB) *fixture {
	t.Helper()
	g, err := prepared()
	require.NoError(t, err)
	return g
}

// open returns a workbench, as a new worker process would have. The test's end kills its kernels.
func open(t testing.TB, config kernel.Config) *kernel.Workbench {
	t.Helper()
	g := sharedFixture(t)
	config.Python = cmp.Or(config.Python, g.python)
	w, err := kernel.New(config)
	require.NoError(t, err)
	if config.Python == g.python && slices.Equal(g.environ, os.Environ()) {
		w.TakePython(g.probed)
	}
	t.Cleanup(func() {
		require.NoError(t, w.Shutdown(context.Background()))
		require.NoError(t, w.Close())
	})
	return w
}

// A session is a kernel, with a handler that confirms and remembers its speech.
type session struct {
	*kernel.Kernel
	dir   string
	bench *kernel.Workbench
	// latest is the ID of the last cell that runCell ran.
	latest string

	mu   sync.Mutex
	said []string
}

func start(t testing.TB) *session {
	t.Helper()
	return startWith(t, kernel.Config{Dir: t.TempDir()})
}

func startWith(t testing.TB, config kernel.Config) *session {
	t.Helper()
	if _, err := os.Stat(filepath.Join(config.Dir, "kernels", "source")); errors.Is(err, fs.ErrNotExist) {
		require.NoError(t, os.CopyFS(config.Dir, sharedFixture(t).source))
	}
	w := open(t, config)
	k, err := w.Start(t.Context(), "alice")
	require.NoError(t, err)
	return &session{Kernel: k, dir: config.Dir, bench: w}
}

func (s *session) handle(_ context.Context, call kernel.Call) (json.RawMessage, error) {
	if call.Method == kernel.MethodInspect {
		return json.RawMessage(`{"step": 7}`), nil
	}
	var args struct{ Text string }
	if err := json.Unmarshal(call.Args, &args); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.said = append(s.said, args.Text)
	return fmt.Appendf(nil, `{"id": "s%d", "status": "confirmed", "reason": ""}`, call.Seq), nil
}

func cell(code string) kernel.Cell {
	return kernel.Cell{ID: rand.Text(), Code: code, Budget: waitLimit}
}

// run runs and acknowledges a cell, and leaves in said only what that cell said.
func (s *session) run(t testing.TB, code string) kernel.Outcome {
	t.Helper()
	return s.runCell(t, cell(code))
}

func (s *session) runCell(t testing.TB, c kernel.Cell) kernel.Outcome {
	t.Helper()
	s.said, s.latest = nil, c.ID
	outcome, err := s.Run(t.Context(), c, s.handle)
	require.NoError(t, err)
	require.NoError(t, s.Ack(t.Context(), c.ID))
	return outcome
}

// eval returns the output of a cell that must complete.
func (s *session) eval(t testing.TB, code string) string {
	t.Helper()
	outcome := s.run(t, code)
	require.Equal(t, kernel.Completed, outcome.Status, "%+v", outcome)
	return outcome.Output
}

func (s *session) pid(t testing.TB, code string) int {
	t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(s.eval(t, "import os, subprocess\n"+code)))
	require.NoError(t, err)
	return pid
}

// detachAtCall starts a cell, and leaves it waiting for the answer to its first call, as a worker
// that died would.
func (s *session) detachAtCall(t testing.TB, c kernel.Cell) {
	t.Helper()
	dieAtCall(t, func(ctx context.Context, handler kernel.CallHandler) (kernel.Outcome, error) {
		return s.Run(ctx, c, handler)
	})
}

// dieAtCall detaches from a cell or a check when its first call comes.
func dieAtCall(t testing.TB, run func(context.Context, kernel.CallHandler) (kernel.Outcome, error)) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := run(ctx, func(context.Context, kernel.Call) (json.RawMessage, error) {
		cancel()
		return nil, ctx.Err()
	})
	require.ErrorIs(t, err, context.Canceled)
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, waitLimit, 5*time.Millisecond, what)
}

// requireEnds waits for a process to end. A zombie has: it is only init that has yet to collect it.
func requireEnds(t testing.TB, pid int) {
	t.Helper()
	eventually(t, fmt.Sprintf("process %d ends", pid), func() bool { return !running(pid) })
}

func running(pid int) bool {
	if syscall.Kill(pid, 0) != nil {
		return false
	}
	if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err == nil {
		return !strings.Contains(string(stat), ") Z ")
	}
	state, err := exec.CommandContext(context.Background(), "ps", "-o", "stat=", "-p", strconv.Itoa(pid)).Output()
	return err == nil && !strings.Contains(string(state), "Z")
}
