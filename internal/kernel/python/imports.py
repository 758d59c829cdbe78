"""Hooks into import, so that adapting a library costs nothing until a cell imports it."""

import functools
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


def provide(objects: Mapping[str, object]) -> None:
    """Lets each object be imported by its name, unless a real module has that name."""
    sys.meta_path.append(_Provider(objects))


def forget(objects: Mapping[str, object]) -> None:
    """Has the next import of each look again, as a cell may since have written such a module."""
    for name, provided in objects.items():
        if sys.modules.get(name) is provided:
            del sys.modules[name]


def after(patches: Mapping[str, Callable[[ModuleType], None]]) -> None:
    """Calls each function on the module of its name, once something has imported that."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Patcher(patches))


def replace(owner: object, name: str, function: Callable[..., object]) -> None:
    """Puts a function in the place of another, which it gets as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> object:
        return function(original, *args, **kwargs)

    setattr(owner, name, replacement)


class _Provider:
    def __init__(self, objects: Mapping[str, object]) -> None:
        self._objects = objects

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        loader: Any = self  # importlib.abc.Loader is slow to import.
        return ModuleSpec(name, loader) if name in self._objects else None

    def create_module(self, spec: ModuleSpec) -> object:
        return self._objects[spec.name]

    def exec_module(self, module: object) -> None:
        pass


class _Patcher:
    def __init__(self, patches: Mapping[str, Callable[[ModuleType], None]]) -> None:
        self._patches = patches

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._patches else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_patch(module: ModuleType) -> None:
                load(module)
                with suppress(AttributeError):  # another version, or a cell's module of that name
                    self._patches[name](module)

            vars(spec.loader)["exec_module"] = load_and_patch  # Each file has its own loader.
        return spec


_MULTIPROCESSING = "multiprocessing.context"


def prefer_fork() -> None:
    """Keeps fork as multiprocessing's default on Linux, where Python 3.14 has forkserver.

    Only a fork has the functions that cells define, and most sandboxes refuse forkserver's socket.
    """
    if sys.platform == "linux":
        if _MULTIPROCESSING in sys.modules:
            _default_to_fork(sys.modules[_MULTIPROCESSING])
        else:
            after({_MULTIPROCESSING: _default_to_fork})


def _default_to_fork(context: ModuleType) -> None:
    """Not by set_start_method, which can be called only once, and is the cell's to call."""
    default = context._default_context
    default._default_context = default.get_context("fork")
