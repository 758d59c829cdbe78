"""Keeps what happens during a snapshot or a restore from reaching the cells."""

import json
import mmap
import os
import select
import signal
import struct
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

from . import limits
from .sections import Abort
from .wire import STOP_SIGNAL, Message, encode

_WATCH_MILLISECONDS = 50


@contextmanager
def silenced() -> Iterator[None]:
    """Discards this process's output, which would else be shown as the next cell's."""
    with ExitStack() as undo:
        with suppress(OSError):  # A cell may have closed a descriptor, or used them all up.
            null = os.open(os.devnull, os.O_WRONLY)
            undo.callback(os.close, null)
            for descriptor in (1, 2):
                saved = os.dup(descriptor)
                undo.callback(os.close, saved)
                undo.callback(os.dup2, saved, descriptor)
                os.dup2(null, descriptor)
        yield


@contextmanager
def stoppable(why: str) -> Iterator[None]:
    """Turns the supervisor's signal into an Abort."""

    def on_signal(*_: object) -> None:
        raise Abort(why)

    previous = signal.signal(STOP_SIGNAL, on_signal)
    try:
        yield
    finally:
        signal.signal(STOP_SIGNAL, previous)


@contextmanager
def recursion_limit(depth: int) -> Iterator[None]:
    """The usual limit stops pickle at a short linked list, and a cell's may let it crash Python."""
    previous = sys.getrecursionlimit()
    sys.setrecursionlimit(depth)
    try:
        yield
    finally:
        sys.setrecursionlimit(previous)


def _forked(work: Callable[[], Message], watch: Callable[[], None]) -> Message:
    """Does the work in a copy of this process, where it can change no value and crash no kernel.

    `watch` is called here meanwhile, and ends the work if it raises.
    """
    read, write = os.pipe()
    with open(read, "rb") as source, open(write, "wb") as sink, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of a fork beside threads.
        pid = os.fork()
        if pid == 0:
            try:
                try:
                    sink.write(encode(work()))
                except Abort as abort:
                    sink.write(encode({"abort": str(abort)}))
                sink.flush()
            finally:
                os._exit(0)
        try:
            sink.close()
            answer = select.poll()
            answer.register(source, select.POLLIN)
            while not answer.poll(_WATCH_MILLISECONDS):
                watch()
            line = source.readline()
        finally:
            with suppress(OSError):  # A cell may have asked that children be reaped for it.
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
    if not line.endswith(b"\n"):
        raise Abort("pickling a value crashed Python")
    result: Message = json.loads(line)
    if "abort" in result:
        raise Abort(result["abort"])
    return result


T = TypeVar("T")

_RUNNING = struct.Struct("Qd")  # the id of the class whose code runs, or 0, and its deadline


class NeedsFork(BaseException):
    """Pickling would run a cell's own code, which might change the value or never end."""


class HookTimeout(Exception):
    def __str__(self) -> str:
        return f"its own pickling code took over {limits.SNAPSHOT_HOOK_SECONDS[-1]:g} seconds"


class HookTimer:
    """Limits the time of a class's own pickling code, so that one which never returns costs little.

    That code runs in a fork. The kernel watches it through shared memory, and remembers which
    classes have timed out.
    """

    def __init__(self) -> None:
        self._timeouts: Counter[int] = Counter()  # by the id of the class
        self._running: mmap.mmap | None = None  # only while there is a fork

    def forked(self, work: Callable[[], Message]) -> Message:
        """Does the work in a fork, and anew each time that a class times out."""
        while True:
            running = mmap.mmap(-1, _RUNNING.size)
            self._running = running
            try:
                return _forked(work, self._watch)
            except HookTimeout:
                self._timeouts[_RUNNING.unpack(running)[0]] += 1
            except Abort:  # Whoever stopped this snapshot should not wait for the next one.
                kind = _RUNNING.unpack(running)[0]
                self._timeouts[kind] = max(self._timeouts[kind], 1)
                raise
            finally:
                self._running = None
                running.close()

    def has_timed_out(self, kind: type) -> bool:
        return id(kind) in self._timeouts

    def call(self, kind: type, hook: Callable[[], T]) -> T:
        if not self._running:
            raise NeedsFork
        timeouts = self._timeouts[id(kind)]
        if timeouts >= len(limits.SNAPSHOT_HOOK_SECONDS):
            raise HookTimeout
        deadline = time.monotonic() + limits.SNAPSHOT_HOOK_SECONDS[timeouts]
        self._running[:] = _RUNNING.pack(id(kind), deadline)
        try:
            return hook()
        finally:
            self._running[:] = bytes(_RUNNING.size)

    def _watch(self) -> None:
        assert self._running
        kind, deadline = _RUNNING.unpack(self._running)
        if kind and time.monotonic() > deadline:
            raise HookTimeout
