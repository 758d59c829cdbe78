package kernel_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// A restoreCase is a cell to run before a snapshot, and one of assertions to run after its restore.
type restoreCase struct{ name, before, after string }

// requireRestored shares kernels among the cases, so they must not share names. It restores twice, as
// what has been restored must be fit to save.
func requireRestored(t *testing.T, s *session, cases []restoreCase) {
	t.Helper()
	for _, c := range cases {
		s.eval(t, c.before)
	}
	for range 2 {
		var notes []string
		s, notes = s.restoreElsewhere(t)
		require.Empty(t, notes)
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { s.eval(t, c.after) })
	}
}

const setOrderNote = "These variables are or hold a set that has the same members in another order: "

// withoutSetOrder drops the note that a set of objects gets by chance, as their new addresses fall.
func withoutSetOrder(notes []string) []string {
	return slices.DeleteFunc(notes, func(note string) bool { return strings.HasPrefix(note, setOrderNote) })
}

func TestRestoredFunctionsSeeTheLiveGlobals(t *testing.T) {
	t.Parallel()
	requireRestored(t, startSaving(t), []restoreCase{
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
	requireRestored(t, startSaving(t), []restoreCase{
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
	requireRestored(t, startSaving(t), []restoreCase{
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

func TestImportsAndEnvironmentComeBackOnAnotherHost(t *testing.T) {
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
	next, notes := s.restoreElsewhere(t)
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
	_, notes = next.restoreElsewhere(t)
	require.Len(t, notes, 2)
	assert.Contains(t, notes[0], "/gone is gone, so it is now the workspace")
	assert.Contains(t, notes[1], "These still hold its old path: `here`.")
}

func TestScienceValuesComeBack(t *testing.T) {
	t.Parallel()
	requireRestored(t, startScience(t), []restoreCase{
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

	next, notes := s.restoreElsewhere(t)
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
child = subprocess.Popen(['sleep', '999'])
await asyncio.sleep(0)`)
	_, notes := s.restoreElsewhere(t)
	require.Len(t, notes, 3)
	assert.Equal(t, "These variables did not come back: `child` (it is or holds a process that was still running).", notes[0])
	assert.Equal(t, "These threads were running, and no longer are: `watcher`.", notes[1])
	assert.Equal(t, "These asyncio tasks were running, and no longer are: `poll`.", notes[2])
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
	s, _ = s.restoreElsewhere(t)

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
	s.save(t, "", newBlobs())
	s, _ = s.restoreElsewhere(t)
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
	_, notes := s.restoreElsewhere(t)
	assert.Equal(t, []string{"These threads were running, and no longer are: `asyncio_0`."}, notes)
}

// logRuns defines ran, by which a hook leaves a mark that outlasts its kernel.
const logRuns = `
import os
def ran(name):
    with open('ran', 'a') as log: print(name, file=log)
def runs(name):
    with open('ran') as log: return log.read().split().count(name)`

func TestRestoringRunsNoneOfTheAgentsCode(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.eval(t, logRuns+"\nimport abc, collections, dataclasses, datetime, decimal, enum, fractions, functools, pathlib, random, typing")
	requireRestored(t, s, []restoreCase{
		{"an exception", `
class Declined(Exception):
    def __init__(self, order, *, code):
        ran('declined'); super().__init__(f'order {order} was declined'); self.code = code
try:
    try: open('missing')
    except OSError as cause: raise Declined(17, code=402) from cause
except Declined as e: declined = e`, `
assert str(declined) == 'order 17 was declined' and declined.code == 402 and runs('declined') == 1
assert str(declined.__cause__) == "[Errno 2] No such file or directory: 'missing'"`},
		{"a library's exceptions", `
import json, subprocess
try: json.loads('{')
except ValueError as e: unparsed = e
failed = subprocess.CalledProcessError(returncode=2, cmd='x', output='o')`, "assert unparsed.pos == 1 and (failed.returncode, failed.output) == (2, 'o')"},
		{"a dict", `
class Cents(dict):
    def __setitem__(self, key, value): super().__setitem__(key, value * 100)
    def items(self): return [(k, v / 100) for k, v in super().items()]
cents = Cents(); cents['a'] = 2`, "assert cents == {'a': 200}\ncents['b'] = 1\nassert cents['b'] == 100"},
		{"a Counter", "class Votes(collections.Counter): pass\nvotes, plain = Votes('aab'), collections.Counter('a')\nvotes.poll = plain.poll = 7",
			"assert (votes, votes.poll, plain.poll, type(votes)) == ({'a': 2, 'b': 1}, 7, 7, Votes)"},
		{"a defaultdict", `
class Tally(collections.defaultdict):
    def __init__(self, label): super().__init__(int); self.label = label
tally = Tally('x'); tally['a'] += 1`, "assert (tally.label, tally['a'], tally['b']) == ('x', 1, 0)"},
		{"a dict that is its own attributes", "class Bag(dict):\n def __init__(self): self.__dict__ = self\nbag = Bag()", "bag.a = 1\nassert bag == {'a': 1}"},
		{"shared attributes", "class Borg:\n state = {}\n def __init__(self): self.__dict__ = self.state\nborgs = [Borg(), Borg()]", "borgs[0].a = 1\nassert borgs[1].a == 1"},
		{"a library's base", `
class Price(decimal.Decimal):
    def __new__(cls, cents): return super().__new__(cls, cents / 100)
class Day(datetime.date):
    def __new__(cls, n): return super().__new__(cls, 2020, 1, n)
class Half(fractions.Fraction):
    def __new__(cls, n): return super().__new__(cls, n, 2)
class Dice(random.Random):
    def __init__(self, sides): ran('dice'); super().__init__(1); self._sides = sides
based = [Price(250), Day(3), Half(3), Dice(6)]
for one in based: one.note = 'n'`, `
assert based[:3] == [2.5, datetime.date(2020, 1, 3), fractions.Fraction(3, 2)] and [one.note for one in based] == ['n'] * 4
assert based[3].random() == random.Random(1).random() and based[3]._sides == 6 and runs('dice') == 1`},
		{"a __reduce__ that calls the class", `
class Job:
    def __init__(self, n): ran('job'); self.n, self.done = n, False
    def __reduce__(self): return Job, (self.n,)
class Client:
    def __init__(self): self.lock = __import__('threading').Lock()
    def __reduce__(self): return Client, ()
work = [Job(1), Client()]; work[0].done = True`, "assert work[0].done and runs('job') == 1 and work[1].lock"},
		{"class hooks", `
class Meta(abc.ABCMeta):
    def __new__(meta, name, bases, body, *, table): ran('meta'); return super().__new__(meta, name, bases, body | {'table': table})
    def __setattr__(cls, name, value): ran('set'); super().__setattr__(name, value)
class Field:
    def __set_name__(self, owner, name): ran('set_name'); self.name = name
class Model(metaclass=Meta, table='t'):
    id = Field()
Model.register(int); sets = runs('set')`, "assert runs('set') == sets\nassert (Model.table, Model.id.name, runs('meta'), runs('set_name')) == ('t', 'id', 1, 1) and isinstance(1, Model)"},
		{"an enum", `
class Coin(enum.IntEnum):
    def __new__(cls, dollars, label): ran('coin'); self = int.__new__(cls, dollars * 100); self._value_ = dollars * 100; return self
    def __init__(self, dollars, label): self.label = label
    ONE = 1, 'one'
    TWO = 2, 'two'
Coin.ONE.other, Coin.TWO.other, coin = Coin.TWO, Coin.ONE, Coin.TWO`,
			"assert Coin(200) is coin is Coin.ONE.other and coin == 200 and coin.label == 'two' and runs('coin') == 2 and len(Coin) == 2"},
		{"a dataclass", `
@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    n: int
    def __post_init__(self): ran('line')
lines = {Line(1)}`, "assert runs('line') == 1 and Line(1) in lines"},
		{"sets in a cycle", `
class Town:
    name, every = '', set()
    def __init__(self, name): self.name, self.near = name, set(); Town.every.add(self)
    def __hash__(self): return hash(self.name)
here, there = Town('a'), Town('b'); here.near.add(there); there.near.add(here)`, "assert here in there.near and there in here.near and {here, there} <= Town.every"},
		{"keys that hash by what holds them", `
@dataclasses.dataclass(frozen=True)
class Road:
    start: object
    def __hash__(self): return hash(self.start.about['name'])
class Port:
    def __init__(self, name):
        self.about = {'name': name}; road = Road(self)
        self.roads, self.tolls, self.ships = {road}, {road: 1}, collections.defaultdict(list, {road: [2]})
port = Port('a'); tolls = port.tolls`, `
assert Road(port) in port.roads and port.tolls == {Road(port): 1} and port.ships[Road(port)] == [2] and port.ships[1] == []
assert tolls is port.tolls`},
		{"keys whose hash has a default", `
class Stop:
    about = None
    def __init__(self, name): self.about, self.next = [name], set()
    def __hash__(self): return hash(self.about and self.about[0])
stops = [Stop('a'), Stop('b')]; stops[0].next.add(stops[1]); stops[1].next.add(stops[0])`, "assert stops[0] in stops[1].next and stops[1] in stops[0].next"},
		{"a weak proxy", "import weakref\nclass Tree: pass\ntree = Tree(); tree.root = weakref.proxy(tree)", "tree.n = 1\nassert tree.root.n == 1"},
		{"a virtual subclass", "import numbers\n@numbers.Number.register\nclass Money: pass", "assert isinstance(Money(), numbers.Number)"},
		{"a week", "week = datetime.date(2021, 1, 3).isocalendar()", "assert (week.year, week.week, week.weekday) == (2020, 53, 7)"},
		{"code that ran in a dict or a module", `
import types
scope, plugin = {}, types.ModuleType('plugin')
for where in scope, vars(plugin): exec('n = 0\ndef up():\n global n; n += 1\ndef get(): return abs(n)', where)
del where`, "scope['up'](); plugin.up()\nassert scope['n'] == scope['get']() == plugin.n == plugin.get() == 1"},
		{"subclasses in a cycle", "class Shape:\n kinds = []\nclass Square(Shape): pass\nShape.kinds.append(Square)", "assert Shape.__subclasses__() == Shape.kinds == [Square]"},
		{"a cache", `
@functools.lru_cache(2, typed=True)
def fetch(n, by=None): ran('fetch'); return [n]
@functools.cache
def config(*_): ran('config'); return {}
fetch(1); fetched = fetch(2, by='x'); fetch(1); configs = [config(), config(1), config((1, 2), 3)]`, `
assert fetch(1) == [1] and fetch(2, by='x') is fetched and runs('fetch') == 2 and fetch(3) == [3]
assert config() is configs[0] and config(1) is configs[1] and config((1, 2), 3) is configs[2] and runs('config') == 3`},
	})
}

func TestIdentitiesAndHashesHoldAfterARestore(t *testing.T) {
	t.Parallel()
	requireRestored(t, startSaving(t), []restoreCase{
		{"NaN", "import math\nnan = float('nan'); by_nan = {nan: 1, math.nan: 2}; nans = [(nan,), float('nan')]",
			"assert by_nan[nan] == 1 and by_nan[math.nan] == 2 and nans[0] == (nan,) and nans[1] not in by_nan"},
		{"a tuple", "NOTHING = ('nothing',); cells = [NOTHING]", "assert cells[0] is NOTHING"},
		{"views", "import collections, types\nod, d = collections.OrderedDict(), {}\nkeys, proxy = od.keys(), types.MappingProxyType(d)",
			"od[1] = d[1] = 1\nassert list(keys) == list(proxy) == [1]"},
		{"weak references", "import weakref\nclass W: pass\nw = W(); w.me = weakref.ref(w); pool = weakref.WeakValueDictionary(a=w); dead = weakref.ref(W())",
			"assert w.me() is w is pool['a'] and dead() is None"},
		{"hashes", "hashes = [hash('order-17'), hash(b'x'), list({str(i) for i in range(50)})]",
			"assert hashes == [hash('order-17'), hash(b'x'), list({str(i) for i in range(50)})]"},
	})
}

func TestSetsKeepTheirOrder(t *testing.T) {
	t.Parallel()
	requireRestored(t, startSaving(t), []restoreCase{
		{"with any history", `
import random
def grown(seed):
    draw = random.Random(seed)
    kind = draw.choice([str, int, float, lambda n: (n, 'x')])
    members = [kind(draw.randrange(5000)) for _ in range(draw.choice([2, 4, 7, 20, 90, 700]))]
    made = draw.choice([set, lambda m: set(dict.fromkeys(m))])(members)
    for member in draw.sample(members, draw.randrange(len(members))): made.discard(member)
    made.update(members[:draw.randrange(3)])
    return frozenset(members) - made if seed % 3 == 0 else made
sets = [grown(seed) for seed in range(300)]; orders = [(type(s), [*s]) for s in sets]`, `
assert [(type(s), [*s]) for s in sets] == orders
assert all(s == set(order) and all(m in s for m in order) for s, (_, order) in zip(sets, orders))
assert all(hash(s) == hash(frozenset([*s])) for s in sets[::3])`},
		{"a subclass, with members that hash by value", `
import dataclasses
@dataclasses.dataclass(frozen=True)
class Id: n: int
class Todo(set): pass
todo = Todo(map(Id, range(500))); todo -= set(map(Id, range(300))); before = [*todo]`, "assert [*todo] == before"},
		{"unless a __setstate__ changes them", `
class Jobs:
    def __init__(self): self.running, self.todo = {0.5, 1.5}, {2.5, 3.5}
    def __setstate__(self, state): vars(self).update(state); self.todo |= self.running; self.running.clear()
jobs = Jobs()`, "assert not jobs.running and jobs.todo == {0.5, 1.5, 2.5, 3.5}"},
		{"a frozenset in a cycle", `
class Player:
    def __init__(self, n): self.n = n
    def __hash__(self): return self.n
team = frozenset(map(Player, range(0, 160, 8))); scores = {team: 1}; numbers = [p.n for p in team]
for p in team: p.team = team`, "assert [p.n for p in team if p.team is team] == numbers and scores[team] == 1"},
	})
}

func TestLongPathThroughSetsOfNeighboursIsSaved(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.eval(t, `
class Node: pass
ring = [Node() for _ in range(1800)]
for i, node in enumerate(ring): node.neighbours = {ring[i - 1], ring[(i + 1) % len(ring)]}`)
	s, notes := s.restoreElsewhere(t)
	assert.Empty(t, withoutSetOrder(notes))
	s.eval(t, "assert ring[1].neighbours == {ring[0], ring[2]}")
}

func TestClassOfALazilyImportedModuleIsSavedByName(t *testing.T) {
	t.Parallel()
	requireRestored(t, startScience(t), []restoreCase{
		{"recarray", "import numpy as np\nrows = np.ones(2, [('n', int)]).view(np.recarray)", "assert type(rows) is np.recarray and rows[0].n == 1"},
	})
}

func TestWhatComesBackChangedIsNamed(t *testing.T) {
	t.Parallel()
	s := startScience(t)
	s.eval(t, `
import os, numpy as np, pandas as pd, matplotlib.pyplot as plt
class Node: pass
nodes = [Node() for _ in range(200)]; seen = set(nodes); graph = {'seen': seen}; fixed = [frozenset(nodes)]
class Own(np.ndarray):
    def __reduce__(self): return np.array, (self.tolist(),)
whole = np.zeros(4); own = whole.view(Own)
raw = np.zeros((2, 2)); df = pd.DataFrame(raw, copy=False); column = df[0]
kept, deleted = os.environ['TMPDIR'] + '/kept', os.environ['TMPDIR'] + '/deleted'; open(kept, 'w').close()
fig, axes = plt.subplots(2, sharex=True); axes[0].imshow(np.ones((3, 3))); df.plot(ax=axes[1])`)
	_, notes := s.restoreElsewhere(t)
	assert.Equal(t, []string{
		setOrderNote + "`seen`, `graph`, `fixed`.",
		"These variables are or hold an array that no longer shares its memory, so a write changes only the one array: `own`, `raw`.",
		"These variables are paths into HOME or TMPDIR, whose files are not saved and are gone: `kept`.",
	}, notes)
}

func TestViewsShareTheirMemoryAgain(t *testing.T) {
	t.Parallel()
	s := startScience(t)
	s.eval(t, "import array, numpy as np, pandas as pd")
	requireRestored(t, s, []restoreCase{
		{"small, of a large array in a container", "data = {'big': np.zeros(500_000)}; head = data['big'][:3]", "head[1] = 5\nassert data['big'][1] == 5"},
		{"of an array that nothing holds", "ends = (lambda a: [a[:9], a[5:8]])(np.zeros(500_000))", "ends[1][0] = 5\nassert ends[0][5] == 5"},
		{"after a data frame", "mixed = [pd.DataFrame({'n': [1]}), np.zeros(4)]; mixed.append(mixed[1][2:])", "mixed[2][0] = 5\nassert mixed[1][2] == 5"},
		{"of a data frame", "prices = pd.DataFrame({'n': [1.0, 2.0]}); values = prices.to_numpy()", "prices.loc[0, 'n'] = 5\nassert values[0, 0] == 5 and not values.flags.writeable"},
		{"between pandas objects, unless they copy on write", "stock = pd.DataFrame({'n': [1.0, 2.0]}); column = stock['n']",
			"column.iloc[0] = 5\nassert stock.loc[0, 'n'] == (5 if pd.__version__.startswith('2.') else 1)"},
		{"of buffers", "raw, doubles = bytearray(8), array.array('d', [0]); over = [np.frombuffer(raw, 'u1')[2:], np.frombuffer(doubles)]",
			"over[0][0] = over[1][0] = 5\nassert raw[2] == doubles[0] == 5"},
		{"of objects, in a cycle", "things = np.array([None, 'a', {}]); rest = things[1:]; things[0] = rest", "rest[0] = 5\nassert things[1] == 5 and things[0] is rest"},
		{"of a masked array", "masked = np.ma.masked_equal([1, 2, 3], 1).copy(); tail = masked[1:]", "tail[0] = 5; tail[1] = np.ma.masked\nassert masked.tolist() == [None, 5, None]"},
		{"of a subclass", "class Km(np.ndarray):\n def __array_finalize__(self, _): self.unit = 'm'\nflat = np.zeros(2); km = flat.view(Km); km.unit = 'km'",
			"km[0] = 5\nassert flat[0] == 5 and km.unit == 'km'"},
		{"with odd strides", "cube = np.zeros((2, 3, 4), 'M8[s]').transpose(1, 0, 2).copy('K'); windows = np.lib.stride_tricks.sliding_window_view(cube[2, 1, ::-1], 2)",
			"cube[2, 1, 3] = 5\nassert windows[0, 0] == np.datetime64(5, 's')"},
	})
}

func TestTensorsShareTheirMemoryAgain(t *testing.T) {
	t.Parallel()
	testenv.NeedPickler(t)
	python := testenv.Setting(t, "DORMOUSE_TEST_TORCH_PYTHON", "Python with PyTorch")
	s := startWith(t, kernel.Config{Dir: t.TempDir(), Python: python})
	s.eval(t, `
import numpy as np, torch
grid = torch.zeros(500, 500); row = grid[1]; bits = {'row': row.view(torch.int32)}
net = torch.nn.Linear(2, 1); weights = net.state_dict(); copy = net.weight.detach().clone()
half, empty = torch.ones(2, dtype=torch.bfloat16), torch.zeros(0)
plain = np.zeros(2); alone = torch.zeros(2).numpy()
made = torch.zeros(2); of_tensor = made.numpy(); lent = np.zeros(4); of_array = torch.from_numpy(lent[2:])
pair = (lambda a: [torch.from_numpy(a), torch.from_numpy(a[1:])])(np.zeros(4))`)

	s, notes := s.restoreElsewhere(t)

	assert.Equal(t, []string{"These variables are or hold an array that no longer shares its memory, " +
		"so a write changes only the one array: `lent`, `of_tensor`, `pair`."}, notes)
	assert.Empty(t, s.eval(t, `
row[2] = 5
assert grid[1, 2] == 5 and grid.sum() == 5 and bits['row'][2] != 0
net(torch.ones(2)).backward(); torch.optim.SGD(net.parameters(), lr=1).step()
assert weights['weight'].equal(net.weight) and not copy.equal(net.weight)
assert half.tolist() == [1, 1] and empty.resize_(3).shape == (3,)`))
}

func TestViewThatIsLeftAloneIsSavedWithoutItsBase(t *testing.T) {
	t.Parallel()
	s := startScience(t)
	s.save(t, "import numpy as np\nbig = np.random.rand(500_000); head = big[:3]", newBlobs())
	blobs := newBlobs()
	s.save(t, "del big", blobs)
	assert.Less(t, blobs.added, 100_000)
}

func TestScienceValuesKeepWhatWasAddedToThem(t *testing.T) {
	t.Parallel()
	s := startScience(t)
	s.eval(t, logRuns+"\nimport typing, matplotlib.pyplot as plt, numpy as np, openpyxl, pandas as pd, pydantic, sympy")
	requireRestored(t, s, []restoreCase{
		{"a data frame", "df = pd.DataFrame({'n': [1, 2]}); df.name = 'sales'; df._by = 'me'; setattr(df, 'a' + 'b', 1); col = df['n']; raw = col.to_numpy()",
			"assert (df.name, df._by, df.ab) == ('sales', 'me', 1)\ncol[0] = 9\nassert df.n[0] == 1"},
		{"subclasses", `
class Table(pd.DataFrame):
    def __init__(self, *args): ran('table'); super().__init__(*args); self._source = 'db'
class Metres(np.ndarray):
    def __array_finalize__(self, _): ran('finalize'); self.unit = 'm'
table, lengths = Table({'n': [1]}), np.ones(2).view(Metres); lengths.unit = 'km'`,
			"assert (table._source, lengths.unit, runs('table'), runs('finalize')) == ('db', 'km', 1, 1) and table.n[0] == lengths[0]"},
		{"views in containers", "whole = np.zeros(4); halves = np.split(whole, 2); grid = {'all': np.zeros((2, 2))}; grid['row'] = grid['all'][1]",
			"halves[1][0] = grid['row'][0] = 5\nassert whole[2] == grid['all'][1, 0] == 5"},
		{"NumPy's generator", "from numpy.random import rand", "np.random.seed(5)\nassert rand() == np.random.RandomState(5).rand()"},
		{"NumPy's NaN", "gaps = {np.nan: 1}", "assert gaps[np.nan] == 1"},
		{"a sheet", "book = openpyxl.Workbook(); sheet = book.active; sheet['A1'] = 1; sheet.column_dimensions['A'].width = 30",
			"assert [sheet.column_dimensions[c].width for c in 'AB'] == [30, 13] and sheet.row_dimensions[3].height is None\nbook.save('b.xlsx')"},
		{"a generic model", `
T = typing.TypeVar('T')
class Box(pydantic.BaseModel, typing.Generic[T]):
    item: T
    @pydantic.field_validator('item')
    @classmethod
    def double(cls, v): ran('validator'); return v * 2
    @classmethod
    def __pydantic_init_subclass__(cls): ran('subclass')
    def model_post_init(self, _): ran('post')
box, ints = Box[int](item=1), pydantic.RootModel[list[int]]([1])`, `
assert isinstance(box, Box[int]) and isinstance(ints, pydantic.RootModel[list[int]]) and box.item == 2
assert runs('validator') == runs('subclass') == runs('post') == 1 and Box[int](item='1') == box and Box[str](item='a').item == 'aa'`},
		{"SymPy", "f, x = sympy.Function('f'), sympy.Symbol('x', real=True); slope = (f(x) ** 2).diff(x)",
			"assert slope == 2 * f(x) * sympy.Function('f')(x).diff(x) and slope.subs(f, sympy.sin).doit() == 2 * sympy.sin(x) * sympy.cos(x)"},
		{"options", `
import mpmath
pd.set_option('display.max_rows', 7); pd.options.display.float_format = lambda v: f'<{v}>'
rc = plt.rcParams; plt.style.use('ggplot'); rc['figure.dpi'] = 50; mpmath.mp.dps = 40
await __import__('asyncio').sleep(0)
np.set_printoptions(precision=2); np.seterr(divide='raise')`, `
assert pd.options.display.max_rows == 7 and '<1.5>' in repr(pd.Series([1.5])) and mpmath.mp.dps == 40
assert rc is plt.rcParams and rc['figure.dpi'] == 50 and rc['axes.facecolor'] == '#E5E5E5'
assert str(np.array([1 / 3])) == '[0.33]' and np.geterr()['divide'] == 'raise'`},
	})
}

func TestSettingsOfModulesComeBack(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.eval(t, "import asyncio, contextvars, csv, decimal, json, locale, logging, mimetypes, os, signal, socket, sqlite3, string, sys, time, warnings")
	requireRestored(t, s, []restoreCase{
		{"decimal, in a cell that awaits", "await asyncio.sleep(0)\ncontext = decimal.getcontext(); context.rounding = decimal.ROUND_HALF_UP",
			"assert str(decimal.Decimal('0.125').quantize(decimal.Decimal('0.01'))) == '0.13' and context is decimal.getcontext()"},
		{"a context variable", "user = contextvars.ContextVar('user', default=None)\nawait asyncio.sleep(0)\nuser.set('ann')", "assert user.get() == 'ann'"},
		{"logging", `
logging.basicConfig(level=logging.INFO, filename='log', filemode='w', format='%(name)s %(message)s')
log, shown = logging.getLogger('shop'), logging.StreamHandler(sys.stdout)
log.addHandler(shown); log.addFilter(lambda record: record.msg != 'secret'); logging.getLogger('loud').setLevel('ERROR')
log.info('one')`, `
log.info('two'); log.info('secret'); logging.getLogger('loud').warning('no')
assert open('log').read() == 'shop one\nshop two\n' and log.handlers == [shown] and shown.stream is sys.stdout`},
		{"warnings", "class Stale(Warning): pass\nwarnings.filterwarnings('error', 'old', Stale)",
			"try: warnings.warn('old', Stale)\nexcept Stale: pass\nelse: assert False"},
		{"the time zone", "os.environ['TZ'] = 'JST-9'; time.tzset()", "assert time.localtime(0).tm_hour == 9 and time.tzname[0] == 'JST'"},
		{"the process", `
csv.field_size_limit(10**7); csv.register_dialect('pipes', delimiter='|'); socket.setdefaulttimeout(3); os.umask(0o27)
locale.setlocale(locale.LC_CTYPE, 'C'); sys.argv = ['tool', '-v']; sqlite3.register_adapter(decimal.Decimal, str)
def on_alarm(*_): pass
signal.signal(signal.SIGALRM, on_alarm)`, `
assert (csv.field_size_limit(), csv.get_dialect('pipes').delimiter, socket.getdefaulttimeout(), os.umask(0o27)) == (10**7, '|', 3, 0o27)
assert (locale.setlocale(locale.LC_CTYPE), sys.argv, signal.getsignal(signal.SIGALRM)) == ('C', ['tool', '-v'], on_alarm)
assert sqlite3.connect(':memory:').execute('select ?', [decimal.Decimal(1)]).fetchone() == ('1',)`},
		{"patches", `
sleep, dumps = time.sleep, json.dumps
time.sleep = lambda _: sleep(0)
json.dumps = lambda value: dumps(value).upper()
string.api_key = 'k'; string.Template.shout = lambda self: self.template.upper()
from mimetypes import suffix_map
suffix_map['.x'] = '.y'`, `
time.sleep(999)
assert (json.dumps('a'), dumps('a'), string.api_key, string.Template('a').shout()) == ('"A"', '"a"', 'k', 'A')
assert suffix_map is mimetypes.suffix_map and suffix_map['.x'] == '.y'`},
	})
}

func TestWhatAValueOrASettingLacksIsNamed(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.eval(t, `
import functools, logging, string, threading
error = ValueError('kept'); error.__cause__ = KeyError(threading.Lock())
@functools.cache
def connect(): return threading.Lock()
connect(); string.lock = threading.Lock()
logging.getLogger('a').addHandler(logging.StreamHandler(open('log', 'w')))`)
	s, notes := s.restoreElsewhere(t)
	assert.Equal(t, []string{"These variables did not come back: `error.__cause__`, `connect.cache`, `string.lock` " +
		"(it holds a lock, which cannot be saved); `logging.getLogger('a').handlers` (it is or holds an open file)."}, notes)
	s.eval(t, "assert str(error) == 'kept' and connect()")
}

func TestACellsPatchesDoNotReachTheKernel(t *testing.T) {
	t.Parallel()
	const imports = "import ast, base64, builtins, contextlib, inspect, io, json, marshal, os, pickle, re, signal, socket, sys, threading, traceback\n"
	for name, patch := range map[string]string{
		"json":     "json.dumps = json.loads = json.JSONEncoder.encode = json.JSONDecoder.decode = json.encoder.encode_basestring = broken",
		"builtins": "builtins.len = builtins.open = builtins.isinstance = builtins.next = builtins.repr = builtins.compile = builtins.exec = broken",
		"modules": `for module in ast, base64, contextlib, inspect, marshal, os.path, pickle, re, signal, traceback:
    vars(module).update({name: broken for name, value in vars(module).items() if callable(value)})`,
		"classes": "socket.socket.sendall = socket.socket.recv_into = ast.NodeVisitor.visit = traceback.TracebackException.format = broken",
		"deleted": "del os.getpid, os.dup2, builtins.sorted, threading.enumerate",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startSaving(t)
			s.eval(t, imports+"def broken(*_, **__): raise RuntimeError('patched')\nkept = [1]\n"+patch)
			for range 2 {
				assert.Equal(t, "[1]", s.eval(t, "await local.send('hi')\nkept"))
				assert.Equal(t, []string{"hi"}, s.said)
				assert.Contains(t, s.run(t, "1 / 0").Error, "ZeroDivisionError")
				assert.JSONEq(t, `{"n": [1]}`, string(s.runAt(t, &recorder{}, "await runtime.finish({'n': kept})").Value))
				var notes []string
				s, notes = s.restoreElsewhere(t)
				assert.Empty(t, notes)
			}
		})
	}
}

const endlessHook = `
import time
class Endless:
    def __getstate__(self):
        open('stuck', 'w').close()
        sum(range(10**15))
endless, n = Endless(), [1]; endless.kept = 2`

func TestPicklingCodeThatNeverReturnsIsPassedOver(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.eval(t, endlessHook)
	s, notes := s.restoreElsewhere(t)
	assert.Empty(t, notes)
	assert.Equal(t, "(2, [1])", s.eval(t, "endless.kept, n"))
}

func TestASnapshotThatNobodyWaitsForStops(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	// As a library's code, this hook has all of the snapshot's time, which is more than the test's.
	s.LimitSnapshots(10*waitLimit, 0)
	id := s.after(t, `exec(compile("""
import time
class Endless:
    def __getstate__(self): open('stuck', 'w').close(); time.sleep(999)
""", 'library.py', 'exec'))
endless, n = Endless(), 1`)
	ctx, interrupt := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := s.Snapshot(ctx, id, newBlobs())
		failed <- err
	}()
	eventually(t, "the hook runs", func() bool {
		_, err := os.Stat(filepath.Join(s.workspace(), "stuck"))
		return err == nil
	})
	interrupt()
	require.ErrorIs(t, <-failed, context.Canceled)

	ctx, cancel := context.WithTimeout(t.Context(), waitLimit)
	defer cancel()
	outcome, err := s.Run(ctx, cell("n"), s.handle)
	require.NoError(t, err)
	assert.Equal(t, kernel.Outcome{Status: kernel.Completed, Output: "1", Ran: outcome.Ran}, outcome)
}

func TestExactNumbersKeepEveryDigit(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	s.eval(t, "from decimal import Decimal\nfrom fractions import Fraction")
	requireJSON(t, s, map[string]string{
		"{'n': Decimal('12345678901234567.89')}":                          `{"n":12345678901234567.89}`,
		"Decimal('1E-30'), Decimal('-1E+3'), Decimal('1.5E+999'), 10**30": `[0.000000000000000000000000000001,-1000,1.5e+999,1000000000000000000000000000000]`,
		"Fraction(-10**20 - 1, 8), Fraction(2), Fraction(1, 3), 0.1":      `[-12500000000000000000.125,2.0,0.3333333333333333,0.1]`,
		"{Decimal('0.10'): 1}":                                            `{"0.10":1}`,
	})

	d := &recorder{reply: `{"value": {"output": [12345678901234567.89, 1.50, 1e2]}}`}
	outcome := s.runAt(t, d, "got = await tools.pay(Decimal('0.30000000000000001'))\nchild = await runtime.result('h')\ngot, child.output")
	assert.Equal(t, "({'output': [12345678901234567.89, 1.5, 100.0]}, [Decimal('12345678901234567.89'), 1.5, 100.0])", outcome.Output, outcome.Error)
	assert.Contains(t, d.calls[0], "0.30000000000000001")
	s, _ = s.restoreElsewhere(t)
	requireJSON(t, s, map[string]string{"got['output'][0], got['output'][0] * 0.0": `[12345678901234567.89,0.0]`})
}

// Python 3.11 and a kernel of format 1 made the pickle, after the cell in testdata/format1.py.txt.
func TestASnapshotOfFormat1IsRestored(t *testing.T) {
	t.Parallel()
	index, err := os.ReadFile("testdata/format1.pickle")
	require.NoError(t, err)
	s, blobs := startSaving(t), newBlobs()
	hash, err := blobs.Put(t.Context(), index)
	require.NoError(t, err)
	manifest := fmt.Appendf(nil, `{"format": 1, "cells": 1, "sections": [[%q]]}`, hash)
	notes, err := s.Restore(t.Context(), kernel.Snapshot{Manifest: manifest}, blobs)
	require.NoError(t, err)

	check := "assert first is rows[0] and counts == {'a': 2, 'b': 1} and os.environ['SHOP'] == json.loads('\"north\"')"
	if s.eval(t, "import sys\nsys.version_info[:2]") == "(3, 11)" {
		assert.Empty(t, notes)
		check += "\nassert order == Order(Color.ROUGE) and kinds == [Order] and total(2) == 4 and type(late) is Late"
	}
	s.eval(t, check)
	s, notes = s.restoreElsewhere(t)
	assert.Empty(t, notes)
	s.eval(t, check)
}

func TestEveryNameThatFormat1CanHoldIsStillFound(t *testing.T) {
	t.Parallel()
	start(t).eval(t, `
import pickle
for module, names in {
    'api': 'Handle Local Receipt Record', 'runtime': 'Pending Result Runtime', 'tools': 'Error Text Tool Tools Unknown',
    'halt': 'Halted', 'modules': 'Module', 'pack': 'Packed', 'snapshot': 'Index', 'surroundings': 'Changes',
    'rebuild': 'array_view cached closed_file empty_cell fill_enum function module module_global register_all set_attributes skeleton workspace_code',
}.items():
    for name in names.split(): pickle.loads(f'c_dormouse.{module}\n{name}\n.'.encode())`)
}
