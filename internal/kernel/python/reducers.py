"""Says how to pickle what pickle refuses, and what cloudpickle would bring back subtly wrong."""

import contextvars
import copyreg
import functools
import gc
import io
import marshal
import os
import subprocess
import sys
import typing
import weakref
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from . import (
    api,
    builtin_types,
    classes,
    handles,
    pickler,
    pipes,
    rebuild,
    tensors,
    tracebacks,
    wire,
)
from .arrays import Arrays
from .classes import Call
from .instances import Attempt, Authorship, Shape
from .isolation import HookTimer

_FUNCTION_ATTRIBUTES = (
    "__name__",
    "__qualname__",
    "__module__",
    "__doc__",
    "__defaults__",
    "__kwdefaults__",
    "__annotations__",
    "__dict__",
)
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_STREAMS = {  # by the name of the file
    alias: name
    for number, name in enumerate(("stdin", "stdout", "stderr"))
    for alias in (number, f"<{name}>")
}
_VIEWS: dict[type, Any] = {
    type(view(mapping())): view
    for mapping in (dict, OrderedDict)
    for view in (mapping.keys, mapping.values, mapping.items, MappingProxyType)
}
_WEAK_MAPPINGS = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary)

# The modules of the classes that hold a library's settings, and those that have the one in use.
_SETTINGS = {
    "matplotlib": "matplotlib",
    "mpmath.ctx_mp": "mpmath",
    "numpy.random.mtrand": "numpy.random.mtrand",
}

Reducer = Callable[[Any, Attempt], Any]

# These would pickle without complaint, and come back cut off from what they stand for.
_UNSAVABLE = {
    "builtins.memoryview": "a view of another object's memory",
    "numpy.memmap": "an array mapped to a file",
    "tempfile.TemporaryDirectory": "a temporary directory",
}


class Unsavable(Exception):
    """The message says what the value is, such as "an open file"."""


