"""Keeps a dict or a set whole when its keys' hashes depend on objects that lead back to it.

Pickle hashes each key as soon as it meets it, which in a cycle is before the key has been filled.
So such a container travels as a persistent id: the empty container, and then what it holds.
"""

from collections import Counter, OrderedDict, defaultdict
from contextlib import suppress
from typing import Any

from .classes import Call
from .instances import SIMPLE

_KINDS = frozenset({dict, set, defaultdict, OrderedDict, Counter})

Pid = tuple[Any, ...]


class Saver:
    """Serves one pickle."""

    def __init__(self) -> None:
        self._blanks: dict[int, Call] = {}

    def first(self, obj: Any) -> Pid | None:
        """Returns None for what pickle can be left to save."""
        kind = type(obj)
        if type(kind) is not type or kind not in _KINDS or SIMPLE.issuperset(map(type, obj)):
            return None
        if getattr(obj, "__dict__", None):
            return None
        blank = Call(kind, obj.default_factory) if kind is defaultdict else Call(kind)
        self._blanks[id(obj)] = blank
        return blank, [*obj], None if kind is set else [*obj.values()]

    def again(self, obj: object) -> Pid | None:
        blank = self._blanks.get(id(obj))
        return (blank,) if blank else None


class Loader:
    """Serves one pickle."""

    def __init__(self) -> None:
        self._met: list[Pid] = []

    def load(self, pid: Pid) -> object:
        if len(pid) > 1:
            self._met.append(pid)
            with suppress(Exception):  # Now if it can be, as a __setstate__ may read it.
                _fill(*pid)
        return pid[0]

    def finish(self) -> None:
        """Fills again each container that does not find its keys, now that they are whole."""
        for container, keys, values in self._met:
            if len(container) < len(keys) or not all(map(container.__contains__, keys)):
                container.clear()
                _fill(container, keys, values)


def _fill(container: Any, keys: list[object], values: list[object] | None) -> None:
    if values is None:
        container.update(keys)
    else:
        for key, value in zip(keys, values, strict=True):
            container[key] = value
