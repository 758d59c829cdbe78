package kernel_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
)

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
	requireSurvive(t, s, []survivor{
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
	requireSurvive(t, startSaving(t), []survivor{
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

func TestScienceValuesKeepWhatWasAddedToThem(t *testing.T) {
	t.Parallel()
	s := startScience(t)
	s.eval(t, logRuns+"\nimport typing, matplotlib.pyplot as plt, numpy as np, openpyxl, pandas as pd, pydantic, sympy")
	requireSurvive(t, s, []survivor{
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
	requireSurvive(t, s, []survivor{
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
	s, notes := s.reborn(t)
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
				assert.JSONEq(t, `{"n": [1]}`, string(s.runAt(t, &desk{}, "await runtime.finish({'n': kept})").Value))
				var notes []string
				s, notes = s.reborn(t)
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
	s, notes := s.reborn(t)
	assert.Empty(t, notes)
	assert.Equal(t, "(2, [1])", s.eval(t, "endless.kept, n"))
}

func TestASnapshotThatNobodyWaitsForStops(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	// As a library's code, this hook has all of the snapshot's time, which is more than the test's.
	s.LimitSnapshots(10*patience, 0)
	id := s.after(t, `exec(compile("""
import time
class Endless:
    def __getstate__(self): open('stuck', 'w').close(); time.sleep(999)
""", 'library.py', 'exec'))
endless, n = Endless(), 1`)
	ctx, interrupt := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := s.Snapshot(ctx, id, newShelf())
		failed <- err
	}()
	eventually(t, "the hook runs", func() bool {
		_, err := os.Stat(filepath.Join(s.workspace(), "stuck"))
		return err == nil
	})
	interrupt()
	require.ErrorIs(t, <-failed, context.Canceled)

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	outcome, err := s.Run(ctx, cell("n"), s.host)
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

	d := &desk{reply: `{"value": {"output": [12345678901234567.89, 1.50, 1e2]}}`}
	outcome := s.runAt(t, d, "got = await tools.pay(Decimal('0.30000000000000001'))\nchild = await runtime.result('h')\ngot, child.output")
	assert.Equal(t, "({'output': [12345678901234567.89, 1.5, 100.0]}, [Decimal('12345678901234567.89'), 1.5, 100.0])", outcome.Output, outcome.Error)
	assert.Contains(t, d.calls[0], "0.30000000000000001")
	s, _ = s.reborn(t)
	requireJSON(t, s, map[string]string{"got['output'][0], got['output'][0] * 0.0": `[12345678901234567.89,0.0]`})
}

// Python 3.11 and a kernel of format 1 made the pickle, after the cell in testdata/format1.py.txt.
func TestASnapshotOfFormat1IsRestored(t *testing.T) {
	t.Parallel()
	index, err := os.ReadFile("testdata/format1.pickle")
	require.NoError(t, err)
	s, blobs := startSaving(t), newShelf()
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
	s, notes = s.reborn(t)
	assert.Empty(t, notes)
	s.eval(t, check)
}
