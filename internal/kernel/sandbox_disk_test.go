//go:build linux

package kernel_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/disk"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

const quotaMet = "met its disk quota"

// fillers each try to take 100 MiB, and so can do no harm if the quota fails.
var fillers = map[string]string{
	"one file":      "with open('big', 'wb') as f:\n    for _ in range(100): f.write(MiB)",
	"one write":     "open('big', 'wb').write(MiB * 100)",
	"many files":    "for i in range(1600): open(f'f{i}', 'wb').write(MiB[:65536])",
	"empty files":   "for i in range(25600): open(f'f{i}', 'wb')",
	"TMPDIR":        "for i in range(100): open(os.environ['TMPDIR'] + f'/f{i}', 'wb').write(MiB)",
	"HOME":          "for i in range(100): open(os.environ['HOME'] + f'/f{i}', 'wb').write(MiB)",
	"children":      "subprocess.run('for i in `seq 100`; do head -c 1048576 /dev/zero >f$i; done', shell=True, check=True)",
	"fallocate":     "for i in range(20): held.append(open(f'f{i}', 'wb')); os.posix_fallocate(held[-1].fileno(), 0, 5 << 20)",
	"deleted files": "for i in range(100): held.append(tempfile.TemporaryFile(buffering=0)); held[-1].write(MiB)",
}

const diskPrelude = `
import glob, os, subprocess, tempfile
MiB, held, kept = bytes(1 << 20), [], 1
def clean():
    held.clear()
    for folder in ".", os.environ["HOME"], os.environ["TMPDIR"]:
        for path in glob.glob(folder + "/*"): os.remove(path)`

// fillAndGoOn calls whenFull between the cell that meets the quota and the one that frees room.
func fillAndGoOn(t *testing.T, config kernel.Config, filler string, whenFull func(*session)) {
	t.Helper()
	s := startWith(t, config)
	s.eval(t, diskPrelude)
	outcome := s.run(t, filler+"\nwhile True: open('probe', 'wb', 0).write(b'x')") // On a busy machine it can outrun the count.
	assert.Equal(t, kernel.Raised, outcome.Status)
	assert.Contains(t, strings.Join(outcome.Notes, "\n"), quotaMet)
	whenFull(s)

	s.eval(t, "clean()")
	outcome = s.run(t, "assert open('next', 'wb').write(MiB * 2) == 2 << 20 and kept")
	assert.Equal(t, kernel.Completed, outcome.Status, "%+v", outcome)
	assert.Empty(t, outcome.Notes)
}

func TestQuotaIsMetAndTheCellCanDeleteAndGoOn(t *testing.T) {
	t.Parallel()
	for name, filler := range fillers {
		t.Run(name, func(t *testing.T) {
			config := kernel.Config{Dir: t.TempDir(), Sandbox: kernel.Sandbox{MaxDisk: 6 << 20}}
			fillAndGoOn(t, config, filler, func(*session) {})
		})
	}
}

func TestDiskSmallerThanTheQuotaKeepsRoomForOthers(t *testing.T) {
	t.Parallel()
	for name, filler := range fillers {
		t.Run(name, func(t *testing.T) {
			dir := testenv.SmallDisk(t, "size=96m,nr_inodes=16k")
			fillAndGoOn(t, kernel.Config{Dir: dir}, filler, func(s *session) {
				assert.Greater(t, disk.Of(dir).Free, int64(4<<20))
				other, err := s.bench.Start(t.Context(), "bob")
				require.NoError(t, err)
				(&session{Kernel: other}).eval(t, "open('mine', 'wb').write(bytes(500_000))")
			})
		})
	}
}

// The files are sparse, so these disks take no memory.
func TestQuotaLeavesASessionTheRoomThatADiskHas(t *testing.T) {
	t.Parallel()
	for _, size := range []string{"size=12g", "size=0"} { // The second reports none, as some network file systems do.
		s := startWith(t, kernel.Config{Dir: testenv.SmallDisk(t, size)})
		outcome := s.run(t, "open('big', 'wb').truncate(7 << 30)")
		assert.Empty(t, outcome.Error, size)
		assert.Empty(t, outcome.Notes, size)
	}
}

// A workspace can have so many files that a cell ends before they are counted.
func TestQuotaIsNotMetBeforeItsFirstCount(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "[]", strings.TrimSpace(start(t).eval(t, `
import os, threading
from _dormouse import quota
quota._measure_used = lambda *_: threading.Event().wait()
quota._COUNT_WAIT_SECONDS = 0
counting = quota.Quota(os.getpid())
counting.start({"folders": ["."], "file_size": 1 << 30, "quota": 1 << 30}, ".")
counting.end_cell(b"")`)))
}

