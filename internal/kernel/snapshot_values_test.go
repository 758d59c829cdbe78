package kernel_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
)

// A survivor is a cell to run before a snapshot, and one of assertions to run after its restore.
type survivor struct{ name, before, after string }

// requireSurvive shares kernels among the cases, so they must not share names. It restores twice, as
// what has been restored must be fit to save.
func requireSurvive(t *testing.T, s *session, cases []survivor) {
	t.Helper()
	for _, c := range cases {
		s.eval(t, c.before)
	}
	for range 2 {
		var notes []string
		s, notes = s.reborn(t)
		require.Empty(t, notes)
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { s.eval(t, c.after) })
	}
}

func TestRestoredFunctionsSeeTheLiveGlobals(t *testing.T) {
	t.Parallel()
	requireSurvive(t, startSaving(t), []survivor{
		{"a function", "n = 1\ndef get(): return n", "n = 2\nassert get() == 2"},
		{"one that assigns", "total = 0\ndef add():\n global total\n total += 1", "add()\nassert total == 1"},
		{"a global defined later", "def early(): return late", "late = 3\nassert early() == 3"},
		{"a lambda in a container", "k = 1\nfs = {'f': lambda: k}", "k = 2\nassert fs['f']() == 2"},
		{"async", "m = 1\nasync def aget(): return m", "m = 2\nassert await aget() == 2"},
		{"a generator function", "g = 1\ndef gen(): yield g", "g = 2\nassert list(gen()) == [2]"},
		{"a method", "v = 1\nclass V:\n def get(self): return v\nvget = V().get", "v = 2\nassert vget() == 2"},
		{"defaults and attributes", "def d(a=1, *, b: int = 2):\n 'doc'\n return a + b\nd.tag = 7",
			"assert (d(), d.tag, d.__doc__, d.__annotations__) == (3, 7, 'doc', {'b': int})"},
		{"closures that share a variable", `
def counter():
    count = 0
    def up():
        nonlocal count
        count += 1
    def fact(i): return i * fact(i - 1) if i else 1
    return up, lambda: count, fact
up, read, fact = counter()
up()`, "up()\nassert read() == 2 and fact(4) == 24"},
		{"decorated", `
import contextlib, functools
z = 1
def twice(f):
    @functools.wraps(f)
    def wrapper(): return 2 * f()
    return wrapper
@twice
def zed(): return z
@functools.lru_cache(maxsize=9)
def fib(i): return z if i < 2 else fib(i - 1) + fib(i - 2)
@contextlib.contextmanager
def managed(): yield z
@functools.singledispatch
def kind(x): return 'any'
@kind.register
def _(x: int): return z
bound = functools.partial(kind, 1)`, `
z = 2
with managed() as got: pass
assert (zed(), zed.__name__, fib(3), got, bound(), kind('')) == (4, 'zed', 6, 2, 2, 'any')
assert fib.cache_info().maxsize == 9`},
		{"globals itself", "scope = globals()\nimport __main__ as me", "assert scope is globals() is vars(me)"},
		{"the api", "say, rt, pair = local.send, runtime, [local]\nreceipt = await say('a')",
			"assert rt is runtime and pair[0] is local\nassert (await say('b')).status == receipt.status"},
	})
}

func TestSharedObjectsStaySharedAfterARestore(t *testing.T) {
	t.Parallel()
	requireSurvive(t, startSaving(t), []survivor{
		{"two names", "a = b = []", "a.append(1)\nassert b == [1]"},
		{"a member, named first", "inner = {}\nouter = [inner, inner]", "assert outer[0] is outer[1] is inner"},
		{"a member with no name", "p = [set()]\nq = {'k': (p[0],)}", "assert p[0] is q['k'][0]"},
		{"a cycle across names", "x = []\ny = [x]\nx.append(y)", "assert x[0] is y and y[0] is x"},
		{"a cycle of objects", "class N: pass\nn = N(); n.kid = N(); n.kid.up = n\nkids = [n.kid]", "assert kids[0].up is n and n.kid is kids[0]"},
		{"a default argument", "memo = {}\ndef f(m=memo): return m", "assert f() is memo"},
		{"a row of a large list", "row = None\nrows = [{'i': i} for i in range(50_000)]\nrow = rows[7]", "assert row is rows[7]"},
		{"large text", "t = 'é' * 300_000\nu = t\nraw = bytearray(300_000)\nraws = [raw]", "assert t is u and len(t) == 300_000 and raws[0] is raw"},
		{"a view of a dict", "d = {}\nkeys = d.keys()", "d[1] = 1\nassert list(keys) == [1]"},
		{"a sentinel", "nothing = object()\nslots = [nothing]", "assert slots[0] is nothing"},
		{"the standard library's own", "from os import environ\nfrom sys import path, stdout\nfrom random import choice",
			"import os, sys, random\nassert environ is os.environ and path is sys.path and choice == random.choice and stdout.fileno() == 1"},
	})
}

