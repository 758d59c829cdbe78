"""Where code runs, so that each method is written once, as a coroutine, and also serves sync code.

Every socket belongs to one event loop, in a thread of ours. A coroutine on the caller's loop goes
there for each request, and a sync method runs there whole. None of the user's code runs there.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, Generic, ParamSpec, TypeVar

from .errors import DormouseError

P = ParamSpec("P")
T = TypeVar("T")

_UNDO_SECONDS = 5

# A forked child keeps its parent's objects for ever. To free a loop would take the parent's
# sockets out of the epoll set that the two share.
_inherited: list[object] = []


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """Makes a value at its first use, and again in a forked child."""
    made: list[T] = []
    lock = threading.Lock()

    def forget() -> None:
        nonlocal lock
        _inherited.extend(made)
        made.clear()
        lock = threading.Lock()

    def get() -> T:
        with lock:
            if not made:
                made.append(make())
            return made[0]

    os.register_at_fork(after_in_child=forget)
    return get


def _start_loop(name: str) -> asyncio.AbstractEventLoop:
    loop = asyncio.SelectorEventLoop()  # Not the policy's: uvloop's do not survive a fork.
    running = threading.Event()
    loop.call_soon(running.set)
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    running.wait()
    return loop


socket_loop = per_process(lambda: _start_loop("dormouse"))
# Async tools run here when the program has no loop to offer.
tool_loop = per_process(lambda: _start_loop("dormouse-tools"))
# These loops stand still inside a sync method, as a notebook's does during `agent.run`.
blocked_loops: Callable[[], set[asyncio.AbstractEventLoop]] = per_process(set)

Undo = Callable[[], Coroutine[Any, Any, None]]
_undos: contextvars.ContextVar[list[Undo]] = contextvars.ContextVar("undos")


def on_ctrl_c(undo: Undo) -> None:
    """Has something done if Ctrl-C ends the sync method that this coroutine runs for."""
    _undos.get([]).append(undo)


def callers_loop() -> asyncio.AbstractEventLoop | None:
    """Returns the running loop, if there is one and it is not the sockets'."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return None
    return None if loop is socket_loop() else loop


async def on_socket_loop(work: Coroutine[Any, Any, T]) -> T:
    if callers_loop() is None:
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, socket_loop()))


async def in_thread(work: Callable[[], T]) -> T:
    """Unlike `asyncio.to_thread`, this never queues, and never keeps the program from ending."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return await asyncio.wrap_future(future)


def block_on(work: Coroutine[Any, Any, T], undos: list[Undo] | None = None) -> T:
    """Runs a coroutine for sync code, and cancels it if that code leaves."""

    async def run() -> T:
        _undos.set([] if undos is None else undos)
        return await work

    blocked = callers_loop()
    if blocked is not None:
        blocked_loops().add(blocked)
    future = asyncio.run_coroutine_threadsafe(run(), socket_loop())
    try:
        return future.result()
    except DormouseError as error:  # Its message says it all, and our frames would bury it.
        raise error.with_traceback(None) from error.__cause__
    finally:
        future.cancel()
        if blocked is not None:
            blocked_loops().discard(blocked)


@contextlib.contextmanager
def _undoing_at_ctrl_c() -> Iterator[list[Undo]]:
    undos: list[Undo] = []
    try:
        yield undos
    except KeyboardInterrupt:
        for undo in undos:
            with contextlib.suppress(DormouseError, asyncio.TimeoutError):
                block_on(asyncio.wait_for(undo(), _UNDO_SECONDS))
        raise


def blocking(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Returns the sync twin of an async method: `run`, for `arun`."""

    @functools.wraps(method)
    def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        with _undoing_at_ctrl_c() as undos:
            return block_on(method(*args, **kwargs), undos)

    twin.__name__ = method.__name__.removeprefix("a")
    twin.__qualname__ = method.__qualname__.removesuffix(method.__name__) + twin.__name__
    del twin.__wrapped__  # Frameworks unwrap a function to learn whether it is async.
    twin.__signature__ = inspect.signature(method)  # type: ignore[attr-defined]
    return twin


class Stream(Generic[T]):
    """Items that arrive over time, for `for` or for `async for`."""

    def __init__(self, items: AsyncGenerator[T, None]) -> None:
        self._items = items

    def __aiter__(self) -> AsyncIterator[T]:
        return self._items

    def __iter__(self) -> Iterator[T]:
        async def step() -> list[T]:
            async for item in self._items:
                return [item]
            return []

        async def close() -> None:
            with contextlib.suppress(RuntimeError):  # Ctrl-C has left it cleaning up.
                await self._items.aclose()

        try:
            with _undoing_at_ctrl_c() as undos:
                while found := block_on(step(), undos):
                    yield found[0]
        finally:  # This must not wait: the garbage collector may run it on any thread.
            asyncio.run_coroutine_threadsafe(close(), socket_loop())
