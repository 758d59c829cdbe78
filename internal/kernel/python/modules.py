"""Keeps the modules that the agent wrote, since to import one again is to run its code again.

A restore puts an empty module in sys.modules for each. Its attributes are saved and loaded like
variables, under names such as `job.lock`.
"""

import builtins
import functools
import glob
import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

_SET_BY_IMPORT = {
    *(f"__{name}__" for name in ("name", "package", "loader", "spec", "file", "cached", "path")),
    "__builtins__",
    "__warningregistry__",
}


class Module(NamedTuple):
    name: str
    file: str | None  # None for a namespace package
    path: list[str] | None  # None unless it is a package
    by_value: bool


def find(workspace: tuple[str, ...], can_save_code: bool) -> list[Module]:
    """Returns the agent's modules, parents first. The workspace's paths each end in a slash."""
    found: dict[str, Module] = {}
    for name, module in sorted(_under(workspace), key=lambda item: item[0]):
        with suppress(Exception):  # A cell may have put anything in a module.
            attributes = object.__getattribute__(module, "__dict__")
            file = attributes.get("__file__")
            path = [*map(os.fspath, attributes["__path__"])] if "__path__" in attributes else None
            place = os.path.dirname(file) if file and path else file or next(iter(path or []))
            if attributes["__name__"] != name or _is_installed(name, place):
                continue
            parent = name.rpartition(".")[0]
            has_home = found[parent].by_value if parent in found else parent not in sys.modules
            is_plain = type(module) is ModuleType and (not file or file.endswith(".py"))
            found[name] = Module(name, file, path, can_save_code and is_plain and has_home)
    return list(found.values())


def variables(scopes: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {
        f"{module}.{name}": value
        for module, scope in scopes.items()
        for name, value in scope.copy().items()
        if type(name) is str and "." not in name and name not in _SET_BY_IMPORT
    }


def recreate(saved: Module, here: Callable[[str], str]) -> dict[str, Any]:
    """Makes the module as import would, short of running it, and returns its globals."""
    path = saved.path and [here(folder) for folder in saved.path]
    spec = ModuleSpec(saved.name, None)
    if saved.file:
        spec = importlib.util.spec_from_file_location(saved.name, here(saved.file)) or spec
    spec.submodule_search_locations = path
    module = importlib.util.module_from_spec(spec)
    sys.modules[saved.name] = module
    vars(module)["__builtins__"] = vars(builtins)
    return vars(module)


def _under(workspace: tuple[str, ...]) -> list[tuple[str, object]]:
    found: list[tuple[str, object]] = []
    for name, module in sys.modules.copy().items():
        try:  # Not by getattr, which would wake a lazy module.
            attributes = object.__getattribute__(module, "__dict__")
            place = attributes.get("__file__")
            if place is None and "__path__" in attributes:
                place = next(iter(attributes["__path__"]))
            if place and place.startswith(workspace) and name != "__main__":
                found.append((name, module))
        except Exception:
            continue
    return found


def _is_installed(name: str, place: str) -> bool:
    """Whether an installer put this file or folder there, as in a venv or by pip's --target."""
    root, *below = os.path.normpath(place).rsplit("/", name.count(".") + 1)
    if os.path.basename(root) == "site-packages":
        return True
    try:
        return below[0] in _installed_in(root, os.stat(root).st_mtime_ns)
    except OSError:
        return False


@functools.lru_cache(maxsize=64)
def _installed_in(folder: str, _changed: int) -> set[str]:
    entries: set[str] = set()
    for record in glob.glob("*.dist-info/RECORD", root_dir=folder):
        with open(os.path.join(folder, record), encoding="utf-8", errors="replace") as lines:
            entries.update(line.partition(",")[0].partition("/")[0] for line in lines)
    return entries
