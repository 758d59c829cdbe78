"""Keeps what happens during a snapshot or a restore from reaching the cells."""

import json
import os
import select
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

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


def forked(work: Callable[[], Message], watch: Callable[[], None]) -> Message:
    """Does the work in a copy of this process, where it can change no value and crash no kernel.

    `watch` is called here meanwhile, and ends the work if it raises.
    """
    read, write = os.pipe()
    with open(read, "rb") as source, open(write, "wb") as sink, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of a fork beside threads.
        if (pid := os.fork()) == 0:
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
