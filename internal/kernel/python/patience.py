"""Limits the time of a class's own pickling code, so that one which never returns costs little.

That code runs in a fork. The kernel watches it through shared memory, and remembers which classes
have been late.
"""

import mmap
import struct
import time
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from . import isolation, limits
from .sections import Abort
from .wire import Message

T = TypeVar("T")

_RUNNING = struct.Struct("Qd")  # the id of the class whose code runs, or 0, and its deadline


class Intrusive(BaseException):
    """Pickling would run a cell's own code, which might change the value or never end."""


class Late(Exception):
    def __str__(self) -> str:
        return f"its own pickling code took over {limits.SNAPSHOT_HOOK_SECONDS[-1]:g} seconds"


class Patience:
    def __init__(self) -> None:
        self._lapses: Counter[int] = Counter()  # by the id of the class
        self._running: mmap.mmap | None = None  # only while there is a fork

    def forked(self, work: Callable[[], Message]) -> Message:
        """Does the work in a fork, and anew each time that a class is late."""
        while True:
            self._running = running = mmap.mmap(-1, _RUNNING.size)
            try:
                return isolation.forked(work, self._watch)
            except Late:
                self._lapses[_RUNNING.unpack(running)[0]] += 1
            except Abort:  # Whoever stopped this snapshot should not wait for the next one.
                kind = _RUNNING.unpack(running)[0]
                self._lapses[kind] = max(self._lapses[kind], 1)
                raise
            finally:
                self._running = None
                running.close()

    def was_late(self, kind: type) -> bool:
        return id(kind) in self._lapses

    def call(self, kind: type, hook: Callable[[], T]) -> T:
        if not self._running:
            raise Intrusive
        lapses = self._lapses[id(kind)]
        if lapses >= len(limits.SNAPSHOT_HOOK_SECONDS):
            raise Late
        deadline = time.monotonic() + limits.SNAPSHOT_HOOK_SECONDS[lapses]
        self._running[:] = _RUNNING.pack(id(kind), deadline)
        try:
            return hook()
        finally:
            self._running[:] = bytes(_RUNNING.size)

    def _watch(self) -> None:
        assert self._running
        kind, deadline = _RUNNING.unpack(self._running)
        if kind and time.monotonic() > deadline:
            raise Late
