"""Reads and writes the objects of built-in types and of their subclasses, past any override.

An object is what its built-in base holds, its slots and its __dict__.
"""

import functools
import gc
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, NamedTuple

from . import sets

_IMMUTABLE_TYPE = 1 << 8
_HEAP_TYPE = 1 << 9

# What an exception holds besides its plain members. The order matters: a cause hides the context.
_OF_EXCEPTIONS = ("args", "__context__", "__cause__", "characters_written")
# A group is made with the first two. The last is whatever lacked an attribute, and pickle drops it.
_NOT_OF_EXCEPTIONS = ("message", "exceptions", "obj")


class Native(NamedTuple):
    """How to copy what one built-in type holds. Each function first takes that type."""

    arguments: Callable[[Any, Any], tuple[Any, ...]] = lambda base, obj: ()  # for its __new__
    read: Callable[[Any, Any], Any] = lambda base, obj: None
    write: Callable[[Any, Any, Any], None] = lambda base, obj, content: None


def _items(base: Any, obj: Any) -> list[Any]:
    return list(base.__iter__(obj))


def _initialize(base: Any, obj: Any, arguments: Sequence[Any]) -> None:
    base.__init__(obj, *arguments)


def _write_pairs(base: Any, obj: Any, content: Sequence[list[Any]]) -> None:
    for key, value in zip(*content, strict=True):
        base.__setitem__(obj, key, value)


def _write_set(base: Any, obj: Any, content: Sequence[Any]) -> None:
    members, layout = content
    base.__init__(obj, members)
    sets.arrange(obj, members, layout)


def _write_property(base: Any, obj: Any, functions: list[Any]) -> None:
    # Given a getter's doc, a subclass would set it as an attribute.
    base.__init__(obj, *functions, "")


_VALUE = Native(arguments=lambda base, obj: base.__getnewargs__(obj))
_REDUCED = Native(arguments=lambda base, obj: base.__reduce__(obj)[1])
_CLOCK = Native(arguments=lambda base, obj: base.__reduce_ex__(obj, 5)[1])  # which has the fold
_ITEMS = Native(read=lambda base, obj: (_items(base, obj),), write=_initialize)
_PAIRS = Native(
    read=lambda base, obj: (list(base.keys(obj)), list(base.values(obj))), write=_write_pairs
)
_GROUP = Native(
    arguments=lambda base, obj: (base.message.__get__(obj), base.exceptions.__get__(obj))
)

# By name, so that nothing need be imported.
_NATIVES = {
    "builtins.object": Native(),
    **{f"builtins.{name}": _VALUE for name in ("int", "float", "complex", "str", "bytes", "tuple")},
    "builtins.frozenset": Native(
        arguments=lambda base, obj: (_items(base, obj),),
        read=_items,
        write=lambda base, obj, members: sets.check(obj, members),
    ),
    "builtins.list": _ITEMS,
    "builtins.set": Native(
        read=lambda base, obj: (_items(base, obj), sets.layout_of(obj)), write=_write_set
    ),
    "builtins.bytearray": Native(read=lambda base, obj: [base.copy(obj)], write=_initialize),
    "builtins.dict": _PAIRS,
    "builtins.property": Native(
        read=lambda base, obj: [vars(base)[name].__get__(obj) for name in ("fget", "fset", "fdel")],
        write=_write_property,
    ),
    "builtins.BaseExceptionGroup": _GROUP,
    "collections.OrderedDict": _PAIRS,
    "collections.defaultdict": _PAIRS,
    "collections.deque": Native(
        read=lambda base, obj: [_items(base, obj), base.maxlen.__get__(obj)], write=_initialize
    ),
    "datetime.date": _REDUCED,
    "datetime.datetime": _CLOCK,
    "datetime.time": _CLOCK,
    "datetime.timedelta": _REDUCED,
    "decimal.Decimal": _REDUCED,
}


def is_native(cls: type) -> bool:
    """Whether the class is written in C, and so may hold what no attribute shows."""
    if cls.__flags__ & _IMMUTABLE_TYPE or not cls.__flags__ & _HEAP_TYPE:
        return True
    new = vars(cls).get("__new__")
    return type(new) is BuiltinFunctionType and new.__self__ is cls


def base_of(cls: Any) -> Any:
    """Returns the native class that lays out its objects."""
    while not is_native(cls):
        cls = cls.__base__
    return cls


@functools.cache
def find(base: type) -> Native | None:
    if native := _NATIVES.get(f"{base.__module__}.{base.__name__}"):
        return native
    return Native() if issubclass(base, BaseException) and base.__module__ == "builtins" else None


def slots(cls: type) -> dict[str, Any]:
    """Returns the descriptors of what its objects hold outside their __dict__."""
    found: dict[str, Any] = {}
    for owner in cls.__mro__:
        members = {n: v for n, v in vars(owner).items() if type(v) is MemberDescriptorType}
        if not is_native(owner) or owner is defaultdict:
            found = {n: v for n, v in members.items() if v.__objclass__ is owner} | found
        elif issubclass(owner, BaseException) and owner.__module__ == "builtins":
            found = {n: v for n, v in members.items() if n not in _NOT_OF_EXCEPTIONS} | found
            found = {n: vars(owner)[n] for n in _OF_EXCEPTIONS if n in vars(owner)} | found
    return found


def read_slots(descriptors: dict[str, Any], obj: object) -> dict[str, Any]:
    values = {}
    for name, descriptor in descriptors.items():
        try:
            value = descriptor.__get__(obj)
        except AttributeError:
            continue
        # An OSError shows a filename that was set to None, and not one that was never set.
        if value is not None or not is_native(descriptor.__objclass__):
            values[name] = value
    return values


def write_slots(obj: object, values: dict[str, Any]) -> None:
    for name, value in values.items():
        for owner in type(obj).__mro__:
            descriptor: Any = vars(owner).get(name)
            if type(descriptor) in (MemberDescriptorType, GetSetDescriptorType):
                descriptor.__set__(obj, value)
                break


def attributes(obj: object) -> Any:
    """Returns its __dict__, or None."""
    return object.__getattribute__(obj, "__dict__") if type(obj).__dictoffset__ else None


def viewed(view: object) -> Any:
    """Returns the mapping behind a view or a proxy."""
    return gc.get_referents(view)[-1]