func TestQuotaIsMetOnADiskWithNoInodeLeft(t *testing.T) {
	t.Parallel()
	assert.Contains(t, start(t).eval(t, `
import os
from _dormouse import quota
quota._measure_free = lambda _: quota._Amount(1 << 30, 0)
quota._measure_used = lambda *_: quota._Amount(1 << 20, 256)
counting = quota.Quota(os.getpid())
counting._settings = {"folders": ["."], "file_size": 1 << 30, "quota": 1 << 30, "reserve": 0, "other_disks": False}
counting.end_cell(b"")`), quotaMet)
}

func TestOnlyASessionThatCouldTakeTheLastInodesIsPausedForACount(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "[0, 0, 1]", start(t).eval(t, `
import os, signal, subprocess
from _dormouse import quota
writer = subprocess.Popen(["sleep", "600"])
quota.processes.descendants = lambda: {writer.pid}
signals = []
quota.processes._send = lambda number, pids: signals.extend(number for _ in pids)
counting = quota.Quota(os.getpid())
counting._settings = {"folders": ["."], "file_size": 1 << 30, "quota": 1 << 30, "reserve": 0, "other_disks": False}
pauses = []
for used in 0, 2600, 5200:
    quota._measure_free = lambda _: quota._Amount(1 << 30, 16000 - used)
    quota._measure_used = lambda *_: quota._Amount(used * 4096, used)
    counting._count(1 << 30)
    pauses.append(signals.count(signal.SIGSTOP))
assert signals == [signal.SIGSTOP, signal.SIGCONT], signals
pauses`))
}

func TestPausedCellCanStillBeStopped(t *testing.T) {
	t.Parallel()
	s := start(t)
	paused := cell("import os, signal, time\nos.kill(os.getpid(), signal.SIGSTOP)\ntime.sleep(600)")
	paused.Budget = time.Second
	assert.Equal(t, kernel.OverBudget, s.runCell(t, paused).Status)
}

func TestCellAtItsQuotaCanDeleteAndWriteAtOnce(t *testing.T) {
	t.Parallel()
	s := startWith(t, kernel.Config{Dir: t.TempDir(), Sandbox: kernel.Sandbox{MaxDisk: 6 << 20}})
	s.eval(t, diskPrelude)
	require.Contains(t, s.run(t, fillers["one file"]).Error, "File too large")
	assert.Empty(t, s.run(t, "clean(); assert open('next', 'wb').write(MiB * 4) == 4 << 20").Error)
}

func TestWriterThatIgnoresErrorsIsStopped(t *testing.T) {
	t.Parallel()
	const stubborn = `
import contextlib, itertools, threading
def write():
    for i in itertools.count():
        with contextlib.suppress(OSError): open(f'f{i}', 'wb').write(MiB)
`
	config := kernel.Config{Dir: testenv.SmallDisk(t, "size=96m"), Sandbox: kernel.Sandbox{MaxDisk: 2 << 20}}
	s := startWith(t, config)
	s.eval(t, diskPrelude+stubborn)
	outcome := s.run(t, "write()")
	assert.Equal(t, kernel.Raised, outcome.Status)
	assert.Contains(t, strings.Join(outcome.Notes, "\n"), quotaMet)

	// Each begins to write only once its cell has ended.
	for _, writer := range []string{"os.fork() or later()", "threading.Thread(target=later).start(); os.getpid()"} {
		pid := s.pid(t, "clean(); os.mkfifo('go'); later = lambda: (open('go').read(), write())\n"+writer)
		require.NoError(t, os.WriteFile(filepath.Join(s.workspace(), "go"), nil, 0))
		requireEnds(t, pid)
	}
}

func TestSnapshotTakesOnlyTheRoomThatTheDiskCanSpare(t *testing.T) {
	t.Parallel()
	dir, blobs := testenv.SmallDisk(t, "size=64m"), newBlobs()
	s := startWith(t, kernel.Config{Dir: dir, Sandbox: kernel.Sandbox{MaxDisk: 1 << 20}})
	s.save(t, "import os; first = os.urandom(10 << 20)", blobs) // The quota is for files.
	s.save(t, "second = os.urandom(5 << 20)", blobs)            // What is stored takes no more room.

	for _, size := range []string{"8 << 20", "80 << 20"} { // The first fits in the spool, but not in the store too.
		_, err := s.Snapshot(t.Context(), s.after(t, "third = os.urandom("+size+")"), blobs)
		require.ErrorAs(t, err, new(*kernel.SnapshotError))
		require.ErrorContains(t, err, "the disk has too little room")
	}
	s.save(t, "del third", blobs)
}