class Reducers:
    """Serves one snapshot, and notes what its pickles will need."""

    def __init__(
        self,
        values: Collection[object],
        own: Iterable[str],
        assigned: set[str],
        workspace: PurePath,
        hook_timer: HookTimer,
        arrays: Arrays | None,
    ) -> None:
        """`own` names the modules that are saved by value. `workspace` is an anchor."""
        self.cells: set[str] = set()  # the file names of those whose code was pickled
        self.modules: set[str] = set()
        self.definitions = 0  # how many functions and classes went by value
        self.has_own_hashes = False  # whether any of those classes defines __hash__
        self._own = {"__main__", *own}
        self._assigned = assigned
        self._workspace = workspace
        self._folders = tracebacks.folders(workspace)
        self._hook_timer = hook_timer
        self._arrays = arrays
        self._attempt = Attempt()
        # By the class's id, as a metaclass can make it unhashable.
        self._reducers: dict[int, tuple[type, Reducer]] = {}
        self._once: dict[int, tuple[type, list[type]]] = {}
        self._singletons: dict[int, tuple[str, str]] = {}
        self._cloudpickle = pickler.module()
        self._fallback = self._cloudpickle and self._cloudpickle.Pickler(io.BytesIO())

        # By the id of their globals: what exec or importlib may have run code in, for a cell.
        self._scopes: dict[int, object] = {id(v): v for v in values if type(v) is dict}
        self._scopes |= {id(vars(v)): Call(vars, v) for v in values if type(v) is ModuleType}

    def begin(self, attempt: Attempt) -> None:
        """Is called before each value is pickled."""
        self._attempt = attempt

    def close(self) -> None:
        """Lets go of the values now. A buffer that is still held cannot be resized."""
        self._reducers.clear()
        if self._arrays:
            self._arrays.close()
        self._scopes.clear()

    def importable(self, obj: Any) -> bool:
        """Whether a new process finds this module, class or function by its name."""
        if isinstance(obj, ModuleType):
            return sys.modules.get(obj.__name__) is obj
        if obj.__module__ in self._own:
            return False
        found = _loaded_module(obj.__module__)
        for name in obj.__qualname__.split("."):
            found = getattr(found, name, None)
        return found is obj

    def reduce(self, obj: Any) -> Any:
        """Returns what Pickler.reducer_override does."""
        kind = type(obj)
        if issubclass(kind, type):
            return self._class(obj)
        if kind is FunctionType:
            return NotImplemented if self.importable(obj) else self._function(obj)
        if issubclass(kind, ModuleType) and self.importable(obj):
            self.modules.add(obj.__name__)
            return rebuild.module, (obj.__name__,)
        if id(kind) not in self._reducers:
            self._check_type(kind)
            self._reducers[id(kind)] = (kind, self._choose(kind))
        if singleton := self._singletons.get(id(obj)):
            return rebuild.module_global, singleton
        return self._reducers[id(kind)][1](obj, self._attempt)

    def _check_type(self, kind: type) -> None:
        home = str(kind.__module__)
        if what := _UNSAVABLE.get(f"{home}.{kind.__name__}"):
            raise Unsavable(what)
        is_savable = issubclass(kind, (api.Savable, wire.Number, Call))
        if home.startswith(f"{__package__}.") and not is_savable:
            raise Unsavable("a part of the kernel")
        # A copy of os.environ, of dataclasses.MISSING or of random's generator is not the real one.
        is_standard = home.partition(".")[0] in sys.stdlib_module_names and home != "builtins"
        if is_standard or home in _SETTINGS:
            home = _SETTINGS.get(home, home)
            for name, value in list(getattr(sys.modules.get(home), "__dict__", {}).items()):
                if type(value) is kind:
                    self._singletons[id(value)] = (home, name)

    def _choose(self, kind: type) -> Reducer:
        own: list[tuple[object, Reducer]] = [
            (CodeType, self._code),
            (MethodType, self._method),
            (ModuleType, self._unlisted_module),
            (_LRU_CACHE, self._cached),
            (typing.NewType, self._new_type),
        ]
        for known, reducer in own:
            if kind is known:
                return reducer
        if self._arrays and kind is self._arrays.ndarray:
            return functools.partial(self._arrays.reduce, None)
        if tensors.is_storage(kind):
            return functools.partial(tensors.reduce_storage, self._arrays)
        if (kind.__module__, kind.__name__) == ("datetime", "IsoCalendarDate"):
            return _iso_date
        table = self._fallback.dispatch_table if self._fallback else copyreg.dispatch_table
        if type(kind).__hash__ is not None and (
            registered := _STANDARD.get(kind) or table.get(kind)
        ):
            return lambda obj, _: registered(obj)
        wrote = functools.partial(tracebacks.is_agents, self._folders)
        agent = Authorship(wrote, self.importable, self._own, self._assigned)
        shape = Shape(kind, agent, self._hook_timer)
        if issubclass(kind, getattr(sys.modules.get("logging"), "Handler", ())):
            return functools.partial(self._handler, shape)
        if self._arrays and issubclass(kind, self._arrays.ndarray):
            return functools.partial(self._arrays.reduce, shape)
        if self._arrays and any(str(cls.__module__).startswith("pandas") for cls in kind.__mro__):
            return functools.partial(self._arrays.reduce_pandas, shape)
        return shape.reduce

    def _by_value(self) -> None:
        if not self._cloudpickle:
            raise Unsavable("a function or class, and cloudpickle is not installed")
        self.definitions += 1

    def _class(self, cls: Any) -> Any:
        if generic := classes.reduce_generic_model(cls, self.importable):
            return generic
        if self.importable(cls) or (cls.__module__ == "builtins" and not self._cloudpickle):
            return NotImplemented
        if cls.__module__ not in self._own and type(cls) in copyreg.dispatch_table:
            return NotImplemented  # Its library knows how, as for an undefined function of SymPy.
        self._by_value()
        self.has_own_hashes |= vars(cls).get("__hash__") is not None
        if classes.can_copy(cls):
            return classes.reduce(cls, self._once.setdefault(id(cls), (cls, []))[1])
        reduced = self._fallback.reducer_override(cls)
        if reduced is NotImplemented or len(reduced) == 2:  # such as the type of None
            self.definitions -= 1
            return reduced
        make, args, state, _, _, fill = reduced
        homes = tuple(sorted(self._own.intersection(c.__module__ for c in cls.__mro__)))
        return rebuild.skeleton, (make, cls.__bases__, args, homes), state, None, None, fill

    def _function(self, function: Any) -> Any:
        self._by_value()
        if function.__globals__ is vars(functools) and "registry" in vars(function):
            made = (function.__wrapped__,)
            registry = dict(function.registry)
            return functools.singledispatch, made, registry, None, None, rebuild.register_all
        in_cell = function.__globals__ is vars(sys.modules["__main__"])  # even one that cleared it
        home = "__main__" if in_cell else function.__globals__.get("__name__")
        make: Callable[..., object] = rebuild.function
        if getattr(sys.modules.get(home), "__dict__", None) is not function.__globals__:
            make = rebuild.function_in
            home = self._scopes.get(id(function.__globals__))
            if home is None or not self._attempt.saves_extra(function):
                return self._fallback.reducer_override(function)
        args = (function.__code__, home, function.__closure__)
        state = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
        return make, args, state, None, None, rebuild.set_attributes

    def _unlisted_module(self, module: ModuleType, _: Attempt) -> Any:
        """Is made before it is filled, as its functions need its globals."""
        self._by_value()
        state = {name: value for name, value in vars(module).items() if name != "__builtins__"}
        return rebuild.empty_module, (module.__name__,), state, None, None, rebuild.set_attributes

    def _code(self, code: CodeType, _: Attempt) -> Any:
        """cloudpickle drops the file name, by which the kernel knows a cell's code."""
        self._by_value()
        if tracebacks.is_cell(code.co_filename):
            self.cells.add(code.co_filename)
        marshalled = marshal.dumps(code, 2)  # Later formats vary with reference counts.
        for folder in self._folders:
            if code.co_filename.startswith(folder):
                file = code.co_filename.removeprefix(folder)
                return rebuild.workspace_code, (self._workspace, file, marshalled)
        return marshal.loads, (marshalled,)

    def _method(self, method: MethodType, _: Attempt) -> Any:
        if str(type(method.__self__).__module__).startswith(f"{__package__}."):
            return getattr, (method.__self__, method.__name__)
        return (
            self._fallback.dispatch_table[MethodType](method) if self._fallback else NotImplemented
        )

    def _new_type(self, new_type: Any, _: Attempt) -> Any:
        if self.importable(new_type):
            return NotImplemented
        return typing.NewType, (new_type.__name__, new_type.__supertype__), vars(new_type)

    def _cached(self, cached: Any, attempt: Attempt) -> Any:
        if self.importable(cached):
            return NotImplemented
        entries = _cache_entries(cached)
        if entries and not attempt.saves_extra(cached, "cache"):
            entries = []
        made_anew = ("cache_parameters", rebuild.SWITCH)
        attributes = {name: value for name, value in vars(cached).items() if name not in made_anew}
        made = (cached.__wrapped__, *cached.cache_parameters().values())
        return rebuild.remembering, made, [attributes, entries], None, None, rebuild.remember

    def _handler(self, shape: Shape, handler: Any, attempt: Attempt) -> Any:
        """A handler of logging gets a new lock. One for a file opens it again, to add to it."""
        attributes = vars(handler) | {"lock": None}
        if isinstance(handler, sys.modules["logging"].FileHandler):
            attributes["baseFilename"] = self._movable(handler.baseFilename)
            if handler.stream:
                attributes |= {"stream": None, "mode": "a"}
        return (*shape.copy(handler, attempt, attributes)[:-1], rebuild.fill_handler)

    def _movable(self, path: str) -> object:
        for folder in self._folders:
            if path.startswith(folder):
                return Call(os.path.join, self._workspace, path.removeprefix(folder))
        return path


