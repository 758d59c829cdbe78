"""What pickles call when they are loaded.

Stored snapshots name these functions, so each must keep its name and go on taking its arguments.
A release that adds one must raise snapshotFormat in snapshot.go.
"""

import abc
import contextvars
import functools
import importlib
import marshal
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, ModuleType
from typing import IO, Any

from . import builtin_types

# What a library may call as it rebuilds an object, and the agent's subclass must not hear of.
_HOOKS = (
    *("__new__", "__init__", "__call__", "__array_finalize__", "__setattr__", "__setitem__"),
    *("add", "append", "extend", "insert", "update"),
)

SWITCH = "__switch__"

Hook = tuple[type, str]


def module(name: str) -> Any:
    return importlib.import_module(name)


def module_global(module_name: str, name: str) -> Any:
    return getattr(module(module_name), name)


def function(code: CodeType, module_name: str, closure: tuple[CellType, ...] | None) -> Any:
    """The function gets its module's own globals, where cloudpickle would give it a stale copy."""
    return FunctionType(code, vars(module(module_name)), closure=closure)


def function_in(code: CodeType, scope: dict[str, Any], closure: tuple[CellType, ...] | None) -> Any:
    """In a cycle the globals are still empty, and the function would get the kernel's builtins."""
    scope.setdefault("__builtins__", vars(module("builtins")))
    return FunctionType(code, scope, closure=closure)


def empty_module(name: str) -> ModuleType:
    return ModuleType(name)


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


def blank(cls: Any, arguments: list[Any], attributes: Any, slots: Any) -> Any:
    """Makes an object with no more than it needs to be hashed."""
    obj = builtin_types.base_of(cls).__new__(cls, *arguments)
    if attributes:
        builtin_types.attributes(obj).update(attributes)
    if slots:
        builtin_types.write_slots(obj, slots)
    return obj


def fill(obj: Any, state: Sequence[Any]) -> None:
    content, attributes, slots = state
    if content is not None:
        base = builtin_types.base_of(type(obj))
        native = builtin_types.find(base)
        assert native
        native.write(base, obj, content)
    if attributes is not None:  # The dict itself, as others may hold it too.
        object.__setattr__(obj, "__dict__", attributes)
    if slots:
        builtin_types.write_slots(obj, slots)


def with_hooks(kind: type, own: list[type]) -> list[type]:
    """Returns those of the agent's classes, with its metaclass, that unhooked would change."""
    metaclasses = [
        meta for meta in type.mro(type(kind)) if own and not builtin_types.is_native(meta)
    ]
    homes = {cls.__module__ for cls in own}
    candidates = own + [meta for meta in metaclasses if meta.__module__ in homes]
    return [cls for cls in candidates if _hooks([cls])]


def unhooked(classes: list[type], make: Callable[..., Any], /, *arguments: object) -> Any:
    with _hidden(_hooks(classes)):
        return make(*arguments)


def complete(obj: Any, steps: list[Any]) -> None:
    """Does what pickle would with the rest of a __reduce__, and adds what that left out."""
    held, classes, (state, items, pairs, setter), others = steps
    if held:
        fill(obj, held)
    with _hidden(_hooks(classes)):
        for item in items or ():
            obj.append(item)
        for key, value in pairs or ():
            obj[key] = value
        if state is not None:
            (setter or getattr(type(obj), "__setstate__", _set_state))(obj, state)
    slots = builtin_types.slots(type(obj)) if others else {}
    for name, value in (others or {}).items():
        if name in slots:
            slots[name].__set__(obj, value)
        else:
            builtin_types.attributes(obj).setdefault(name, value)


def _set_state(obj: object, state: Any) -> None:
    attributes, slots = state if type(state) is tuple else (state, None)
    if attributes:
        builtin_types.attributes(obj).update(attributes)
    builtin_types.write_slots(obj, slots or {})


def _hooks(classes: list[type]) -> list[Hook]:
    """Only a metaclass's __call__ makes objects."""
    return [
        (cls, name)
        for cls in classes
        for name in _HOOKS
        if name in vars(cls) and (name == "__call__") == issubclass(cls, type)
    ]


@contextmanager
def _hidden(hooks: list[Hook]) -> Iterator[None]:
    methods = [(cls, name, vars(cls)[name]) for cls, name in hooks]
    for cls, name in hooks:
        type.__delattr__(cls, name)
    try:
        yield
    finally:
        for cls, name, method in methods:
            type.__setattr__(cls, name, method)


def _hooks_for_subclasses(bases: Any, hides: Callable[[type], bool]) -> list[Hook]:
    hook = "__init_subclass__"
    ancestors = {id(cls): cls for base in bases for cls in base.__mro__}
    return [(cls, hook) for cls in ancestors.values() if hook in vars(cls) and hides(cls)]


