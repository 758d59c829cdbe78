package kernel_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/pinned"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// memoryBlobs is a Blobs in memory.
type memoryBlobs struct {
	blobs map[string][]byte
	added int // bytes
	err   error
}

func newBlobs() *memoryBlobs { return &memoryBlobs{blobs: map[string][]byte{}} }

func (s *memoryBlobs) Has(hash string) bool { return s.blobs[hash] != nil }

func (s *memoryBlobs) Put(_ context.Context, data []byte) (string, error) {
	hash := fmt.Sprintf("%x", sha256.Sum256(data))
	s.blobs[hash] = data
	s.added += len(data)
	return hash, s.err
}

func (s *memoryBlobs) Get(_ context.Context, hash string) ([]byte, error) {
	if !s.Has(hash) {
		return nil, kernel.ErrNoBlob
	}
	return s.blobs[hash], s.err
}

func startSaving(t testing.TB) *session {
	t.Helper()
	testenv.NeedPickler(t)
	return start(t)
}

func startScience(t testing.TB) *session {
	t.Helper()
	testenv.NeedPickler(t)
	python := testenv.SciencePython(t)
	return startWith(t, kernel.Config{Dir: t.TempDir(), Python: python})
}

func (s *session) workspace() string {
	dir, _ := s.bench.Workspace("alice", s.ID())
	dir, _ = filepath.EvalSymlinks(dir)
	return dir
}

func (s *session) spools(t testing.TB) []string {
	t.Helper()
	found, err := filepath.Glob(filepath.Join(s.dir, "kernels", "tmp", "alice", ".snapshot*"))
	require.NoError(t, err)
	return found
}

// after runs a cell that must complete, and returns its ID.
func (s *session) after(t testing.TB, code string) string {
	t.Helper()
	c := cell(code)
	outcome := s.runCell(t, c)
	require.Equal(t, kernel.Completed, outcome.Status, "%+v", outcome)
	return c.ID
}

func (s *session) save(t testing.TB, code string, blobs *memoryBlobs) kernel.Snapshot {
	t.Helper()
	snapshot, err := s.Snapshot(t.Context(), s.after(t, code), blobs)
	require.NoError(t, err)
	return snapshot
}

// restoreElsewhere restores the session on another host, which has a copy of its workspace at another path.
func (s *session) restoreElsewhere(t testing.TB) (*session, []string) {
	t.Helper()
	blobs := newBlobs()
	snapshot := s.save(t, "", blobs)
	python, err := s.bench.Check(t.Context())
	require.NoError(t, err)
	next := startWith(t, kernel.Config{Dir: t.TempDir(), Python: python.Path})
	require.NoError(t, os.CopyFS(next.workspace(), os.DirFS(s.workspace())))
	require.NoError(t, s.Kill(t.Context()))
	notes, err := next.Restore(t.Context(), snapshot, blobs)
	require.NoError(t, err)
	assert.Empty(t, append(s.spools(t), next.spools(t)...))
	return next, notes
}

func TestSnapshotChangesNothing(t *testing.T) {
	t.Parallel()
	s, blobs := startSaving(t), newBlobs()
	s.save(t, `
import os, pickle, weakref
numbers, items = (i for i in range(3)), iter([1, 2])
open('f', 'w').write('ab')
file = open('f'); file.read(1)
class Buffer(bytearray):
    def __reduce_ex__(self, _): return bytearray, (pickle.PickleBuffer(self),)
class Plain: pass
plain = Plain()`, blobs)
	s.eval(t, "ref = weakref.ref(plain)\ndel plain\nassert ref() is None, 'the snapshot still holds it'")
	s.save(t, `
class Careless:
    def __getstate__(self):
        print('noise'); os.write(2, b'noise')
        del self.handle
        return vars(self)
careless = Careless(); careless.handle = 1
grows = Buffer(100_000)`, blobs)
	assert.Equal(t, "(0, 1, 'b', 1)", s.eval(t, "grows.append(1)\nnext(numbers), next(items), file.read(), careless.handle"))
}

