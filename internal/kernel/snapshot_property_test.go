package kernel_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
)

// graphTools makes and describes the objects of a random program. It reads them through their
// built-in bases, so it runs none of their hooks.
const graphTools = `
globals().clear(); __name__ = '__main__'
import abc, collections as c, datetime, decimal, os
def ran():
    with open('ran', 'a') as log: log.write('.')
class Meta(abc.ABCMeta):
    def __init__(cls, *args): ran(); super().__init__(*args)
    def __call__(cls, *args): ran(); return super().__call__(*args)
    def __setattr__(cls, name, value): name == '__slotnames__' or ran(); super().__setattr__(name, value)
class Named:
    def __set_name__(self, owner, name): ran()
ARGUMENTS = {
    c.defaultdict: [list], c.deque: [[1], 5], tuple: [[1, []]], frozenset: ['ab'], str: ['text'], bytes: [b'x'],
    int: [7], float: [0.5], bytearray: [b'x'], OSError: [2, 'gone', 'file'], Exception: ['why', 1],
    datetime.date: [2020, 1, 2], decimal.Decimal: ['1.10'],
}
BASES = [c.OrderedDict, *ARGUMENTS, dict, list, set, object]
def base_of(obj): return next(base for base in BASES if base in type(obj).__mro__)
def make(cls, tag):
    obj = cls(*next((args for base, args in ARGUMENTS.items() if base in cls.__mro__), []))
    try: obj.tag = tag
    except AttributeError: pass
    return obj
def link(how, a, b):
    try: exec(how, {'a': a, 'b': b})
    except (AttributeError, TypeError, IndexError, KeyError, ValueError): pass
def describe():
    nodes = [value for name, value in globals().items() if name[0] in 'vC' and name[1:].isdigit()] + unnamed
    names = {id(node): f'#{i}' for i, node in enumerate(nodes)}
    def name(value):
        if id(value) in names: return names[id(value)]
        if type(value) in (list, tuple): return [*map(name, value)]
        return repr(value) if type(value) in (int, str, type(None)) else type(value).__name__
    for node in nodes:
        base, held = base_of(node), []
        if issubclass(base, dict):
            held = [(name(k), name(v), dict.__contains__(node, k)) for k, v in base.items(node)]
        elif base in (set, frozenset):
            held = sorted(str((name(k), base.__contains__(node, k))) for k in base.__iter__(node))
        elif base in (list, tuple, c.deque):
            held = [*map(name, base.__iter__(node))]
        elif base is not object:
            held = base.__str__(node) if issubclass(base, Exception) else base.__repr__(node)
        try: attributes = dict(object.__getattribute__(node, '__dict__'))
        except AttributeError: attributes = {}
        for key in 'tag', 'peer', 'default_factory', 'maxlen', '__cause__', '__bases__':
            try: attributes[f'.{key}'] = object.__getattribute__(node, key)
            except AttributeError: pass
        attributes.pop('__slotnames__', None)
        print(name(node), name(type(node)), held, sorted((str(k), str(name(v))) for k, v in attributes.items()))
    print(os.path.getsize('ran'), 'hooks have run')
ran()
`

var (
	graphBases = strings.Fields(`object object dict list set c.OrderedDict c.defaultdict c.Counter c.deque c.UserDict c.UserList c.ChainMap
		tuple frozenset str bytes int float bytearray Exception OSError KeyError datetime.date decimal.Decimal`)
	graphHooks = []string{
		"def __new__(cls, *args): ran(); new = super().__new__; return new(cls) if new is object.__new__ else new(cls, *args)",
		"def __init__(self, *args): ran(); init = super().__init__; getattr(init, '__objclass__', 0) is object or init(*args)",
		"def __setattr__(self, name, value): ran(); super().__setattr__(name, value)",
		"def __getattr__(self, name): ran(); raise AttributeError(name)",
		"def __setitem__(self, key, value): ran(); super().__setitem__(key, [value])",
		"def append(self, value): ran(); super().append([value])",
		"def extend(self, values): ran(); super().extend(values)",
		"def add(self, value): ran(); super().add(value)",
		"def items(self): ran(); return []",
		"def __iter__(self): ran(); return iter([])",
		"def __init_subclass__(cls): ran(); cls.child = True",
		"def __hash__(self): return hash(object.__getattribute__(self, 'tag'))\n    def __eq__(self, other): return self is other",
		"def __reduce__(self): return type(self), ()",
		"shadow = property(lambda self: 0, lambda self, value: ran())",
		"named = Named()",
	}
	graphPlain = []string{"[]", "{}", "set()", "([],)", "float('nan')", "c.Counter()", "c.deque()", "ValueError()"}
	graphLinks = []string{
		"a.peer = b", "a.other = b", "a.append(b)", "a.add(b)", "a[b] = a", "a['key'] = b", "a.__cause__ = b",
		"type(a).held = b", "type(a).every = {b}", "vars(a)['shadow'] = b",
	}
)

