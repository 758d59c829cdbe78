"""What cells have replaced in installed modules and in their classes, such as json.dumps.

While the kernel works between cells it has the originals back. A snapshot saves the patches.
"""

import ast
import builtins
import functools
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from . import builtin_types, unpatched

T = TypeVar("T")

# What the modules that the kernel imports call in their turn.
_INDIRECT = (
    "asyncio.base_events asyncio.events asyncio.tasks base64 binascii collections contextlib"
    " copyreg genericpath importlib.util pathlib textwrap tokenize"
)
_CONTAINERS = (list, dict, set)
_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
_ABSENT: Any = object()


class Place(NamedTuple):
    owner: Any  # a module or a class
    name: str

    def __str__(self) -> str:
        is_class = isinstance(self.owner, type)
        path = (
            [self.owner.__module__, self.owner.__qualname__] if is_class else [self.owner.__name__]
        )
        return ".".join([*path, self.name])

    def read(self) -> Any:
        return vars(self.owner).get(self.name, _ABSENT)

    def write(self, value: object) -> None:
        setter: Any = type if isinstance(self.owner, type) else object
        if value is not _ABSENT:
            setter.__setattr__(self.owner, self.name, value)
        elif self.name in vars(self.owner):
            setter.__delattr__(self.owner, self.name)


class Originals:
    """The modules and classes that the kernel needs, as they were before any cell ran."""

    def __init__(self) -> None:
        self._owners = [*_needed_by_the_kernel()]
        self._dicts = [_dict_of(owner) for owner in self._owners]
        self._originals = [attributes.copy() for attributes in self._dicts]
        self._latest = self._originals.copy()
        self._values = gc.get_referents(*self._dicts)

    def put_back(self) -> dict[Place, object]:
        """Returns what it has taken out."""
        # This runs after every cell. Listing all the values at once is several times quicker than
        # comparing the dicts.
        if _is_unchanged(gc.get_referents(*self._dicts), self._values):
            return {}
        patches = {}
        for i, live in enumerate(self._dicts):
            if not _is_unchanged(live, self._latest[i]):
                patches.update(_put_back(self._owners[i], live.copy(), self._originals[i]))
                self._latest[i] = live.copy()
        self._values = gc.get_referents(*self._dicts)
        return patches


@functools.cache
def originals() -> Originals:
    """The launcher calls this first, so that its kernels need not each take the time."""
    return Originals()


def _dict_of(owner: Any) -> Any:
    return builtin_types.viewed(vars(owner)) if isinstance(owner, type) else vars(owner)


def _is_unchanged(now: object, before: object) -> bool:
    try:
        return now == before  # Lists and dicts compare their values by identity first.
    except Exception:
        return False


def _put_back(owner: Any, live: dict[str, Any], originals: dict[str, Any]) -> dict[Place, object]:
    inherited = owner.__mro__[1:] if isinstance(owner, type) else ()
    replaced = [
        name
        for name, original in originals.items()
        if live.get(name, _ABSENT) is not original and _is_code(original)
    ]
    replaced += [
        name
        for name in live.keys() - originals.keys()
        if any(_is_code(vars(base).get(name)) for base in inherited)
    ]
    for name in replaced:
        Place(owner, name).write(originals.get(name, _ABSENT))
    return {Place(owner, name): live.get(name, _ABSENT) for name in replaced}


