"""What a cell finds without an import: `local` and `runtime`."""

import functools
import inspect
import numbers
import reprlib
import threading
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, ParamSpec, TypeVar

from . import limits
from .halt import Halt
from .host import Host

P = ParamSpec("P")
T = TypeVar("T")

# The coroutines that this cell has made. Python's own warning misses one kept in a variable.
_made: list[Any] = []


def watch(coroutine: Coroutine[Any, Any, Any]) -> None:
    _made.append(coroutine)


def never_awaited() -> list[str]:
    """Names the watched calls that have not begun, and makes sure that they never will."""
    names = []
    while _made:
        coroutine = _made.pop()
        if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
            names.append(coroutine.__qualname__)
            coroutine.close()
    return sorted(set(names))


def _watched(
    method: Callable[P, Coroutine[Any, Any, T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    method.__qualname__ = method.__qualname__.lower()  # "local.send", as the model wrote it

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        coroutine = method(*args, **kwargs)
        watch(coroutine)
        return coroutine

    return call


class Receipt(dict[str, Any]):
    """What became of some speech: its id, status and reason, as keys or as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"a receipt has no {name!r}, only {', '.join(self)}") from None


class _Builtin:
    """Pickles by name, so that a snapshot can hold `import local` or `from runtime import wait`."""

    def __reduce__(self) -> tuple[object, ...]:
        return eval, (type(self).__name__.lower(), {})


class Local(_Builtin):
    """The person that the agent works for."""

    def __init__(self, host: Host) -> None:
        self._host = host

    @_watched
    async def send(self, text: str) -> Receipt:
        """Says text to the person, after review. Nothing else reaches them."""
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
        return Receipt(self._host.call("local.send", text=text) or {})


class Runtime(_Builtin):
    """The agent's own turn."""

    def __init__(self, host: Host, halt: Halt) -> None:
        self._host = host
        self._halt = halt

    @_watched
    async def wait(self, seconds: float | None = None, reason: str = "wait") -> NoReturn:
        """Ends the cell here, and sleeps until the time is up or a wake comes."""
        checked = None if seconds is None else _seconds(seconds)
        if not isinstance(reason, str):
            raise TypeError(f"runtime.wait: reason must be a str, not {type(reason).__name__}")
        if len(reason) > limits.REASON_CHARS:
            raise ValueError(f"runtime.wait: reason is over {limits.REASON_CHARS} characters")
        if threading.current_thread() is not threading.main_thread():
            raise RuntimeError(
                "runtime.wait cannot end the cell from a thread: await it in the cell"
            )
        await self._halt.for_wait({"seconds": checked, "reason": reason})

    @_watched
    async def inspect(self) -> Any:
        """Returns the time, the step, the usage and the outcomes of recent cells."""
        return self._host.call("runtime.inspect")


def _seconds(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(
            f"runtime.wait: seconds must be a number or None, not {reprlib.repr(value)}"
        )
    if value < 0 or not value <= limits.WAIT_SECONDS:  # the second also refuses NaN
        raise ValueError(
            f"runtime.wait: seconds must be from 0 to {limits.WAIT_SECONDS} (10 years),"
            " or None to wait for a wake"
        )
    return float(value)