// drawGraph writes a program that defines classes with hooks, and links objects of them.
func drawGraph(t *rapid.T) string {
	var code strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&code, format+"\n", args...) }
	bases, objects := graphBases, graphPlain
	for i := range rapid.IntRange(4, 12).Draw(t, "classes") {
		base := rapid.SampledFrom(bases).Draw(t, "base")
		line("class C%d(%s%s):", i, base, rapid.SampledFrom([]string{"", "", ", metaclass=Meta"}).Draw(t, "meta"))
		slots := fmt.Sprintf("__slots__ = () if %s.__itemsize__ else ('tag', 'peer')", base)
		line("    %s", rapid.SampledFrom([]string{"pass", slots}).Draw(t, "slots"))
		for _, hook := range rapid.SliceOfNDistinct(rapid.SampledFrom(graphHooks), 0, 6, rapid.ID).Draw(t, "hooks") {
			line("    %s", hook)
		}
		bases = append([]string{fmt.Sprint("C", i)}, bases...)
		objects = append([]string{fmt.Sprintf("make(C%d, TAG)", i)}, objects...)
	}
	line("unnamed = []")
	var nodes []string
	hidden := 0
	for i, object := range rapid.SliceOfN(rapid.SampledFrom(objects), 10, 30).Draw(t, "objects") {
		object = strings.ReplaceAll(object, "TAG", fmt.Sprint(i))
		if rapid.Bool().Draw(t, "named") {
			line("v%d = %s", i, object)
			nodes = append(nodes, fmt.Sprint("v", i))
		} else {
			line("unnamed.append(%s)", object)
			nodes = append(nodes, fmt.Sprintf("unnamed[%d]", hidden))
			hidden++
		}
	}
	node := rapid.SampledFrom(nodes)
	for _, how := range rapid.SliceOfN(rapid.SampledFrom(graphLinks), 30, 90).Draw(t, "links") {
		line("link(%q, %s, %s)", how, node.Draw(t, "from"), node.Draw(t, "to"))
	}
	line("unnamed = globals().pop('unnamed')") // Last, so that the variables own what they share with it.
	return code.String()
}

func TestRandomClassesAndGraphsComeBackAsTheyWere(t *testing.T) {
	t.Parallel()
	s := startSaving(t)
	replace := func(rt *rapid.T) {
		require.NoError(rt, s.Kill(t.Context()))
		var err error
		s.Kernel, err = s.bench.Start(t.Context(), "alice")
		require.NoError(rt, err)
	}
	run := func(rt *rapid.T, code string) (id, output string) {
		c := cell(code)
		outcome := s.runCell(t, c)
		require.Equal(rt, kernel.Completed, outcome.Status, outcome.Error)
		return c.ID, outcome.Output
	}
	seeded.Check(t, func(rt *rapid.T) {
		program := drawGraph(rt)
		rt.Log(program)
		id, before := run(rt, graphTools+program+"describe()")
		for range 2 {
			blobs := newBlobs()
			snapshot, err := s.Snapshot(t.Context(), id, blobs)
			require.NoError(rt, err)
			replace(rt)
			notes, err := s.Restore(t.Context(), snapshot, blobs)
			require.NoError(rt, err)
			require.Empty(rt, withoutSetOrder(notes))
			var after string
			id, after = run(rt, "describe()")
			require.Equal(rt, before, after)
		}
	})
}