class Patches:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.assigned: set[str] = set()  # the attributes that cells have set on anything
        self._namespace = namespace
        self._originals = originals()
        self._originals.put_back()  # The first look copies pages. A spare kernel has time for that.
        self._suspended: dict[Place, object] = {}
        self._in_force = False
        self._named: dict[Place, None] = {}  # those that a cell's code changes, in order

    def without(self, work: Callable[[], T]) -> T:
        """Does the kernel's own work. Unlike a `with`, this needs nothing that can be patched."""
        self._suspend()
        try:
            return work()
        finally:
            if threading.active_count() > 1:  # A cell's threads run on.
                self._apply()

    def within(self, work: Callable[[], T]) -> T:
        """Runs a cell's code, from inside `without`."""
        self._apply()
        try:
            return work()
        finally:
            self._suspend()

    def note(self, cell: ast.Module) -> None:
        """Learns from the code of a cell that has run what it may have changed."""
        for node in ast.walk(cell):
            if isinstance(node, ast.ImportFrom):
                module = sys.modules.get(node.module or "")
                for alias in node.names:
                    self._note_container(module, alias.name)
            elif target := _assigned(node):
                owner, name = target
                self._note(self._resolve(owner), name)
                if not (isinstance(owner, ast.Name) and owner.id == "self"):
                    self.assigned.add(name)
            elif isinstance(mutated := _mutated(node), ast.Attribute):
                self._note_container(self._resolve(mutated.value), mutated.attr)

    def made(self, is_agents: Callable[[object], bool]) -> dict[Place, object]:
        """Returns the patches to save. Those that a library makes, it will make again."""
        named = {place: self._suspended.get(place, place.read()) for place in self._named}
        own = {place: value for place, value in self._suspended.items() if is_agents(value)}
        return {place: value for place, value in (named | own).items() if value is not _ABSENT}

    def restore(self, place: Place, value: Any) -> object:
        """Returns what is then in that place. A container is filled, as others may hold it too."""
        self._named[place] = None
        present = place.read()
        if type(value) in _CONTAINERS and type(present) is type(value) and present is not value:
            present.clear()
            (present.extend if type(value) is list else present.update)(value)
            return present
        self._suspended[place] = value
        return value

    def _suspend(self) -> None:
        if self._in_force:
            self._suspended.update(self._originals.put_back())
        self._in_force = False

    def _apply(self) -> None:
        for place, value in self._suspended.items():
            place.write(value)
        self._suspended.clear()
        self._in_force = True

    def _note(self, owner: object, name: str) -> None:
        # The kernel sets the streams for each cell, and environment.py has the rest of sys.
        is_kept = owner is sys and name.startswith(("std", "path", "modules", "meta_path", "argv"))
        if not is_kept and _is_installed(owner):
            self._named[Place(owner, name)] = None

    def _note_container(self, owner: object, name: str) -> None:
        if _is_installed(owner) and type(Place(owner, name).read()) in _CONTAINERS:
            self._note(owner, name)

    def _resolve(self, node: ast.expr) -> object:
        """Returns the module or class that a dotted name stands for. It runs no code."""
        if isinstance(node, ast.Name):
            return self._namespace.get(node.id)
        if isinstance(node, ast.Attribute) and _is_installed(owner := self._resolve(node.value)):
            return Place(owner, node.attr).read()
        return None


def _is_code(value: object) -> bool:
    return callable(value) or type(value) in (ModuleType, classmethod, property)


def _is_installed(owner: Any) -> bool:
    if type(owner) is ModuleType:
        return bool(vars(owner).get("__name__") != "__main__")
    meta: Any = type(owner)
    if not issubclass(meta, type) or meta.__hash__ is not object.__hash__:
        return False
    return bool(vars(owner).get("__module__") != "__main__")


def _assigned(node: ast.AST) -> tuple[ast.expr, str] | None:
    match node:
        case ast.Attribute(owner, name, ast.Store()):
            return owner, name
        case ast.Call(ast.Name("setattr"), [owner, ast.Constant(str(name)), _]):
            return owner, name
    return None


def _mutated(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.Subscript(container, _, ast.Store() | ast.Del()):
            return container
        case ast.Call(ast.Attribute(container, method)) if method in _MUTATORS:
            return container
    return None


def _needed_by_the_kernel() -> Iterator[object]:
    immutable = 1 << 8
    names = {*unpatched.COPIES, *_INDIRECT.split(), "sys"} & sys.modules.keys()
    yield builtins
    for name in sorted(names):
        yield sys.modules[name]
        for value in vars(sys.modules[name]).values():
            is_its_class = isinstance(value, type) and value.__module__ == name
            if is_its_class and not value.__flags__ & immutable:
                yield value
