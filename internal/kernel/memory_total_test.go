//go:build linux

package kernel_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
)

var smallMemory = kernel.Sandbox{MaxMemory: 192 << 20}

// holding defines hold(code), which starts a Python that runs the code and then waits to be killed.
const holding = `import mmap, os, signal, subprocess, sys
kept = 1
def hold(code):
    code = f'import mmap, os, signal\nMiB = bytes([1]) * (1 << 20)\n{code}\nprint(flush=True)\nsignal.pause()'
    child = subprocess.Popen([sys.executable, '-c', code], stdout=subprocess.PIPE)
    child.stdout.readline()
    return child
`

func TestBiggestChildDiesPastTheTotalHoweverItHoldsItsMemory(t *testing.T) {
	t.Parallel()
	s := startIn(t, smallMemory)
	s.eval(t, holding+"own = b'x' * (40 << 20)\nsmall = hold('held = MiB * 30')")
	for _, code := range []string{
		"m = mmap.mmap(-1, 130 << 20)\nif not os.fork():\n for _ in range(130): m.write(MiB)\n os._exit(0)\nos.wait()",
		"f = os.memfd_create('f')\nfor _ in range(130): os.write(f, MiB)",
		"path = f'/dev/shm/dormouse-test-{os.getpid()}'\nf = open(path, 'wb')\nos.unlink(path)\nfor _ in range(130): f.write(MiB)",
		"held = MiB * 130",
	} {
		outcome := s.run(t, fmt.Sprintf("hold(%q).wait(), small.poll(), kept", code))
		assert.Equal(t, "(-9, None, 1)", outcome.Output, code)
		require.NotEmpty(t, outcome.Notes, code)
		assert.Regexp(t, `^Process \d+ \(.*python.* -c import mmap.*\) was killed .* may have 192 MiB of memory in all`, outcome.Notes[0], code)
	}
	assert.Empty(t, s.run(t, "kept").Notes)
}

func TestForksThatSharePagesCountThemOnce(t *testing.T) {
	t.Parallel()
	s := startIn(t, smallMemory)
	s.eval(t, holding+`own = b'x' * (60 << 20)
forks = [os.fork() or signal.pause() for _ in range(6)]`)
	// A kill shows that the total was added up while the forks lived.
	outcome := s.run(t, "hold('held = MiB * 140').wait(), {os.waitpid(pid, os.WNOHANG)[0] for pid in forks}")
	assert.Equal(t, "(-9, {0})", outcome.Output)
	assert.Len(t, outcome.Notes, 1)
}

func TestMappingCountsOnlyAsFarAsItIsFilled(t *testing.T) {
	t.Parallel()
	// The system's shared memory bounds a session's, so there must be more of it than the cap.
	others, err := syscall.Mmap(-1, 0, 200<<20, syscall.PROT_WRITE, syscall.MAP_SHARED|syscall.MAP_ANON|syscall.MAP_POPULATE)
	require.NoError(t, err)
	defer func() { _ = syscall.Munmap(others) }()
	s := startIn(t, smallMemory)
	s.eval(t, holding+"own = b'x' * (70 << 20)\nsparse = mmap.mmap(-1, 2 << 30)\nsparse[0] = 7")

	outcome := s.run(t, "hold('held = MiB * 130').wait(), sparse[0]")

	assert.Equal(t, "(-9, 7)", outcome.Output, outcome.Why)
	require.Len(t, outcome.Notes, 1)
	assert.NotContains(t, outcome.Notes[0], "shared mappings")
}

func TestCommandEndsWithItsWorkerAndDoesNotWaitForIt(t *testing.T) {
	t.Parallel()
	s := startIn(t, smallMemory)
	s.eval(t, holding+"own = b'x' * (70 << 20)")

	outcome := s.run(t, `hold("""import multiprocessing
def work(_): held = MiB * 130; signal.pause()
multiprocessing.get_context("fork").Pool(1).map(work, [0])""").wait()`)

	assert.Equal(t, "-9", outcome.Output)
	require.Len(t, outcome.Notes, 1)
	assert.Contains(t, outcome.Notes[0], "So was the rest of its command.")
}

func TestKillBetweenCellsIsToldByTheNextKernel(t *testing.T) {
	t.Parallel()
	s := startIn(t, smallMemory)
	s.eval(t, holding+"own = b'x' * (70 << 20)")
	pid := s.pid(t, `hold('import time\nprint(flush=True)\nwhile not os.path.exists("go"): time.sleep(0.01)\nheld = MiB * 130').pid`)
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "workspaces", "alice", "go"), nil, 0o600))
	requireEnds(t, pid)
	require.NoError(t, s.Kill(t.Context()))

	s = startWith(t, kernel.Config{Dir: s.dir, Sandbox: smallMemory})
	notes := s.run(t, "1").Notes
	require.Len(t, notes, 1)
	assert.Contains(t, notes[0], "was killed while it held")
}

func TestPythonItselfDiesOnlyAsALastResort(t *testing.T) {
	t.Parallel()
	s := startIn(t, smallMemory)
	s.eval(t, holding)
	assert.Contains(t, s.run(t, "held = []\nwhile True: held.append(b'x' * (8 << 20))").Error, "MemoryError")
	s.eval(t, "del held[12:]")

	if shm, err := os.Stat("/dev/shm"); err == nil && s.pid(t, "os.stat('/dev/shm').st_dev") != int(shm.Sys().(*syscall.Stat_t).Dev) {
		outcome := s.run(t, `import time
for i in range(18): open(f'/dev/shm/{i}', 'wb').write(held[0])
while os.path.exists('/dev/shm/0'): time.sleep(0.01)`)
		require.Len(t, outcome.Notes, 1)
		assert.Contains(t, outcome.Notes[0], "The files in /dev/shm were deleted")
	}

	outcome := s.run(t, "m = mmap.mmap(-1, 144 << 20)\nfor _ in range(18): m.write(held[0])\nsignal.pause()")
	assert.Equal(t, kernel.Unknown, outcome.Status)
	assert.Regexp(t, `Python was killed, because .* 192 MiB .* in shared mappings`, outcome.Why)
}
