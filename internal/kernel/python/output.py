"""What a cell prints: the streams that it writes to, and the excerpt that is kept."""

import fcntl
import gc
import io
import os
import stat
import sys
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any

from . import limits
from .wire import Message

# A character more than the worker shows of each end, so that it can cut between characters.
SIDE = limits.OUTPUT_BYTES // 2 + 4


@dataclass
class Excerpt:
    """Keeps the start and the end of a stream of any length, in constant memory."""

    kept: bytes = b""  # all of a short stream, or else its first and last SIDE bytes
    size: int = 0  # of the whole stream

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self.kept += data
        if len(self.kept) > 2 * SIDE:
            self.kept = self.kept[:SIDE] + self.kept[-SIDE:]

    def append_line(self, other: "Excerpt") -> None:
        """Goes on with another stream, from the start of a line."""
        if other.size and self.size and not self.kept.endswith(b"\n"):
            self.write(b"\n")
        self.write(other.kept)
        self.size += other.size - len(other.kept)

    def to_wire(self) -> Message:
        return {"kept": b64encode(self.kept).decode(), "size": self.size}


_STREAM_NAMES = ("stdin", "stdout", "stderr")


class Streams:
    """Gives each cell working standard streams, whatever the last one did to them."""

    def __init__(self) -> None:
        self._descriptors = [os.open(os.devnull, os.O_RDONLY), os.dup(1), os.dup(2)]
        self._streams = [_open(number) for number in range(len(_STREAM_NAMES))]

    def reset(self) -> None:
        for number, name in enumerate(_STREAM_NAMES):
            os.dup2(self._descriptors[number], number)
            os.set_blocking(number, True)
            # Drop the cell's replacement first: a wrapper closes the buffer that it was given.
            setattr(sys, name, None)
            if not _is_open(self._streams[number]):
                self._streams[number] = _open(number)
            setattr(sys, name, self._streams[number])

    def flush(self) -> None:
        for name in _STREAM_NAMES[1:]:
            with suppress(Exception):  # A cell may have put anything there.
                getattr(sys, name).flush()


def _open(number: int) -> io.TextIOWrapper:
    if number == 0:
        return open(0, encoding="utf-8", closefd=False)
    # Unbuffered, to stay in order with what C code and child processes write.
    raw = io.FileIO(number, "w", closefd=False)
    return io.TextIOWrapper(raw, encoding="utf-8", errors="backslashreplace", write_through=True)


def _is_open(stream: io.TextIOWrapper) -> bool:
    try:
        return not stream.closed
    except ValueError:  # Its buffer was detached.
        return False


def flush_files() -> None:
    """Flushes open files before a snapshot, since a kernel that has been saved may be killed.

    It finds them wherever they are held, but searches the heap only if there is one.
    """
    with suppress(OSError):
        if not any(_writes_to_disk(int(name)) for name in os.listdir("/dev/fd")):
            return
    for file in _buffered_files():
        with suppress(Exception):  # It is closed, or in memory, or the disk is full.
            if _writes_to_disk(file.fileno()):
                file.flush()


def _writes_to_disk(descriptor: int) -> bool:
    """False of a pipe or a socket, where a flush could wait for ever."""
    try:
        access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        return access != os.O_RDONLY and stat.S_ISREG(os.fstat(descriptor).st_mode)
    except OSError:
        return False


def _buffered_files() -> list[Any]:
    kinds: list[type] = [io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom]
    with suppress(KeyError, AttributeError):
        kinds.append(sys.modules["gzip"].GzipFile)
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    wanted = set(map(id, kinds))  # by id, as a metaclass can make its classes unhashable
    objects = gc.get_objects()  # There may be millions, so no Python code runs for each.
    return list(compress(objects, map(wanted.__contains__, map(id, map(type, objects)))))