func TestLoadingPrintsNothingIntoTheNextCell(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.eval(t, "class Loud:\n def __reduce__(self): return print, ('noise',)\nloud = Loud()")
	s, _ = s.restoreElsewhere(t)
	assert.Equal(t, "True", s.eval(t, "loud is None"))
}

func TestSmallSnapshotIsOneBlobAndIsNotStoredTwice(t *testing.T) {
	t.Parallel()
	s, blobs := startSaving(t), newBlobs()
	first := s.save(t, "import json\nn = [1]\nclass C:\n def f(self): return n\nc = C()", blobs)
	assert.Len(t, first.Blobs, 1)
	assert.Equal(t, []string{"json", "n", "C", "c"}, first.Names())
	first = s.save(t, "", blobs) // Pickle leaves a note of its slots in a class that it has met.
	assert.Equal(t, first.Blobs, s.save(t, "c.f()", blobs).Blobs)
}

func TestUnchangedLargeValueIsNotStoredAgain(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, value string
		start       func(testing.TB) *session
	}{
		{"bytes", "os.urandom(5_000_000)", startSaving},
		{"text", "os.urandom(2_500_000).hex()", startSaving},
		{"rows", "[{'id': i, 'name': f'name {i}'} for i in range(100_000)]", startSaving},
		{"instances", "[Row(i) for i in range(50_000)]", startSaving},
		{"a frame", "__import__('pandas').DataFrame({'n': range(500_000), 's': map(str, range(500_000))})", startScience},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s, blobs := c.start(t), newBlobs()
			s.save(t, "import os\nbefore = None\nclass Row:\n def __init__(self, id): self.id = id\nlarge = "+c.value, blobs)
			require.Greater(t, blobs.added, 500_000)
			for _, change := range []string{
				"before = [{'id': 1, 'name': 'x'}, Row(1)]; Row.count = [1]",
				"before = large[:1]",
				"before = {'all': large}; later = 1",
			} {
				blobs.added = 0
				s.save(t, change, blobs)
				assert.Less(t, blobs.added, 32<<10, change)
			}
			for _, blob := range blobs.blobs {
				assert.LessOrEqual(t, len(blob), 1<<20)
			}
		})
	}
}

func TestSnapshotIsOnlyOfTheLatestCell(t *testing.T) {
	t.Parallel()
	s, blobs := startSaving(t), newBlobs()
	first := s.after(t, "n = 1")
	snapshot := s.save(t, "n = 2", blobs)
	_, err := s.Snapshot(t.Context(), first, blobs)
	assert.ErrorIs(t, err, kernel.ErrMovedOn)
	_, err = s.Restore(t.Context(), snapshot, blobs)
	assert.ErrorContains(t, err, "already has variables")

	last := s.after(t, "")
	require.NoError(t, s.Kill(t.Context()))
	_, err = s.Snapshot(t.Context(), last, blobs)
	assert.ErrorIs(t, err, kernel.ErrGone)
	_, err = s.Restore(t.Context(), snapshot, blobs)
	assert.ErrorIs(t, err, kernel.ErrGone)
}

func TestSnapshotsAtOnceAgree(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	id := s.after(t, "import os\nlarge = os.urandom(3_000_000)")
	snapshots := make([]kernel.Snapshot, 4)
	var wg sync.WaitGroup
	for i := range snapshots {
		wg.Go(func() {
			var err error
			snapshots[i], err = s.Snapshot(t.Context(), id, newBlobs())
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	for _, snapshot := range snapshots {
		assert.Equal(t, snapshots[0], snapshot)
	}
	assert.Empty(t, s.spools(t))
}

func TestWorkerThatDiesInASnapshotLeavesNothing(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	id := s.after(t, `
import os, time
class Gate:
    def __reduce__(self):
        open('waiting', 'w').close()
        while not os.path.exists('go'): time.sleep(0.005)
        return int, ()
large = [os.urandom(1000) for _ in range(1000)]
gate = Gate()`)
	ctx, die := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := s.Snapshot(ctx, id, newBlobs())
		failed <- err
	}()
	eventually(t, "the snapshot is half written", func() bool {
		_, err := os.Stat(filepath.Join(s.workspace(), "waiting"))
		return err == nil
	})
	require.Len(t, s.spools(t), 1)
	die()
	require.ErrorIs(t, <-failed, context.Canceled)

	require.NoError(t, os.WriteFile(filepath.Join(s.workspace(), "go"), nil, 0o600))
	assert.Equal(t, "1000", s.eval(t, "len(large)"))
	eventually(t, "the spool is removed", func() bool { return len(s.spools(t)) == 0 })

	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "kernels", "tmp", "alice", ".snapshot.ended.X"), nil, 0o600))
	require.NoError(t, s.Kill(t.Context()))
	assert.Empty(t, s.spools(t), "a dead kernel's spool")
}

