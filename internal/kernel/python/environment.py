"""What cells change besides their variables, such as the working directory and os.environ."""

import functools
import importlib
import os
import pkgutil
import sys
import time
from contextlib import suppress
from importlib.machinery import FileFinder
from pathlib import PosixPath
from typing import Any, NamedTuple

from . import packages
from .wire import Message

# The modules with a global generator of random numbers, and the function that sets its state.
_GENERATORS = {"random": "setstate", "numpy.random": "set_state"}


class Changes(NamedTuple):
    folders: list[str]  # the kernel's own, which have other paths on another host
    cwd: str | None  # None if it has been deleted
    path: list[tuple[int, str]]
    environ: dict[str, str | None]
    recursion_limit: int
    generators: dict[str, Any]  # by module, the state that a seed or a draw has left
    # The folder that each relative entry of path stands for.
    resolved: tuple[tuple[str, str], ...] = ()


class Environment:
    def __init__(self, binding: Message) -> None:
        """Notes how things are in a kernel that has just been bound."""
        given = [binding["workspace"], binding["home"], binding["tmp"]]
        self._folders = given + [os.path.realpath(folder) for folder in given]
        self.workspace = (f"{self._folders[0]}/", f"{self._folders[len(given)]}/")
        self._scratch = tuple(f"{f}/" for f in self._folders if f"{f}/" not in self.workspace)
        self._path = set(sys.path)
        self._environ = dict(os.environ)

    def changes(self) -> Changes:
        try:
            cwd = os.getcwd()
        except OSError:
            cwd = None
        entries: list[Any] = sys.path  # Import ignores all but strings, and so does this.
        usual = self._path.union(packages.current.path)
        path = [(i, p) for i, p in enumerate(entries) if type(p) is str and p not in usual]
        before = packages.variables(self._environ)
        now = dict(os.environ)
        environ: dict[str, str | None] = {name: None for name in before if name not in now}
        environ.update({k: v for k, v in now.items() if before.get(k) != v})
        limit = sys.getrecursionlimit()
        return Changes(self._folders, cwd, path, environ, limit, _generators(), _resolved())

    def here(self, changes: Changes, text: str) -> str:
        """Moves paths from the folders at the time of the changes to this kernel's."""
        for old, new in dict(zip(changes.folders, self._folders, strict=True)).items():
            if old in text:
                return text.replace(old, new)
        return text

    def apply(self, changes: Changes) -> list[str]:
        """Returns notes on what could not be done."""
        here = functools.partial(self.here, changes)
        sys.setrecursionlimit(changes.recursion_limit)
        for position, entry in changes.path:
            sys.path.insert(position, here(entry))
        for entry, folder in changes.resolved:
            sys.path_importer_cache[entry] = pkgutil.get_importer(here(folder))
        for name, value in changes.environ.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = packages.here(here(value))
        if "TZ" in changes.environ:
            time.tzset()
        for module, state in changes.generators.items():
            with suppress(Exception):  # Without its module, nothing can draw from it.
                getattr(importlib.import_module(module), _GENERATORS[module])(state)
        if changes.cwd is None:
            return ["The working directory had been deleted, so it is now the workspace."]
        try:
            os.chdir(here(changes.cwd))
        except OSError:
            return [f"The working directory {changes.cwd} is gone, so it is now the workspace."]
        return []

    def is_scratch_file(self, value: object) -> bool:
        """Whether a value is the path of something in this kernel's HOME or TMPDIR."""
        path = str(value) if type(value) in (str, PosixPath) else ""
        return path.startswith(self._scratch) and os.path.exists(path)

    def former_workspace(self, changes: Changes) -> str | None:
        """Returns the workspace's path at the time of the changes, if it has another now."""
        real = len(self._folders) // 2
        return None if changes.folders[real] == self._folders[real] else changes.folders[real]


def _resolved() -> tuple[tuple[str, str], ...]:
    """Import fixes what a relative entry means when it first uses it, whatever chdir follows."""
    return tuple(
        (entry, finder.path)
        for entry, finder in sys.path_importer_cache.copy().items()
        if type(finder) is FileFinder and type(entry) is str and not entry.startswith("/")
    )


def _generators() -> dict[str, Any]:
    """The states are plain data, so that they load wherever the snapshot does."""
    states = {}
    with suppress(Exception):  # not imported, or not the module that we take it for
        states["random"] = sys.modules["random"].getstate()
    with suppress(Exception):
        kind, keys, *rest = sys.modules["numpy.random"].get_state()
        states["numpy.random"] = (kind, keys.tolist(), *rest)
    return states
