"""Says how to pickle what pickle refuses, and what cloudpickle would bring back subtly wrong."""

import functools
import gc
import io
import marshal
import os
import sys
import typing
from collections import Counter
from collections.abc import Iterable
from enum import EnumMeta
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from . import api, cloud, rebuild, tracebacks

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
_DICT_VIEWS: dict[type, Any] = {
    type(view({})): view for view in (dict.keys, dict.values, dict.items)
}
_LRU_CACHE = type(functools.lru_cache(len))
_HOOKS = (
    "__reduce_ex__",
    "__reduce__",
    "__getstate__",
    "__getnewargs_ex__",
    "__getnewargs__",
    "__getattr__",
    "__getattribute__",
)

# These would pickle without complaint, and come back cut off from what they stand for.
_DECEPTIVE = {
    "builtins.memoryview": "a view of another object's memory",
    "numpy.memmap": "an array mapped to a file",
    "tempfile.TemporaryDirectory": "a temporary directory",
}


class Unsavable(Exception):
    """The message says what the value is, such as "an open file"."""


class Intrusive(BaseException):
    """Pickling would run a cell's own code, which might change the value or never end."""


class Reducers:
    """Serves one snapshot, and notes what its pickles will need."""

    def __init__(
        self, values: Iterable[object], own: Iterable[str], workspace: PurePath, in_fork: bool
    ) -> None:
        """`own` names the modules that are saved by value. `workspace` is an anchor."""
        self.cells: set[str] = set()  # the file names of those whose code was pickled
        self.modules: set[str] = set()
        self.definitions = 0  # how many functions and classes went by value
        self._own = {"__main__", *own}
        self._workspace = workspace
        self._folders = (f"{workspace}/", f"{os.path.realpath(workspace)}/")
        self._in_fork = in_fork
        self._vetted: set[type] = set()
        self._singletons: dict[int, tuple[str, str]] = {}
        self._cloudpickle = cloud.module()
        self._fallback = self._cloudpickle and self._cloudpickle.Pickler(io.BytesIO())

        self._ndarray = getattr(sys.modules.get("numpy"), "ndarray", None)
        arrays: dict[int, Any] = {id(v): v for v in values if type(v) is self._ndarray}
        self._memory_users = Counter(id(a if a.base is None else a.base) for a in arrays.values())

    def importable(self, obj: Any) -> bool:
        """Whether a new process finds this module, class or function by its name."""
        if isinstance(obj, ModuleType):
            return sys.modules.get(obj.__name__) is obj
        if obj.__module__ in self._own:
            return False
        found: object = sys.modules.get(obj.__module__)
        for name in obj.__qualname__.split("."):
            found = getattr(found, name, None)
        return found is obj

    def reduce(self, obj: Any) -> Any:
        """Returns what Pickler.reducer_override does."""
        kind = type(obj)
        if issubclass(kind, type):
            return NotImplemented if self.importable(obj) else self._class(obj)
        if kind is FunctionType:
            return NotImplemented if self.importable(obj) else self._function(obj)
        if issubclass(kind, ModuleType) and self.importable(obj):
            self.modules.add(obj.__name__)
            return rebuild.module, (obj.__name__,)
        if kind not in self._vetted:
            self._vet(kind)
        if singleton := self._singletons.get(id(obj)):
            return rebuild.module_global, singleton
        if kind is self._ndarray:
            return self._array(obj)
        if kind is CodeType:
            return self._code(obj)
        if kind is MethodType and type(obj.__self__).__module__.startswith(f"{__package__}."):
            return getattr, (obj.__self__, obj.__name__)
        if kind is _LRU_CACHE and not self.importable(obj):
            return rebuild.cached, (obj.__wrapped__, *obj.cache_parameters().values())
        if kind is typing.NewType and not self.importable(obj):
            return kind, (obj.__name__, obj.__supertype__), vars(obj)
        if reduced := _reduce_standard(obj):
            return reduced
        reducer = self._fallback and self._fallback.dispatch_table.get(kind)
        return reducer(obj) if reducer else NotImplemented

    def _vet(self, kind: type) -> None:
        if what := _DECEPTIVE.get(f"{kind.__module__}.{kind.__name__}"):
            raise Unsavable(what)
        if kind.__module__.startswith(f"{__package__}.") and not issubclass(kind, api.Savable):
            raise Unsavable("a part of the kernel")
        if not self._in_fork and any(self._is_agents(getattr(kind, h, None)) for h in _HOOKS):
            raise Intrusive
        # A copy of os.environ, of dataclasses.MISSING or of random's generator is not the real one.
        home = kind.__module__
        if home.partition(".")[0] in sys.stdlib_module_names and home != "builtins":
            for name, value in list(getattr(sys.modules.get(home), "__dict__", {}).items()):
                if type(value) is kind:
                    self._singletons[id(value)] = (home, name)
        self._vetted.add(kind)

    def _is_agents(self, method: object) -> bool:
        filename = method.__code__.co_filename if isinstance(method, FunctionType) else ""
        return tracebacks.is_cell(filename) or filename.startswith(self._folders)

    def _by_value(self) -> None:
        if not self._cloudpickle:
            raise Unsavable("a function or class, and cloudpickle is not installed")
        self.definitions += 1

    def _class(self, cls: Any) -> Any:
        if cls.__module__ == "builtins" and not self._cloudpickle:
            return NotImplemented
        self._by_value()
        reduced = self._fallback.reducer_override(cls)
        if reduced is NotImplemented or len(reduced) == 2:  # such as the type of None
            self.definitions -= 1
            return reduced
        make, args, state, _, _, fill = reduced
        if isinstance(cls, EnumMeta):
            # cloudpickle drops aliases, and what the enum's __init__ gave to its members.
            extras = {}
            for name, member in list[tuple[str, Any]](cls.__members__.items()):
                args[3][name] = member.value
                state[0].pop(name, None)
                extras[name] = {k: v for k, v in vars(member).items() if not k.endswith("_")}
            return make, args, (fill, state, extras), None, None, rebuild.fill_enum
        if "__slots__" in vars(cls) and not issubclass(cls, tuple):
            args[3]["__slots__"] = cls.__slots__  # They count only in the body of the class.
        homes = tuple(sorted(self._own.intersection(c.__module__ for c in cls.__mro__)))
        return rebuild.skeleton, (make, cls.__bases__, args, homes), state, None, None, fill

    def _function(self, function: Any) -> Any:
        self._by_value()
        if function.__globals__ is vars(functools) and "registry" in vars(function):
            made, registry = (function.__wrapped__,), dict(function.registry)
            return functools.singledispatch, made, registry, None, None, rebuild.register_all
        home = function.__globals__.get("__name__")
        if getattr(sys.modules.get(home), "__dict__", None) is not function.__globals__:
            return self._fallback.reducer_override(function)
        args = (function.__code__, home, function.__closure__)
        state = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
        return rebuild.function, args, state, None, None, rebuild.set_attributes

    def _code(self, code: CodeType) -> Any:
        """cloudpickle drops the file name, by which tracebacks and halts know a cell's code."""
        self._by_value()
        if tracebacks.is_cell(code.co_filename):
            self.cells.add(code.co_filename)
        marshalled = marshal.dumps(code, 2)  # Later formats vary with reference counts.
        for folder in self._folders:
            if code.co_filename.startswith(folder):
                file = code.co_filename.removeprefix(folder)
                return rebuild.workspace_code, (self._workspace, file, marshalled)
        return marshal.loads, (marshalled,)

    def _array(self, array: Any) -> Any:
        """Keeps two variables that share a NumPy array's memory from coming back as copies."""
        base = array.base
        if type(base) is not type(array) or self._memory_users[id(base)] < 2:
            return NotImplemented
        if not base.flags.forc or base.dtype.hasobject or not array.size:
            return NotImplemented
        offset = array.__array_interface__["data"][0] - base.__array_interface__["data"][0]
        layout = (offset, array.shape, array.dtype, array.strides, array.flags.writeable)
        return rebuild.array_view, (base, *layout)


def _reduce_standard(obj: Any) -> Any:
    """Reduces the few types of the standard library that need it, or else returns None."""
    kind = type(obj)
    if kind is CellType:  # As an object of its own, so that two closures go on sharing a variable.
        try:
            state = {"cell_contents": obj.cell_contents}
        except ValueError:
            state = {}
        return rebuild.empty_cell, (), state, None, None, rebuild.set_attributes
    if kind is functools.cached_property:  # It has a lock before Python 3.12.
        return kind, (obj.func,), {"attrname": obj.attrname}
    if kind in _DICT_VIEWS:
        return _DICT_VIEWS[kind], tuple(gc.get_referents(obj))
    if kind in _FILES:
        if obj.closed:  # Every `with open(...) as f` leaves one.
            return rebuild.closed_file, (getattr(obj, "name", None), getattr(obj, "mode", "r"))
        if kind is io.TextIOWrapper and getattr(obj, "name", None) in _STREAMS:
            return rebuild.module_global, ("sys", _STREAMS[obj.name])
        raise Unsavable("an open file")
    return None
