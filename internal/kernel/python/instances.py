"""Says how to pickle an object so that all of it comes back, and none of the agent's code runs.

Pickle itself calls the class of an exception again, fills a container through its __setitem__, and
drops what a library's __reduce__ does not know of. So where builtin_types.py knows an object's
base, the object is copied as it lies in memory. Otherwise its library rebuilds it, with the agent's
hooks out of sight. A __getstate__ or __reduce__ that the agent wrote is obeyed, unless it calls the
class.
"""

import copyreg
import dis
import enum
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from . import builtin_types, rebuild
from .isolation import HookTimer

_REDUCERS = ("__reduce_ex__", "__reduce__")
_STATE_HOOKS = ("__getstate__", "__setstate__")
_NEW_HOOKS = ("__getnewargs_ex__", "__getnewargs__")
_LOOKUPS = ("__getattr__", "__getattribute__")
_IDENTITY_HOOKS = ("__new__", "__class__", "__dict__", "__getattribute__")
_CHAIN = ("__cause__", "__context__")

SIMPLE = frozenset({type(None), bool, int, float, complex, str, bytes})
_VALUE_MODULES = ("datetime", "decimal", "fractions", "pathlib", "uuid")
_LEAF_DEPTH = 4

_new_object = vars(copyreg)["__newobj__"]  # Pickle knows it by its name.


@dataclass
class Attempt:
    """One pickling of one value. If it fails, the next does with less for one more class."""

    without_extras: frozenset[int] = frozenset()  # the ids of the classes that do with less
    suspect: int | None = None  # the id of the last class whose extras were saved
    left_out: list[str] = field(default_factory=list)

    def saves_extra(self, obj: object, *names: str) -> bool:
        """Says whether to save what an object can do without. If not, the model is told `names`."""
        if id(type(obj)) in self.without_extras:
            self.left_out += names
            return False
        self.suspect = id(type(obj))
        return True


class Authorship(NamedTuple):
    """Tells the agent's work from a library's."""

    wrote: Callable[[object], bool]  # of a function
    importable: Callable[[Any], bool]  # of a class
    modules: set[str]
    assigned: set[str]  # the attributes that cells have set on anything