func TestRestoredInstancesBelongToTheirClasses(t *testing.T) {
	t.Parallel()
	requireSurvive(t, startSaving(t), []survivor{
		{"inheritance", `
import abc, dataclasses, enum, functools, typing, collections
class Base(abc.ABC):
    @abc.abstractmethod
    def name(self): return 'base'
class Kid(Base):
    def name(self): return super().name() + ' kid'
    @property
    def loud(self): return self.name().upper()
    @functools.cached_property
    def once(self): return []
    @classmethod
    def make(cls): return cls()
kids = [Kid()]`, "kid = kids[0]\nassert isinstance(kid, Base) and type(Kid.make()) is type(kid) is Kid\nassert kid.loud == 'BASE KID' and kid.once is kid.once"},
		{"a dataclass", `
@dataclasses.dataclass(frozen=True)
class P:
    x: int
    tags: list = dataclasses.field(default_factory=list)
pt = P(1)`, `
assert pt == P(1) and repr(pt) == 'P(x=1, tags=[])' and dataclasses.asdict(pt) == {'x': 1, 'tags': []}
@dataclasses.dataclass(frozen=True)
class Q(P):
    y: int = 0
assert Q(1).tags == [] and dataclasses.fields(P)[0].default is dataclasses.MISSING`},
		{"slots", "class S:\n __slots__ = ('a', '__b')\nslotted = S(); slotted.a = 1", "assert slotted.a == 1 and not hasattr(slotted, '__dict__')"},
		{"enums", `
class Color(enum.Enum):
    RED = ROUGE = 1
class Perm(enum.Flag):
    R = 1
    W = 2
class Mode(str, enum.Enum):
    ON = 'on'
class Planet(enum.Enum):
    EARTH = (6, 7)
    def __init__(self, mass, radius): self.mass = mass
picks = [Color.RED, Perm.R | Perm.W, Mode.ON, Planet.EARTH]`,
			"assert picks[0] is Color.ROUGE is Color['ROUGE'] is Color(1) and Perm.W in picks[1] and picks[2] == 'on' and picks[3].mass == 6"},
		{"typing", `
T, Id = typing.TypeVar('T'), typing.NewType('Id', int)
class Box(typing.Generic[T]): pass
class Pair(typing.NamedTuple):
    a: Id
class Row(typing.TypedDict):
    a: int
Old = collections.namedtuple('Old', 'a')
typed = [Box[int](), Pair(1), Old(2)]`, "assert [type(t) for t in typed] == [Box, Pair, Old] and Pair(Id(1)) == typed[1] and Row(a=1) == {'a': 1}"},
		{"an exception", "class Oops(ValueError): pass\noops = Oops('x')", "assert isinstance(oops, Oops) and oops.args == ('x',)"},
		{"a class defined again", "class Twice: v = 1\nfirst = Twice()\nclass Twice: v = 2", "assert first.v == 1 and not isinstance(first, Twice)"},
		{"a registry of subclasses", "plugins = []\nclass Plugin:\n def __init_subclass__(cls): plugins.append(cls)\nclass One(Plugin): pass",
			"class Two(Plugin): pass\nassert plugins == [One, Two]"},
		{"loading that uses a later global", `
class Lazy:
    def __setstate__(self, state): self.v = table[state['key']]; self.key = state['key']
lazy = Lazy(); lazy.key = 'k'
table = {'k': 5}`, "assert lazy.v == 5"},
	})
}