func TestKernelSurvivesASnapshotThatFails(t *testing.T) {
	t.Parallel()
	const reducing = "class Bad:\n def __reduce__(self):\n  %s\nbad = Bad()"
	for _, c := range []struct {
		name, code, why string
		time            time.Duration
		bytes           int64
	}{
		{"too many small values", "bad = globals().update({f'v{i}': bytes(30_000) for i in range(40)})", "over the limit of 1 MiB", 0, 1 << 20},
		{"too slow", "bad = [[]] * 10_000_000", "took over 0.05 seconds", 50 * time.Millisecond, 0},
		{"stuck in C", fmt.Sprintf(reducing, "sum(range(10**15))"), "took over 0.05 seconds", 50 * time.Millisecond, 0},
		{"crashing", fmt.Sprintf(reducing, "__import__('os')._exit(3)"), "crashed Python", 0, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := startSaving(t)
			s.LimitSnapshots(c.time, c.bytes)
			_, err := s.Snapshot(t.Context(), s.after(t, "n = 1\n"+c.code), newBlobs())
			require.ErrorAs(t, err, new(*kernel.SnapshotError))
			assert.ErrorContains(t, err, c.why)
			eventually(t, "the spool is removed", func() bool { return len(s.spools(t)) == 0 })

			s.LimitSnapshots(0, 0)
			assert.Contains(t, s.save(t, "del bad", newBlobs()).Names(), "n")
		})
	}
}

func TestAValueThatIsTooLargeCostsOnlyItself(t *testing.T) {
	t.Parallel()
	testenv.NeedPickler(t)
	const limit = 1 << 20
	for _, c := range []struct {
		name, value     string
		total, fileSize int64
	}{
		{"in one piece", "bytes(2 << 20)", limit, 0},
		{"in many", "[bytes(1000) for _ in range(2000)]", limit, 0},
		{"in buffers", "[pickle.PickleBuffer(bytearray(400_000)) for _ in range(3)]", limit, 0},
		{"leaving no room for the index", "bytes((1 << 20) - 100)", limit, 0},
		{"for a file", "[bytes(1000) for _ in range(2000)]", 0, limit},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := startWith(t, kernel.Config{Dir: t.TempDir(), Sandbox: kernel.Sandbox{MaxFileSize: c.fileSize}})
			s.LimitSnapshots(0, c.total)
			s.eval(t, "import pickle, resource\nbig = "+c.value+"\nlater, n = bytes(900_000), [1]")
			if c.fileSize > 0 { // Where there is no sandbox to set it.
				s.eval(t, "resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))")
			}
			s, notes := s.restoreElsewhere(t)
			assert.Equal(t, []string{"These variables did not come back: `big` (it is too large: a snapshot holds 1 MiB in all)."}, notes)
			s.eval(t, "assert later == bytes(900_000) and n == [1]")
		})
	}
}

func TestErrorsOfBlobsAreNotTakenForDamage(t *testing.T) {
	t.Parallel()
	s, blobs := startSaving(t), newBlobs()
	snapshot := s.save(t, "n = 1", blobs)
	blobs.err = errors.New("the store is locked")
	_, err := s.Snapshot(t.Context(), s.after(t, "n = 2"), blobs)
	assert.ErrorIs(t, err, blobs.err)
	_, err = start(t).Restore(t.Context(), snapshot, blobs)
	assert.ErrorIs(t, err, blobs.err)
}