class Shape:
    """What one snapshot knows of a class, and how it pickles that class's objects."""

    def __init__(self, kind: type, agent: Authorship, hook_timer: HookTimer) -> None:
        self.kind = kind
        self._agent = agent
        self._hook_timer = hook_timer
        self._base = builtin_types.base_of(kind)
        self._native = builtin_types.find(self._base)
        self._slots = builtin_types.slots(kind)
        self._classes = [cls for cls in kind.__mro__ if not builtin_types.is_native(cls)]
        self._own = [cls for cls in self._classes if cls.__module__ in agent.modules]
        self._hooked = rebuild.with_hooks(kind, self._own)
        self._hashes = self._defines("__hash__") and kind.__hash__ is not None
        self._has_agents_hooks = self._agent_wrote(
            *_REDUCERS, *_STATE_HOOKS, *_NEW_HOOKS, *_LOOKUPS
        )
        self._has_getstate = self._defines("__getstate__")
        self._own_state = self._agent_wrote(*_STATE_HOOKS)
        self._loads_in_c = self._can_load_in_c()
        self.reduce: Callable[[Any, Attempt], Any] = self._choose()

    def copy(self, obj: Any, attempt: Attempt, attributes: Any = None) -> Any:
        """Copies an object as it lies in memory. `attributes` stands in for its __dict__."""
        if attributes is None:
            attributes = builtin_types.attributes(obj)
        slots = builtin_types.read_slots(self._slots, obj)
        chain = slots and [name for name in _CHAIN if name in slots]
        if chain and not attempt.saves_extra(obj, *chain):
            slots = {name: value for name, value in slots.items() if name not in chain}
        # In a cycle, a set hashes the object before it has been filled.
        early = [_leaves(obj, attributes), _leaves(obj, slots)] if self._hashes else []
        made = self._blank(obj)
        if any(early):
            made = rebuild.blank, (self.kind, [*made[1][1:]], *early)
        content = self._content(obj)
        if content is None and attributes is None and not slots:
            return made
        return *made, (content, attributes, slots or None), None, None, rebuild.fill

    @property
    def can_be_view(self) -> bool:
        """Whether an array of this subclass is no more than its memory and its attributes."""
        return self._base.__module__ == "numpy" and not self._has_agents_hooks

    def view(self, array: Any, arguments: tuple[Any, ...]) -> Any:
        """Saves such an array as a view, given the arguments of rebuild.array_view."""
        made = ([*self._hooked], rebuild.array_view, *arguments, self.kind)
        held = (None, builtin_types.attributes(array), builtin_types.read_slots(self._slots, array))
        return rebuild.unhooked, made, held, None, None, rebuild.fill

    def _choose(self) -> Callable[[Any, Attempt], Any]:
        by_value = not self._agent.importable(self.kind)
        if self._native and by_value and issubclass(self.kind, enum.Enum):
            return self.copy
        if self._agent_wrote(*_REDUCERS):
            return self._by_agents_reduce
        if not self._native:
            return self._by_library
        is_exception = issubclass(self.kind, BaseException)
        if any(cls is not Counter for cls in self._defining(*_REDUCERS)):
            return self._by_library_if_need_be if is_exception else self._by_library
        if self._defines(*_STATE_HOOKS):
            return self._by_state if by_value else self._by_library
        if by_value:
            return self._plain if self._loads_in_c else self.copy
        # A library's own __new__ may look its objects up, as for a singleton.
        if self._base is object or self._defines(*_NEW_HOOKS):
            return lambda obj, attempt: NotImplemented
        return self.copy if self._classes or is_exception else self._by_library

    def _can_load_in_c(self) -> bool:
        """Whether pickle's own way to make and fill an object meets none of the class's code."""
        if self._base is not object or self._defines(*_IDENTITY_HOOKS):
            return False
        if self._defines("__setstate__"):
            return not self._hooked
        if self._slots and self._defines("__setattr__"):
            return False
        is_hidden = any(getattr(self.kind, n, None) is not slot for n, slot in self._slots.items())
        return not is_hidden and not self._defines("__getattr__")

    def _plain(self, obj: Any, attempt: Attempt) -> Any:
        """Is quicker than copy, but gives the object a __dict__ of its own, and only at the end."""
        has_dict = self.kind.__dictoffset__
        if has_dict and _holders_of_attributes(obj) > _ALONE:
            return self.copy(obj, attempt)
        attributes = obj.__dict__ if has_dict else {}
        slots = builtin_types.read_slots(self._slots, obj) if self._slots else {}
        if self._hashes and not SIMPLE.issuperset(map(type, (attributes | slots).values())):
            return self.copy(obj, attempt)
        state = attributes or None
        return _new_object, (self.kind,), (state, slots) if slots else state

    def _by_state(self, obj: Any, attempt: Attempt) -> Any:
        """Lets __getstate__ and __setstate__ see to the attributes."""
        if self._skips_hooks(obj, attempt):
            return self.copy(obj, attempt)
        if self._has_getstate:
            state = self._call(obj.__getstate__)
        else:
            slots = builtin_types.read_slots(self._python_slots, obj)
            state = builtin_types.attributes(obj) or None
            state = (state, slots) if slots else state
        others = self._unknown_to_library(obj, state, attempt)
        if self._loads_in_c and not others:
            return _new_object, (self.kind,), state
        hooked = [] if self._own_state else [*self._hooked]
        built_in = {n: d for n, d in self._slots.items() if n not in self._python_slots}
        held = [self._content(obj), None, builtin_types.read_slots(built_in, obj)]
        steps = [held, hooked, (state, None, None, None), others]
        return *self._blank(obj), steps, None, None, rebuild.complete

    def _by_agents_reduce(self, obj: Any, attempt: Attempt) -> Any:
        if self._skips_hooks(obj, attempt):
            return self.copy(obj, attempt)
        reduced = self._call(lambda: _reduced(obj))
        if self._native and self._constructs(reduced[0]) and attempt.saves_extra(obj):
            return self.copy(obj, attempt)
        return reduced

    def _by_library_if_need_be(self, obj: Any, attempt: Attempt) -> Any:
        return (
            self.copy(obj, attempt) if attempt.saves_extra(obj) else self._by_library(obj, attempt)
        )

    def _by_library(self, obj: Any, attempt: Attempt) -> Any:
        if not (self._hooked or self._has_agents_hooks or self._added(obj)):
            return NotImplemented
        reduced = self._call(lambda: _reduced(obj))
        if isinstance(reduced, str):
            return reduced
        make, arguments, state, items, pairs, setter = reduced
        others = self._unknown_to_library(obj, state, attempt)
        if not (self._hooked or others):
            return reduced
        hooked = [] if self._own_state else [*self._hooked]
        steps = [None, hooked, (state, items and [*items], pairs and [*pairs], setter), others]
        if self._hooked and not self._agent_wrote(*_NEW_HOOKS):  # whose result suits its __new__
            arguments = ([*self._hooked], make, *arguments)
            make = rebuild.unhooked
        return make, arguments, steps, None, None, rebuild.complete

    def _unknown_to_library(self, obj: Any, state: Any, attempt: Attempt) -> dict[str, Any] | None:
        if self._own_state or not (added := self._added(obj)):
            return None
        for part in state if type(state) is tuple else [state]:
            if type(part) is dict:
                kept = part.get("__dict__", part)
                added = {name: value for name, value in added.items() if name not in kept}
        return added if added and attempt.saves_extra(obj, *added) else None

    def _added(self, obj: Any) -> dict[str, Any]:
        """Returns the attributes that the agent gave it. A library may drop its own on purpose."""
        if not self._takes_attributes:
            return {}
        present = builtin_types.attributes(obj) or {}
        added = builtin_types.read_slots(self._own_slots, obj) if self._own_slots else {}
        if self._library_has_none:
            return added | present
        names = present.keys() & self._assigned
        if self._is_frame:
            names |= {n for n in present if n[:1] != "_" and not hasattr(self.kind, n)}
        return added | {name: present[name] for name in sorted(names)}

    @cached_property
    def _takes_attributes(self) -> bool:
        has_room = bool(self.kind.__dictoffset__ or self._own_slots)
        return has_room and not builtin_types.is_native(self.kind)

    @cached_property
    def _python_slots(self) -> dict[str, Any]:
        return {n: d for n, d in self._slots.items() if not builtin_types.is_native(d.__objclass__)}

    @cached_property
    def _own_slots(self) -> dict[str, Any]:
        return {n: d for n, d in self._slots.items() if any(d.__objclass__ is c for c in self._own)}

    @cached_property
    def _library_has_none(self) -> bool:
        """Whether the classes that pickle it have no __dict__, as with an array or a Fraction."""
        return not any(cls.__dictoffset__ for cls in self._defining(*_REDUCERS, *_STATE_HOOKS))

    @cached_property
    def _is_frame(self) -> bool:
        return any(cls.__module__ == "pandas.core.generic" for cls in self._classes)

    @cached_property
    def _assigned(self) -> set[str]:
        methods = [
            m for cls in self._own for value in vars(cls).values() for m in _functions(value)
        ]
        steps = (step for method in methods for step in dis.get_instructions(method))
        return self._agent.assigned | {step.argval for step in steps if step.opname == "STORE_ATTR"}

    def _blank(self, obj: Any) -> tuple[Any, tuple[Any, ...]]:
        assert self._native
        return self._base.__new__, (self.kind, *self._native.arguments(self._base, obj))

    def _content(self, obj: Any) -> Any:
        assert self._native
        return self._native.read(self._base, obj)

    def _skips_hooks(self, obj: object, attempt: Attempt) -> bool:
        return (
            bool(self._native)
            and self._hook_timer.has_timed_out(self.kind)
            and attempt.saves_extra(obj)
        )

    def _call(self, hook: Callable[[], Any]) -> Any:
        return self._hook_timer.call(self.kind, hook) if self._has_agents_hooks else hook()

    def _constructs(self, make: Any) -> bool:
        """Whether a __reduce__ that returns this would have the agent's code run at a restore."""
        if type(make) is MethodType:
            make = make.__func__
        if isinstance(make, type):
            return not builtin_types.is_native(make) and not self._agent.importable(make)
        return make is _new_object or self._agent.wrote(make)

    def _defining(self, *names: str) -> list[type]:
        """Returns the classes in Python that have any of these of their own."""
        return [
            cls
            for cls in self._classes
            if any(type(vars(cls).get(name)) not in _NOT_CODE for name in names)
        ]

    def _defines(self, *names: str) -> bool:
        return bool(self._defining(*names))

    def _agent_wrote(self, *names: str) -> bool:
        return any(self._agent.wrote(vars(cls).get(n)) for cls in self._classes for n in names)