func TestImportsAndSurroundingsComeBackOnAnotherHost(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.eval(t, `
import os, sys
import xml.dom.minidom, json as j, os.path as osp
from collections import OrderedDict as OD
source = 'class Tool:\n    pass\ndef use(): return 7\n'
os.makedirs('lib/pkg')
for name in 'mine.py', 'lib/pkg/deep.py':
    with open(name, 'w') as f: f.write(source)
sys.path.append(os.path.abspath('lib'))
import mine, pkg.deep
from mine import use
tools = [mine.Tool(), pkg.deep.Tool()]
os.environ.update(COLOR='red', DATA=os.path.abspath('lib'))
os.chdir('lib')
sys.setrecursionlimit(4321)
order = [name for name in globals() if name[0] != '_']`)
	next, notes := s.reborn(t)
	assert.Empty(t, notes)
	next.eval(t, `
assert [name for name in globals() if name[0] != '_'] == order + ['order']
assert xml.dom.minidom.parseString('<a/>') and j.dumps(OD()) == '{}' and osp is os.path
assert isinstance(tools[0], mine.Tool) and isinstance(tools[1], pkg.deep.Tool) and use is mine.use
assert sys.getrecursionlimit() == 4321
assert f.closed and f.name == 'lib/pkg/deep.py'
assert os.environ['COLOR'] == 'red' and os.environ['DATA'] == os.getcwd() == sys.path[-1]`)
	assert.Equal(t, next.workspace()+"/lib", strings.TrimSpace(next.eval(t, "print(os.getcwd())")))

	next.eval(t, "import pathlib\nhere = pathlib.Path.cwd()\nos.mkdir(os.environ['TMPDIR'] + '/gone'); os.chdir(os.environ['TMPDIR'] + '/gone')")
	_, notes = next.reborn(t)
	require.Len(t, notes, 2)
	assert.Contains(t, notes[0], "/gone is gone, so it is now the workspace")
	assert.Contains(t, notes[1], "These still hold its old path: `here`.")
}

func TestScienceValuesComeBack(t *testing.T) {
	t.Parallel()
	requireSurvive(t, startScience(t), []survivor{
		{"a data frame", `
import numpy as np, pandas as pd
def frame(): return pd.DataFrame({'n': np.arange(50_000), 's': ['a', 'b'] * 25_000, 't': pd.Timestamp('2020-01-01')})
df = frame()`, "assert df.equals(frame())\ndf.loc[0, 'n'] = 9\nassert df.n[0] == 9"},
		{"arrays", "arrays = [np.ones(3), np.ones(99_999), np.ones((300, 300), order='F'), np.ones(99_999)[::2]]",
			"for array in arrays:\n array += 1\n assert (array == 2).all()"},
		{"views", "grid = np.zeros(12).reshape(3, 4)\ncolumn = grid[::-1, 1]", "column[0] = 5\nassert grid[2, 1] == 5"},
		{"a figure", "import matplotlib.pyplot as plt\nfig, ax = plt.subplots()\nax.plot([1, 2])", "assert ax.figure is fig and len(ax.lines) == 1\nfig.savefig('again.png')"},
		{"a workspace module's model", `
with open('models.py', 'w') as f: f.write('import pydantic, numpy as np\nclass Job(pydantic.BaseModel):\n    n: int\nfirst, grid = Job(n=1), np.ones(3)')
import models`, "assert models.Job(n='1') == models.first and models.grid.sum() == 3"},
		{"a Pydantic model", `
import pydantic
class User(pydantic.BaseModel):
    name: str
    friends: list['User'] = []
    @pydantic.field_validator('name')
    @classmethod
    def tidy(cls, v): return v + suffix
suffix = ''
ann = User(name='ann', friends=[User(name='bo')])`, `
suffix = '!'
assert isinstance(ann.friends[0], User) and User(name='cy').name == 'cy!'
assert ann.model_dump_json() == '{"name":"ann","friends":[{"name":"bo","friends":[]}]}'`},
	})
}

func TestAValueThatCannotComeBackCostsOnlyItself(t *testing.T) {
	t.Parallel()
	losses := []struct{ name, value, reason string }{
		{"writing", "open('f', 'w')", "an open file"},
		{"reading", "open('f')", "an open file"},
		{"both", "open('f', 'r+')", "an open file"},
		{"binary", "open('f', 'rb')", "an open file"},
		{"unbuffered", "open('f', 'rb', 0)", "an open file"},
		{"scratch", "tempfile.NamedTemporaryFile()", "an open file"},
		{"folder", "tempfile.TemporaryDirectory()", "a temporary directory"},
		{"view", "memoryview(bytearray(1))", "another object's memory"},
		{"numbers", "(i for i in range(3))", "it is a generator"},
		{"lock", "threading.Lock()", "it is a lock"},
		{"sock", "socket.socketpair()[0]", "it is a socket"},
		{"holder", "{'kept': kept, 'lock': lock}", "it holds a lock"},
		{"large", "[bytes(100_000), lock]", "it holds a lock"},
		{"closure", "(lambda held: lambda: held)(lock)", "it holds a lock"},
		{"deep", "functools.reduce(lambda a, _: [a], range(100_000), [])", "nested too deeply"},
		{"exits", "Exits()", "saving it raised SystemExit"},
		{"brittle", "Brittle()", "loading it raised ZeroDivisionError"},
		{"lender", "[[], Brittle(), {}]", "loading it raised ZeroDivisionError"},
		{"borrower", "[brittle]", "it shares an object with a lost value"},
		{"orphan", "__import__('doomed').Thing()", "No module named 'doomed'"},
	}
	s := startSaving(t)
	s.eval(t, `
import functools, os, socket, sys, tempfile, threading
sys.setrecursionlimit(10**7)
class Exits:
    def __reduce__(self): raise SystemExit
class Brittle:
    def __reduce__(self): return divmod, (1, 0)
def guarded(): return lock
sys.path.append(os.environ['TMPDIR'])
with open(os.environ['TMPDIR'] + '/doomed.py', 'w') as closed: closed.write('class Thing: pass')
kept = [bytes(200_000)]`)
	for i, loss := range losses {
		s.eval(t, fmt.Sprintf("%s = %s\nv%d = [%[3]d]", loss.name, loss.value, i))
	}
	s.eval(t, "os.remove(closed.name)\nfirst, lasts = lender[0], [lender[2]]")

	next, notes := s.reborn(t)
	require.Len(t, notes, 1)
	for i, loss := range losses {
		assert.Regexp(t, "`"+loss.name+"`[^(;]*\\([^;]*"+loss.reason, notes[0])
		next.eval(t, fmt.Sprintf("assert %q not in globals() and v%d == [%[2]d]", loss.name, i))
	}
	assert.Equal(t, 2*len(losses), strings.Count(notes[0], "`"), "nothing else is named: %s", notes[0])
	next.eval(t, "lock = 1\nassert guarded() == 1 and kept == [bytes(200_000)] and (first, lasts) == ([], [{}])")
}