def _loaded_module(name: object) -> object:
    """Also finds one that its package imports on first use, such as numpy.rec, recarray's home."""
    if type(name) is not str:
        return None
    if name not in sys.modules:
        package, _, child = name.rpartition(".")
        with suppress(Exception):
            getattr(sys.modules[package], child)
    return sys.modules.get(name)


def _cell(cell: CellType) -> Any:
    """As an object of its own, so that two closures go on sharing a variable."""
    try:
        state = {"cell_contents": cell.cell_contents}
    except ValueError:
        state = {}
    return rebuild.empty_cell, (), state, None, None, rebuild.set_attributes


def _file(file: Any) -> Any:
    if file.closed:  # Every `with open(...) as f` leaves one.
        return rebuild.closed_file, (getattr(file, "name", None), getattr(file, "mode", "r"))
    if type(file) is io.TextIOWrapper and getattr(file, "name", None) in _STREAMS:
        return rebuild.module_global, ("sys", _STREAMS[file.name])
    raise Unsavable("an open file")


def _popen(process: Any) -> Any:
    if process.returncode is None:
        raise Unsavable("a process that was still running")
    streams = handles.own_streams(process)
    if not all(map(pipes.is_settled, streams.values())):
        raise Unsavable("a process with a pipe that is still open")
    unread = {name: pipes.unread(stream) for name, stream in streams.items()}
    return handles.ended_popen, (type(process), handles.popen_state(process), unread)


