"""`local`, and what it shares with `runtime` and `tools`. A cell finds all three without an import.

Snapshots name the classes of these modules, so to move or rename one is to change their format.
"""

import functools
import inspect
import io
import os
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, ParamSpec, TypeVar

from . import limits, wire
from .channel import Channel
from .pictures import in_workspace

P = ParamSpec("P")
T = TypeVar("T")
Path = str | os.PathLike[str]

_MANUAL = """\
The person that you work for.

await local.send(text)
    Says text to them, after review, and returns a receipt. Nothing else reaches them.
await local.send(text, files=["chart.png"])
    Sends files of the workspace with it, as they are at that moment."""

# The coroutines that this cell has made. Python's own warning misses one kept in a variable.
_made: list[Any] = []


def watch(coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
    _made.append(coroutine)
    return coroutine


def never_awaited() -> list[str]:
    """Names the watched calls that have not begun, and makes sure that they never will."""
    names = []
    while _made:
        coroutine = _made.pop()
        if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
            names.append(coroutine.__qualname__)
            coroutine.close()
    return sorted(set(names))


def watched(
    method: Callable[P, Coroutine[Any, Any, T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    method.__qualname__ = method.__qualname__.lower()  # "local.send", as the model wrote it

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return watch(method(*args, **kwargs))

    return call


class Savable:
    """Marks the few classes of the kernel whose objects a snapshot may hold."""


class Record(dict[str, Any], Savable):
    """A dict whose keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            kind = type(self).__name__.lower()
            raise AttributeError(f"a {kind} has no {name!r}, only {', '.join(self)}") from None


class Receipt(Record):
    """What became of some speech: its id, status and reason, as keys or as attributes."""


class Handle(str, Savable):
    """The id of work that ends later. `await runtime.result(handle)` gives its outcome."""

    @property
    def id(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        return f"Handle({self.id!r})"


class Builtin(Savable):
    """Pickles by name, so that a snapshot can hold `import local` or `from runtime import wait`."""

    def __init__(self, channel: Channel, manual: str) -> None:
        self._channel = channel
        self.__doc__ = manual  # help() shows an object's own text in place of its whole class.

    def __reduce__(self) -> tuple[object, ...]:
        return eval, (type(self).__name__.lower(), {})

    def __repr__(self) -> str:
        name = type(self).__name__.lower()
        return f"<{name}: see help({name})>"


class Local(Builtin):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel, _MANUAL)
        self._workspace = ""

    @watched
    async def send(self, text: str, files: Path | Iterable[Path] | None = None) -> Receipt:
        """Says text to the person, after review. Nothing else reaches them."""
        self._channel.refuse_in_check("local.send")
        if not isinstance(text, str):
            raise TypeError(f"local.send: text must be a str, not {type(text).__name__}")
        try:
            size = len(text.encode())
        except UnicodeEncodeError as error:
            raise ValueError(f"local.send: text has a lone surrogate at {error.start}") from None
        if size > limits.SPEECH_BYTES:
            raise ValueError(
                f"local.send: text is {size} bytes, and the limit is {limits.SPEECH_BYTES}:"
                " say less, or write it to a file"
            )
        with_files = {} if files is None else {"files": self._find(files)}
        return Receipt(self._channel.call("local.send", text=text, **with_files) or {})

    def _find(self, files: object) -> list[str]:
        """Returns the files' paths as the workspace's top knows them."""
        paths = []
        # Each of these is one thing, though it can be iterated.
        one = isinstance(files, str | bytes | io.IOBase)
        for file in files if isinstance(files, Iterable) and not one else [files]:
            if not isinstance(file, str | os.PathLike):
                kind = type(file).__name__
                raise TypeError(f"local.send: files takes paths, not {kind}: save it to a file")
            given = os.fsdecode(file)
            if os.path.isdir(given):
                raise IsADirectoryError(f"local.send: {given!r} is a folder: list its files")
            if not os.path.isfile(given):
                raise FileNotFoundError(f"local.send: there is no file {given!r}")
            path = in_workspace(self._workspace, given)
            if path is None:
                raise ValueError(f"local.send: {given!r} is outside the workspace: copy it in")
            paths.append(path)
        paths = list(dict.fromkeys(paths))
        if len(paths) > limits.FILES_PER_SEND or len(wire.compact(paths)) > limits.PATHS_BYTES:
            raise ValueError(
                f"local.send: a message takes {limits.FILES_PER_SEND} files, and"
                f" {limits.PATHS_BYTES} bytes of their paths: put them in one archive"
            )
        return paths
