"""Ends a cell early, when it asks to or at the supervisor's signal, whatever it catches.

An exception alone is not enough, because models write bare excepts. So an early exit also marks the
frames that are live, and rewrite.py puts checks in each cell that raise again in a marked frame. A
function that clean-up code calls has a new frame, and so runs as usual.
"""

import asyncio
import builtins
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple, NoReturn, TypeVar

from .tracebacks import AFTER_CELL, is_cell
from .wire import Message

# The global that the checks call, and so a name in the code of stored snapshots. It is None until
# an early exit, so a check costs one look-up, and a pickled function takes nothing of the kernel.
CHECK = "__halt__"

T = TypeVar("T")

_CALL = compile("function()", AFTER_CELL, "eval")


class CellExit(asyncio.CancelledError):
    """As a cancellation, it passes `except Exception` and ends a task quietly."""


class ExitCall(NamedTuple):
    """The call by which a cell asked to end."""

    name: str
    status: str
    wait: Message | None = None
    until: Callable[[], object] | None = None
    processes: tuple[object, ...] = ()  # in place of `until`


class EarlyExit:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._deferring = False
        self.reset()

    def reset(self) -> None:
        self.call: ExitCall | None = None
        self.stopped = False  # whether the supervisor's signal hit the cell
        self.tasks: set[asyncio.Task[Any]] = set()  # those that the exit cancelled
        self._marked: set[FrameType] = set()
        self._deferred = False
        self._publish(None)

    @property
    def begun(self) -> bool:
        return self.call is not None or self.stopped

    async def leave(self, call: ExitCall) -> NoReturn:
        if not self.begun:
            self.call = call
            if self._begin(sys._getframe()):
                # Cancelling a task that awaits this one cancels this one too. Take that here, or
                # it would hit the first await of the clean-up.
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(0)
        raise CellExit

    def on_signal(self, _: int, frame: FrameType | None) -> None:
        loop = _running_loop()
        in_cell = any(is_cell(f.f_code.co_filename) for f in _stack(frame))
        if not in_cell and not loop:
            return  # The cell has ended, or has not begun and the signal will come again.
        self.stopped = True
        self._begin(frame)
        if self._deferring:
            self._deferred = True
        elif in_cell or asyncio.current_task(loop):
            raise CellExit
        elif loop:
            # Raising would tear the loop itself. Wake it instead, to deliver the cancellations.
            loop.call_soon_threadsafe(lambda: None)

    def as_cell(self, function: Callable[[], T]) -> T:
        """Calls a function under a cell's frame, so that the supervisor's signal can end it."""
        value: T = eval(_CALL, {"function": function})
        return value

    def defer(self, work: Callable[[], T]) -> T:
        """Holds back the signal's exception until the work ends."""
        if threading.current_thread() is not threading.main_thread():
            return work()  # Python runs signal handlers only on the main thread.
        try:
            self._deferring = True
            return work()
        finally:
            self._deferring = False
            if self._deferred:
                self._deferred = False
                raise CellExit

    def _begin(self, frame: FrameType | None) -> bool:
        """Marks the live frames, cancels the other tasks, and says whether there were any."""
        self._publish(self._check)
        self._marked.update(_stack(frame))
        loop = _running_loop()
        others = asyncio.all_tasks(loop) - {asyncio.current_task(loop)} if loop else set()
        for task in others:
            self._marked.update(_awaiting(task.get_coro()))
            task.cancel()
        self.tasks |= others
        return bool(others)

    def _check(self, cleaning_up: bool = False) -> None:
        if sys._getframe(1) not in self._marked:
            return
        # Clean-up code may catch errors of its own, but not the exit.
        if not cleaning_up or isinstance(sys.exc_info()[1], CellExit):
            raise CellExit

    def _publish(self, check: object) -> None:
        self._namespace[CHECK] = check
        setattr(builtins, CHECK, check)  # for a cell that clears its globals


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _awaiting(coroutine: object) -> Iterator[FrameType]:
    """Yields the frames of a suspended coroutine and of those that it awaits."""
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = getattr(coroutine, "cr_await", None)