def _weak_reference(reference: Any) -> Any:
    target = reference()  # An empty set that nothing holds gives a dead one.
    return weakref.ref, (Call(set) if target is None else target, reference.__callback__)


def _weak_proxy(proxy: Any) -> Any:
    """It hands on every lookup, so pickle would make a copy of what it stands for."""
    try:
        target = proxy.__reduce_ex__.__self__
    except ReferenceError:
        target = Call(set)
    return weakref.proxy, (target,)


def _iso_date(week: Any, _: Attempt) -> Any:
    """Its own __reduce__ gives a plain tuple."""
    date = sys.modules["datetime"].date
    return date.isocalendar, (date.fromisocalendar(*week),)


def _context_variable(variable: contextvars.ContextVar[Any]) -> Any:
    context = contextvars.copy_context()
    try:
        default = [contextvars.Context().run(variable.get)]
    except LookupError:
        default = []
    value = [context[variable]] if variable in context else None
    return (
        rebuild.context_variable,
        (variable.name, default),
        value,
        None,
        None,
        rebuild.set_variable,
    )


_STANDARD: dict[type, Callable[[Any], Any]] = {
    Call: lambda call: call.reduced,
    subprocess.Popen: _popen,
    CellType: _cell,
    contextvars.ContextVar: _context_variable,
    # It has a lock before Python 3.12.
    functools.cached_property: lambda p: (type(p), (p.func,), {"attrname": p.attrname}),
    weakref.ref: _weak_reference,
    **dict.fromkeys(weakref.ProxyTypes, _weak_proxy),
    **dict.fromkeys(_FILES, _file),
    **dict.fromkeys(_VIEWS, lambda view: (_VIEWS[type(view)], (builtin_types.viewed(view),))),
    **dict.fromkeys(_WEAK_MAPPINGS, lambda m: (type(m), (), None, None, iter([*m.items()]))),
}


_CacheEntry = tuple[list[Any], dict[str, Any], object]  # the arguments, the keywords and the result

_LRU_CACHE = type(functools.lru_cache(len))


def _cache_entries(cached: Any) -> list[_CacheEntry]:
    """Returns what a function under lru_cache remembers, with the least recently used first.

    Python has no way to list a cache, so this reads it as the garbage collector does.
    """
    info = cached.cache_info()
    if not info.currsize:
        return []
    held = gc.get_referents(cached)
    *_, table = (item for item in held if type(item) is dict and item is not vars(cached))
    *_, mark = (item for item in held if type(item) is object)
    if info.maxsize is None:
        pairs = list(table.items())
    else:  # Each link of its list gives a key, a result and the link's type.
        first = next(i for i, item in enumerate(held) if any(item is key for key in table))
        links = held[first : first + 3 * info.currsize]
        pairs = list(zip(links[::3], links[1::3], strict=True))
    typed = cached.cache_parameters()["typed"]
    return [(*_cache_arguments(key, mark, typed), result) for key, result in pairs]


def _cache_arguments(key: Any, mark: object, typed: bool) -> tuple[list[Any], dict[str, Any]]:
    """A key has the arguments, then the mark and each keyword with its value, then any types."""
    if type(key) is not tuple:
        return [key], {}
    count = next((i for i, item in enumerate(key) if item is mark), None)
    if count is None:
        return list(key[: len(key) // 2] if typed else key), {}
    rest = key[count + 1 :]
    if typed:
        rest = rest[: (len(rest) - count) // 3 * 2]
    return list(key[:count]), dict(zip(rest[::2], rest[1::2], strict=True))