func TestWhatWasRunningIsNamedAfterARestore(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.eval(t, `
import asyncio, subprocess, threading
async def poll(): await asyncio.sleep(999)
await asyncio.to_thread(subprocess.run, ['true'])
asyncio.create_task(poll())
threading.Thread(target=threading.Event().wait, name='watcher').start()
subprocess.Popen(['sleep', '999'])
await asyncio.sleep(0)`)
	_, notes := s.reborn(t)
	require.Len(t, notes, 3)
	assert.Equal(t, "These threads were running, and no longer are: `watcher`.", notes[0])
	assert.Equal(t, "These asyncio tasks were running, and no longer are: `poll`.", notes[1])
	assert.Regexp(t, "^These child processes were running, and no longer are: `(sleep 999|process \\d+)`.$", notes[2])
}

func TestRestoredFunctionsKeepTheirLinesAndStillYield(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.eval(t, "def fail():\n    raise ValueError('from the first cell')")
	s.eval(t, `
async def nap():
    try:
        await runtime.wait(1)
    except BaseException:
        pass
    print('ran on')`)
	s, _ = s.reborn(t)

	traceback := s.run(t, "fail()").Error
	assert.Regexp(t, `(?s)"<cell 4>", line 1.*fail\(\).*"<cell 1>", line 2, in fail\s+raise ValueError\('from`, traceback)
	outcome := s.run(t, "await nap()")
	assert.Equal(t, kernel.Yielded, outcome.Status)
	assert.Empty(t, outcome.Output)
}

func TestBufferedWritesReachTheDiskOnceBeforeASnapshot(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.eval(t, `
import csv, gzip, os, zlib
text = open('text', 'w'); text.write('a')
held = {'files': [open('held', 'w+b')]}; held['files'][0].write(b'a')
rows = csv.writer(open('rows', 'w'), lineterminator=''); rows.writerow('a')
os.hidden = open('hidden', 'a'); os.hidden.write('a')
zipped = gzip.open('zipped', 'wb'); zipped.write(b'a')
full = open(os.pipe()[1], 'wb', 1 << 22); full.write(bytes(1 << 21))
class Forks:
    def __reduce__(self): return int, ()
forks = Forks()`)
	s.save(t, "", newShelf())
	s, _ = s.reborn(t)
	assert.Equal(t, "['a', 'a', 'a', 'a']", s.eval(t, "[open(name).read() for name in ('text', 'held', 'rows', 'hidden')]"))
	assert.Equal(t, "b'a'", s.eval(t, "zlib.decompressobj(31).decompress(open('zipped', 'rb').read())"))
}

func TestOnlyAnExecutorThreadThatHasWorkIsNamed(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.eval(t, `
import asyncio, threading
async def begin():
    started = threading.Event()
    asyncio.get_running_loop().run_in_executor(None, lambda: (started.set(), threading.Event().wait()))
    await asyncio.to_thread(started.wait)
await begin()
assert threading.active_count() == 3`)
	_, notes := s.reborn(t)
	assert.Equal(t, []string{"These threads were running, and no longer are: `asyncio_0`."}, notes)
}