def is_leaf(value: Any, depth: int = _LEAF_DEPTH) -> bool:
    """Whether it is the kind of value that hashes are made from, and leads back to nothing."""
    kind: Any = type(value)
    if kind in SIMPLE or issubclass(kind, enum.Enum):
        return True
    if str(kind.__module__).partition(".")[0] in _VALUE_MODULES:
        return True
    if not depth or kind.__hash__ in (None, object.__hash__):
        return False
    base = builtin_types.base_of(kind)
    if base not in (object, tuple, frozenset, str, int):
        return False
    held = [*base.__iter__(value)] if base in (tuple, frozenset) else []
    if kind is not base:
        held += (builtin_types.attributes(value) or {}).values()
        held += builtin_types.read_slots(builtin_types.slots(kind), value).values()
    return all(is_leaf(item, depth - 1) for item in held)


def _leaves(obj: object, held: dict[str, Any] | None) -> dict[str, Any] | None:
    if not held:
        return None
    if issubclass(type(obj), enum.Enum):  # Members can point at each other.
        return {name: value for name, value in held.items() if type(value) in SIMPLE}
    return {name: value for name, value in dict.items(held) if is_leaf(value)}


def _reduced(obj: object) -> Any:
    """Gives all six parts. The iterators may run the agent's code, so they are drained now."""
    reduced: Any = obj.__reduce_ex__(5)
    if isinstance(reduced, str):
        return reduced
    make, arguments, state, items, pairs, setter = (*reduced, None, None, None, None)[:6]
    return make, arguments, state, items and iter([*items]), pairs and iter([*pairs]), setter


def _functions(value: object) -> Iterator[FunctionType]:
    for function in (value.fget, value.fset) if type(value) is property else (value,):
        if type(function) is FunctionType:
            yield function


def _holders_of_attributes(obj: object) -> int:
    return sys.getrefcount(obj.__dict__)


_ALONE = _holders_of_attributes(Attempt())
_NOT_CODE = (type(None), type(vars(Attempt)["__dict__"]))
