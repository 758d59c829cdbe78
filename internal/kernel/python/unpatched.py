"""Keeps a cell's patches from the kernel's own code, even while that cell runs.

Each of the kernel's modules has builtins of its own, and copies of the modules that it imports. So
to set or to read what changes in another module, go through sys.modules. patches.py does the rest,
for the standard library's calls to itself.
"""

import builtins
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

BUILTINS = dict(vars(builtins))

# The copy of each module that the kernel imports, by its name.
COPIES: dict[str, ModuleType] = {}

# The kernel uses these while a cell's patches are in force, so they get its builtins too.
_HELPERS = ("asyncio", "dataclasses", "inspect", "selectors", "threading")
_LIVE = ("builtins", "sys", __package__)


class Finder:
    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package != __package__ and package not in _HELPERS:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_unpatched(module: ModuleType) -> None:
                vars(module)["__builtins__"] = BUILTINS
                load(module)
                if package == __package__:
                    _copy_imports(vars(module))

            vars(spec.loader)["exec_module"] = load_unpatched  # Each file has its own loader.
        return spec


def _copy_imports(scope: dict[str, Any]) -> None:
    for name, value in scope.items():
        if type(value) is ModuleType and value.__name__.partition(".")[0] not in _LIVE:
            scope[name] = _copy(value)


def _copy(module: ModuleType) -> ModuleType:
    copy = COPIES.setdefault(module.__name__, ModuleType(module.__name__))
    vars(copy).update(vars(module))  # A package may have gained a submodule since the last time.
    if module.__name__ == "os":
        vars(copy)["path"] = _copy(module.path)
    return copy
