package kernel_test

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// writeModule defines write, whose modules each add their name to the file "ran" when they run.
const writeModule = `
import importlib, inspect, os, pathlib, pickle, sys
def write(file, source=''):
    path = pathlib.Path(file)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("with open('ran', 'a') as _f: print(__name__, file=_f)\n" + source)
    importlib.invalidate_caches()
def runs(name): return pathlib.Path('ran').read_text().split().count(name)`

func TestWorkspaceModulesComeBackWithoutRunningAgain(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.eval(t, writeModule)
	requireRestored(t, s, []restoreCase{
		{"state", `
write('job.py', 'N = 1\nCACHE = {}\nG = globals()\ndef get(): return N')
import job
from job import CACHE, get
job.N = 5`, `
import job as again
assert again is job and runs('job') == 1 and get() == 5 and CACHE is job.CACHE and job.G is vars(job)
job.N = 6
assert get is job.get and get() == 6`},
		{"classes", `
write('shapes.py', """
import dataclasses, enum, functools, typing
T = typing.TypeVar('T')
kinds = []
class Base(typing.Generic[T]):
    def __init_subclass__(cls): kinds.append(cls)
@dataclasses.dataclass
class Box(Base):
    size: int = 1
class Side(enum.Enum):
    TOP = 1
class Pair(typing.NamedTuple):
    a: int
@functools.cache
def area(n): return n * n
""")
import shapes
class Crate(shapes.Box): pass
things = [shapes.Box(2), shapes.Side.TOP, shapes.Pair(1), shapes.area]`, `
assert isinstance(things[0], shapes.Box) and shapes.kinds == [shapes.Box, Crate] and shapes.area(2) == 4
assert pickle.loads(pickle.dumps(things)) == things and runs('shapes') == 1`},
		{"a package", `
write('pkg/__init__.py', 'from . import a')
write('pkg/a.py', 'import pkg\ndef f(): pass')
write('pkg/late.py', 'from .a import f')
write('space/b.py')
import pkg, space.b`, `
import pkg.late, space.b
assert pkg.late.f is pkg.a.f and pkg.a.pkg is pkg and runs('pkg') == runs('pkg.a') == runs('space.b') == 1
assert pkg.__path__ == [os.path.abspath('pkg')] and list(space.__path__) == [os.path.abspath('space')]
assert pkg.a.__file__ == pkg.a.__spec__.origin == inspect.getfile(pkg.a.f) == os.path.abspath('pkg/a.py')`},
		{"only in sys.modules", "write('unnamed.py')\n__import__('unnamed').n = 1", "import unnamed\nassert unnamed.n == runs('unnamed') == 1"},
		{"an edit", "write('edited.py', 'def f(): return 1')\nimport edited\nwrite('edited.py', 'def f(): return 22')",
			"assert edited.f() == 1\nassert importlib.reload(edited) is edited and edited.f() == 22"},
		{"an installed package", `
write('vendored/__init__.py')
write('vendored-1.dist-info/RECORD', 'vendored/__init__.py,,')
import vendored`, "assert runs('vendored') == 3"},
	})
}

func TestWorkspaceModuleOnARelativePathLosesOnlyItsLock(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.eval(t, writeModule+`
write('lib/job.py', 'import threading\nlock = threading.Lock()\nN = 1')
sys.path.append('lib')
import job
os.chdir('lib')`)
	assert.NotContains(t, s.save(t, "", newBlobs()).Names(), "job.N")
	s, notes := s.restoreElsewhere(t)
	assert.Equal(t, []string{"These variables did not come back: `job.lock` (it is a lock, which cannot be saved)."}, notes)
	s.eval(t, "assert job.N == 1 and importlib.reload(job).lock")
}

func TestWorkspaceModuleThatRunsAgainIsNamed(t *testing.T) {
	t.Parallel()
	s, next, blobs := startSaving(t), start(t), newBlobs()
	snapshot := s.save(t, writeModule+"\nwrite('job.py', 'def f(): pass'); write('unnamed.py')\nimport job, unnamed\ndel write, runs, unnamed", blobs)
	version := []byte(strings.TrimSpace(s.eval(t, "print('%d.%d' % sys.version_info[:2])")))
	other, err := blobs.Put(t.Context(), bytes.Replace(blobs.blobs[snapshot.Blobs[0]], version, []byte("3.99"), 1))
	require.NoError(t, err)
	snapshot.Manifest = bytes.Replace(snapshot.Manifest, []byte(snapshot.Blobs[0]), []byte(other), 1)
	require.NoError(t, os.CopyFS(next.workspace(), os.DirFS(s.workspace())))

	notes, err := next.Restore(t.Context(), snapshot, blobs)
	require.NoError(t, err)
	require.Len(t, notes, 3)
	assert.Regexp(t, "their top-level code ran again.*: .job.\\.$", notes[1])
	assert.Regexp(t, "an import will run their top-level code again: .unnamed.\\.$", notes[2])
	next.eval(t, "job.f()")
}