def blank_class(once: list[Any], meta: Any, name: str, bases: list[type], body: Any) -> Any:
    if not once:
        with _hidden(_hooks_for_subclasses(bases, lambda cls: not builtin_types.is_native(cls))):
            once.append(type.__new__(meta, name, tuple(bases), body))
        if issubclass(meta, abc.ABCMeta):
            setters = [m for m in type.mro(meta) if "__setattr__" in vars(m)]
            with _hidden([(m, "__setattr__") for m in setters if not builtin_types.is_native(m)]):
                vars(abc)["_abc_init"](once[0])
            type.__setattr__(once[0], "__abstractmethods__", frozenset())
    return once[0]


def set_on_class(cls: type, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        if name in vars(cls) and not name.startswith("__"):
            type.__delattr__(cls, name)  # to keep their order
        type.__setattr__(cls, name, value)


def fill_class(cls: Any, state: list[Any]) -> None:
    _, attributes, virtual_subclasses = state
    set_on_class(cls, attributes)
    for subclass in virtual_subclasses:
        abc.ABCMeta.register(cls, subclass)
    generic = attributes.get("__pydantic_generic_metadata__")
    if generic and generic["origin"]:  # or else Box[int] would make another class
        origin, arguments = generic["origin"], generic["args"]
        cache = module("pydantic._internal._generics").set_cached_generic_type
        cache(origin, arguments, cls, origin, arguments)


def skeleton(
    make: Callable[..., type],
    bases: tuple[type, ...],
    args: tuple[Any, ...],
    homes: tuple[str, ...] = ("__main__",),
) -> type:
    """Makes a class without running any __init_subclass__ from `homes`: its effects are saved."""
    with _hidden(_hooks_for_subclasses(bases, lambda cls: cls.__module__ in homes)):
        return make(*args)


def fill_enum(enum: Any, state: tuple[Callable[..., None], Any, dict[str, dict[str, Any]]]) -> None:
    """Only snapshots of format 1 call this."""
    set_state, class_state, members = state
    set_state(enum, class_state)
    for name, attributes in members.items():
        vars(enum[name]).update(attributes)


def cached(wrapped: Callable[..., Any], maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(wrapped)


def remembering(wrapped: Callable[..., Any], maxsize: int | None, typed: bool) -> Any:
    """Is `cached`, with a step between the cache and the function for `remember` to turn aside."""
    switch = functools.partial(wrapped)
    wrapper = functools.update_wrapper(cached(switch, maxsize, typed), wrapped)
    vars(wrapper)[SWITCH] = switch
    return wrapper


def remember(wrapper: Any, state: list[Any]) -> None:
    attributes, entries = state
    switch = vars(wrapper)[SWITCH]
    as_it_was = switch.__reduce__()[2]
    results = iter([result for _, _, result in entries])
    switch.__setstate__((lambda *_, **__: next(results), (), {}, None))
    wrapper.cache_clear()
    for arguments, keywords, _ in entries:
        wrapper(*arguments, **keywords)
    switch.__setstate__(as_it_was)
    vars(wrapper).update(attributes)


def context_variable(name: str, default: list[object]) -> contextvars.ContextVar[Any]:
    if default:
        return contextvars.ContextVar(name, default=default[0])
    return contextvars.ContextVar(name)


def set_variable(variable: contextvars.ContextVar[Any], value: list[object]) -> None:
    variable.set(*value)


def fill_handler(handler: Any, state: Sequence[Any]) -> None:
    fill(handler, state)
    logging = sys.modules["logging"]
    logging.Handler.createLock(handler)
    logging._addHandlerRef(handler)  # for logging.shutdown


def register_all(dispatcher: Any, registry: dict[type, Callable[..., Any]]) -> None:
    for kind, implementation in registry.items():
        dispatcher.register(kind, implementation)


def closed_file(name: object, mode: str) -> IO[Any]:
    with open(os.devnull, mode.replace("x", "w")) as file:
        buffer = getattr(file, "buffer", file)
        getattr(buffer, "raw", buffer).name = name  # type: ignore[union-attr, misc, unused-ignore]
    return file


def typed_storage(storage: Any, dtype: Any) -> Any:
    """Without `_internal`, PyTorch warns that the class is deprecated."""
    torch: Any = module("torch")
    return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def array_view(
    memory: Any, offset: int, shape: Any, dtype: Any, strides: Any, writable: bool, kind: Any = None
) -> Any:
    numpy = module("numpy")
    if not isinstance(memory, numpy.ndarray):
        memory = numpy.frombuffer(memory, "u1")  # which keeps a bytearray from being resized
    view = numpy.ndarray.__new__(kind or numpy.ndarray, shape, dtype, memory, offset, strides)
    numpy.ndarray.setflags(view, write=writable and memory.flags.writeable)
    return view


def fill_array(flat: Any, items: list[object]) -> None:
    for place, item in enumerate(items):
        flat[place] = item