func TestDamagedSnapshotGivesANote(t *testing.T) {
	t.Parallel()
	const all, one = "No variable, import or function came back.*Lost: `n`, `large`, `f`", "back: `large` \\(its part of the snapshot is damaged\\)\\.$"
	s := startSaving(t)
	id := s.after(t, "n = 1\nlarge = bytes(100_000)\ndef f(): pass")
	type manifest struct {
		Format   int        `json:"format"`
		Names    []string   `json:"names"`
		Sections [][]string `json:"sections"` // the large value's, then the index's
	}
	for _, c := range []struct {
		name       string
		damage     func(m *manifest, blobs map[string][]byte)
		note, left string
	}{
		{"no sections", func(m *manifest, _ map[string][]byte) { m.Sections = nil }, all, "[]"},
		{"a newer format", func(m *manifest, _ map[string][]byte) { m.Format++ }, all, "[]"},
		{"a missing index", func(m *manifest, b map[string][]byte) { delete(b, m.Sections[1][0]) }, all, "[]"},
		{"a corrupt index", func(m *manifest, b map[string][]byte) { b[m.Sections[1][0]][9]++ }, all, "[]"},
		{"a missing value", func(m *manifest, b map[string][]byte) { delete(b, m.Sections[0][0]) }, one, "['n', 'f']"},
		{"a corrupt value", func(m *manifest, b map[string][]byte) { b[m.Sections[0][0]][99]++ }, one, "['n', 'f']"},
		{"another Python", func(m *manifest, b map[string][]byte) {
			version := []byte(strings.TrimSpace(s.eval(t, "print('%d.%d' % __import__('sys').version_info[:2])")))
			m.Sections[1][0], _ = (&memoryBlobs{blobs: b}).Put(t.Context(), bytes.Replace(b[m.Sections[1][0]], version, []byte("3.99"), 1))
		}, "Python 3.99 took the snapshot.*`f` \\(it has code that another version", "['n', 'large']"},
	} {
		t.Run(c.name, func(t *testing.T) {
			blobs := newBlobs()
			snapshot, err := s.Snapshot(t.Context(), id, blobs)
			require.NoError(t, err)
			var m manifest
			require.NoError(t, json.Unmarshal(snapshot.Manifest, &m))
			c.damage(&m, blobs.blobs)
			snapshot.Manifest, err = json.Marshal(m)
			require.NoError(t, err)

			next := start(t)
			notes, err := next.Restore(t.Context(), snapshot, blobs)
			require.NoError(t, err)
			assert.Regexp(t, c.note, strings.Join(notes, " "))
			assert.Equal(t, c.left, next.eval(t, "[name for name in globals() if name[0] != '_']"))
		})
	}
	notes, err := start(t).Restore(t.Context(), kernel.Snapshot{Manifest: []byte("{not")}, newBlobs())
	require.NoError(t, err)
	assert.Contains(t, notes[0], "the snapshot is damaged")
}

func TestRestoreThatKillsOrHangsTheKernelSaysSo(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		call, why string
		time      time.Duration
	}{
		{"os._exit, (3,)", "exited with status 3", 0},
		{"sum, (range(10**15),)", "took over 0.05 seconds", 50 * time.Millisecond},
	} {
		blobs, next := newBlobs(), startSaving(t)
		snapshot := start(t).save(t, "import os\nclass Bad:\n def __reduce__(self): return "+c.call+"\nbad = Bad()", blobs)
		next.LimitSnapshots(c.time, 0)
		_, err := next.Restore(t.Context(), snapshot, blobs)
		assert.ErrorAs(t, err, new(*kernel.SnapshotError))
		assert.ErrorContains(t, err, c.why)
	}
}

// withoutPickler gives kernels no cloudpickle of the pinned version, or skips.
func withoutPickler(t *testing.T, config kernel.Config) {
	t.Helper()
	t.Setenv("PYTHONPATH", "")
	if description, _ := open(t, config).CheckPickler(t.Context()); strings.Contains(description, "from the interpreter") {
		t.Skip("the interpreter has the pinned cloudpickle of its own")
	}
}

