"""Says how to pickle a class so that no metaclass, __init_subclass__ or __set_name__ runs again.

What they did is in the class's attributes, and all of those are saved.
"""

import abc
import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from . import builtin_types, rebuild

_MADE_WITH = ("__module__", "__slots__")
_CACHES = ("_abc_impl", "__slotnames__", "__annotate_func__")
_SETTABLE = ("__doc__", "__annotations__", "__abstractmethods__", "__type_params__")
_ABSTRACT = ("collections.abc", "numbers")
_METHODS = (FunctionType, staticmethod, classmethod, property, type(None), bool, int, str)


class Call:
    """Stands in a pickle for what a function returns when that is loaded."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self.reduced = (function, arguments)


def can_copy(cls: type) -> bool:
    """False where C code holds a part of the class, as for one of ctypes."""
    return not builtin_types.is_native(cls) and builtin_types.base_of(type(cls)) is type


def reduce(cls: Any, once: list[type]) -> Any:
    """`once` is empty, and the same for each call. A cycle can reduce a class twice."""
    attributes = {
        name: value
        for name, value in vars(cls).items()
        if name not in _CACHES and not _is_own_descriptor(value, cls)
    }
    if "__annotate_func__" in vars(cls):  # From Python 3.14. It holds the class's own dict.
        with suppress(Exception):
            attributes["__annotations__"] = cls.__annotations__
    body = {n: attributes.pop(n) for n in [*attributes] if n in _MADE_WITH or _is_guarded(cls, n)}
    body["__qualname__"] = cls.__qualname__
    # Methods go first, since the other attributes may hold a set of the class's own objects.
    methods = {name: value for name, value in attributes.items() if type(value) in _METHODS}
    virtual = sorted(_registry(cls), key=lambda c: c.__qualname__)
    made = (once, type(cls), cls.__name__, [*cls.__bases__], body)
    first = [Call(rebuild.set_on_class, cls, methods)]
    first += [Call(base.register, cls) for base in _registered_with(cls)]
    state = [first, attributes, virtual]
    return rebuild.blank_class, made, state, None, None, rebuild.fill_class


def reduce_generic_model(cls: type, importable: Callable[[Any], bool]) -> Any:
    """Pydantic puts a class such as Page[int] in its module only when something asks for it."""
    generic = vars(cls).get("__pydantic_generic_metadata__")
    if generic and generic["origin"] and importable(generic["origin"]):
        return operator.getitem, (generic["origin"], generic["args"])
    return None


def _registry(cls: type) -> list[type]:
    """Returns the classes that were given to its `register`."""
    references = vars(abc)["_get_dump"](cls)[0] if "_abc_impl" in vars(cls) else ()
    return [found for reference in references if (found := reference()) is not None]


def _registered_with(cls: type) -> list[Any]:
    """Returns the standard abstract classes of which it is a virtual subclass."""
    return [
        base
        for module in _ABSTRACT
        for base in getattr(sys.modules.get(module), "__dict__", {}).values()
        if type(base) is abc.ABCMeta and any(found is cls for found in _registry(base))
    ]


def _is_own_descriptor(value: Any, cls: type) -> bool:
    return type(value) in (MemberDescriptorType, GetSetDescriptorType) and value.__objclass__ is cls


def _is_guarded(cls: type, name: str) -> bool:
    """Whether to set this attribute would call a setter of the metaclass."""
    found = (vars(meta)[name] for meta in type.mro(type(cls)) if name in vars(meta))
    return name not in _SETTABLE and hasattr(type(next(found, None)), "__set__")
