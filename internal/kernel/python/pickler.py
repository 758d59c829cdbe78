"""Finds cloudpickle at its pinned version, in the interpreter or else in the data folder."""

import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from typing import Any

VERSION = "3.1.3"  # Cloudpickle in internal/kernel/pinned

_NAME = "cloudpickle"
# This file is in kernels/source/DIGEST/_dormouse, and the worker installs into kernels/packages.
_INSTALLED = os.path.normpath(f"{__file__}/../../../../packages/{_NAME}-{VERSION}/{_NAME}")

_module: Any = None


def preload() -> None:
    """Imports it before a workspace is bound, where no session waits for that."""
    with suppress(Exception):
        spec = importlib.util.find_spec(_NAME)
        if spec and spec.origin:
            with open(spec.origin, encoding="utf-8") as source:  # Another version is left alone.
                if f'__version__ = "{VERSION}"' in source.read():
                    _import(spec)
    module()


def module() -> Any:
    """Returns cloudpickle, or None while it is not installed."""
    if _module is None and os.path.isdir(_INSTALLED):
        # By its file, so that sys.path stays the user's own.
        spec = importlib.util.spec_from_file_location(_NAME, f"{_INSTALLED}/__init__.py")
        with suppress(Exception):
            _import(spec)
    return _module


@contextmanager
def by_value(names: Iterable[str]) -> Iterator[None]:
    """Has it copy what these modules define, for a while: cells may use cloudpickle too."""
    with ExitStack() as undo:
        for name in names:
            if name not in _module.list_registry_pickle_by_value():
                _module.register_pickle_by_value(sys.modules[name])
                undo.callback(_module.unregister_pickle_by_value, sys.modules[name])
        yield


def _import(spec: ModuleSpec | None) -> None:
    global _module
    assert spec and spec.loader
    for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
        del sys.modules[name]
    imported = importlib.util.module_from_spec(spec)
    sys.modules[_NAME] = imported
    try:
        spec.loader.exec_module(imported)
    except BaseException:
        del sys.modules[_NAME]
        raise
    _module = imported