func TestCloudpickleIsInstalledOnceInTheDataFolder(t *testing.T) {
	testenv.NeedPickler(t)
	config := kernel.Config{Dir: t.TempDir()}
	description, err := open(t, config).CheckPickler(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "cloudpickle "+pinned.Cloudpickle.Version+", from the interpreter", description)
	withoutPickler(t, config)
	require.NoDirExists(t, filepath.Join(config.Dir, "kernels", "packages"), "a check installs nothing")

	s, other, blobs := startWith(t, config), startWith(t, config), newBlobs()
	snapshot := s.save(t, "class C: v = 7", blobs)
	if _, err := s.bench.CheckPickler(t.Context()); err != nil {
		testenv.Missing(t, err.Error())
	}
	notes, err := other.Restore(t.Context(), snapshot, blobs)
	require.NoError(t, err)
	assert.Empty(t, notes)
	assert.Equal(t, "(7, False)", other.eval(t, "import sys\nC.v, any('cloudpickle' in p for p in sys.path)"))
	description, err = s.bench.CheckPickler(t.Context())
	require.NoError(t, err)
	assert.Contains(t, description, "in the data folder")
}

func TestOfflineSnapshotsKeepDataAndNameTheRest(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	config := kernel.Config{Dir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(log, nil))}
	withoutPickler(t, config)
	pipLog := filepath.Join(t.TempDir(), "pip")
	t.Setenv("PIP_NO_INDEX", "1")
	t.Setenv("PIP_FIND_LINKS", t.TempDir())
	t.Setenv("PIP_LOG", pipLog)

	blobs := newBlobs()
	snapshot := startWith(t, config).save(t, "import json\na = b = [1]\ndef f(): pass\nclass C: pass\nc = C()", blobs)
	require.NoError(t, os.Remove(pipLog))
	next := startWith(t, config)
	notes, err := next.Restore(t.Context(), snapshot, blobs)
	require.NoError(t, err)
	assert.Equal(t, []string{"These variables did not come back: `f`, `C`, `c` (it is or holds a function or class, and cloudpickle is not installed)."}, notes)
	assert.Equal(t, "('[1]', True)", next.eval(t, "json.dumps(a), a is b"))
	assert.NoFileExists(t, pipLog, "pip ran again")

	logged, err := os.ReadFile(log.Name())
	require.NoError(t, err)
	assert.Contains(t, string(logged), "snapshots use plain pickle")
	_, err = next.bench.CheckPickler(t.Context())
	assert.ErrorContains(t, err, "install cloudpickle=="+pinned.Cloudpickle.Version)
}

const smallState = `
import json, os, re, dataclasses
@dataclasses.dataclass
class Task:
    name: str
def done(task): return task.name in finished
tasks, finished = [Task(str(i)) for i in range(20)], {'1'}
globals().update({f'v{i}': [i, str(i)] for i in range(20)})`

func BenchmarkSnapshot(b *testing.B) {
	for _, c := range []struct{ name, code string }{
		{"small", smallState},
		{"100MB", "import os\nlarge = os.urandom(100_000_000)"},
		{"100k rows", "rows = [{'id': i, 'name': str(i)} for i in range(100_000)]"},
	} {
		b.Run(c.name, func(b *testing.B) {
			s, blobs := startSaving(b), newBlobs()
			id := s.after(b, c.code)
			_, err := s.Snapshot(b.Context(), id, blobs)
			for b.Loop() {
				require.NoError(b, err)
				_, err = s.Snapshot(b.Context(), id, blobs)
			}
		})
	}
}

func BenchmarkRestore(b *testing.B) {
	s, blobs := startSaving(b), newBlobs()
	snapshot := s.save(b, smallState, blobs)
	for b.Loop() {
		b.StopTimer()
		require.NoError(b, s.Kill(b.Context()))
		var err error
		s.Kernel, err = s.bench.Start(b.Context(), "alice")
		require.NoError(b, err)
		b.StartTimer()
		_, err = s.Restore(b.Context(), snapshot, blobs)
		require.NoError(b, err)
	}
}
