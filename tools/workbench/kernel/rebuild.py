"""What the pickles of reducers.py call when they are loaded.

Stored snapshots name these functions. To rename one, or change its arguments, raise snapshotFormat
in snapshot.go.
"""

import functools
import importlib
import marshal
import os
from collections.abc import Callable
from pathlib import PurePath
from types import CellType, CodeType, FunctionType
from typing import IO, Any


def module(name: str) -> Any:
    return importlib.import_module(name)


def module_global(module_name: str, name: str) -> Any:
    return getattr(module(module_name), name)


def function(code: CodeType, module_name: str, closure: tuple[CellType, ...] | None) -> Any:
    """The function gets its module's own globals, where cloudpickle would give it a stale copy."""
    return FunctionType(code, vars(module(module_name)), closure=closure)


def _moved(workspace: PurePath, file: str, code: CodeType) -> CodeType:
    """Points a module's code at its file, wherever the workspace is now."""
    constants = [_moved(workspace, file, c) if type(c) is CodeType else c for c in code.co_consts]
    return code.replace(co_filename=f"{workspace}/{file}", co_consts=tuple(constants))


def workspace_code(workspace: PurePath, file: str, marshalled: bytes) -> CodeType:
    return _moved(workspace, file, marshal.loads(marshalled))


def empty_cell() -> CellType:
    return CellType()


def set_attributes(target: object, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def skeleton(
    make: Callable[..., type],
    bases: tuple[type, ...],
    args: tuple[Any, ...],
    homes: tuple[str, ...] = ("__main__",),
) -> type:
    """Makes a class without running any __init_subclass__ from `homes`: its effects are saved."""
    hook = "__init_subclass__"
    ancestors = {ancestor for base in bases for ancestor in base.__mro__}
    hooks = {c: vars(c)[hook] for c in ancestors if c.__module__ in homes and hook in vars(c)}
    for ancestor in hooks:
        delattr(ancestor, hook)
    try:
        return make(*args)
    finally:
        for ancestor, method in hooks.items():
            setattr(ancestor, hook, method)


def fill_enum(enum: Any, state: tuple[Callable[..., None], Any, dict[str, dict[str, Any]]]) -> None:
    fill_class, class_state, members = state
    fill_class(enum, class_state)
    for name, attributes in members.items():
        vars(enum[name]).update(attributes)


def cached(wrapped: Callable[..., Any], maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(wrapped)


def register_all(dispatcher: Any, registry: dict[type, Callable[..., Any]]) -> None:
    for kind, implementation in registry.items():
        dispatcher.register(kind, implementation)


def closed_file(name: object, mode: str) -> IO[Any]:
    with open(os.devnull, mode.replace("x", "w")) as file:
        buffer = getattr(file, "buffer", file)
        getattr(buffer, "raw", buffer).name = name  # type: ignore[union-attr, misc, unused-ignore]
    return file


def array_view(base: Any, offset: int, shape: Any, dtype: Any, strides: Any, writable: bool) -> Any:
    view = type(base)(shape, dtype, base, offset, strides)
    view.flags.writeable = writable and base.flags.writeable
    return view
