"""Looks after the pipes of a cell's subprocess.Popen while no cell runs to read them.

It swaps what is behind a descriptor, so the cell's own file object goes on reading every byte.
"""

import _thread
import fcntl
import os
import select
import stat
import sys
import tempfile
import termios
from contextlib import suppress
from typing import IO, Any

from . import limits

_CHUNK = 1 << 16
_NEARLY_FULL = 4096  # the least that a full pipe holds, on any system


class Pipe:
    def __init__(self, stream: IO[Any]) -> None:
        self._stream = stream
        self._waiting = 0  # how many bytes were unread at the last look
        self._relay: _Relay | None = None

    def unblock(self) -> None:
        """Gives the writer endless room, if nobody has read what it wrote by the last look."""
        if self._relay or self._stream.closed:
            return
        before = self._waiting
        count = fcntl.ioctl(self._stream.fileno(), termios.FIONREAD, bytes(4))
        self._waiting = int.from_bytes(count, sys.byteorder)
        if _NEARLY_FULL <= before <= self._waiting:
            self._relay = _Relay(self._stream.fileno())

    def settle(self) -> bytes:
        """Moves what is unread into a file, once the writers have gone. Returns its end."""
        if self._stream.closed:
            return b""
        descriptor = self._stream.fileno()
        if is_settled(self._stream):
            return tail(descriptor)
        relay = self._relay
        if relay and (relay.size > limits.PIPE_BYTES or not relay.has_hung_up()):
            return relay.tail()
        if not (relay or _is_file(descriptor) or _has_hung_up(descriptor)):
            return b""
        # By way of the stream, which may hold some in its buffers.
        try:
            rest = self._stream.read()
        except UnicodeDecodeError as error:
            rest = error.object
        with holding(rest, getattr(self._stream, "encoding", None)) as file:
            os.dup2(file.fileno(), descriptor, inheritable=False)
        return tail(descriptor)


class _Relay:
    """Stands between a pipe and its reader, on a thread, and keeps the backlog in a file."""

    def __init__(self, descriptor: int) -> None:
        self.size = 0
        self._backlog = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._source = open(os.dup(descriptor), "rb", 0)  # noqa: SIM115
        read, write = os.pipe()
        os.set_blocking(write, False)
        os.dup2(read, descriptor, inheritable=False)
        os.close(read)
        sink = open(write, "wb", 0)  # noqa: SIM115
        os.register_at_fork(after_in_child=sink.close)  # Or the reader would never see the end.
        _thread.start_new_thread(self._pump, (sink,))  # Unlisted, as it is no thread of a cell's.

    def tail(self) -> bytes:
        return tail(self._backlog.fileno())

    def has_hung_up(self) -> bool:
        with suppress(ValueError):  # The thread has closed it.
            return _has_hung_up(self._source.fileno())
        return True

    def _pump(self, sink: IO[bytes]) -> None:
        sent = 0
        is_open = True
        # If the reader leaves or the disk fills, the writer's pipe breaks, so it does not hang.
        with sink, self._source, suppress(BrokenPipeError):
            while is_open or sent < self.size:
                events = select.poll()
                if is_open:
                    events.register(self._source, select.POLLIN)
                events.register(sink, select.POLLOUT if sent < self.size else 0)
                ready = dict(events.poll())
                if self._source.fileno() in ready:
                    is_open = self._take()
                if ready.get(sink.fileno(), 0) & (select.POLLERR | select.POLLHUP):
                    return
                if sink.fileno() in ready:
                    sent += sink.write(os.pread(self._backlog.fileno(), _CHUNK, sent)) or 0

    def _take(self) -> bool:
        data = self._source.read(_CHUNK)
        is_open = bool(data)
        while data:
            written = self._backlog.write(data)
            self.size += written
            data = data[written:]
        return is_open


def holding(content: str | bytes, encoding: str | None) -> IO[bytes]:
    """Returns a file with no name, from which the content can be read."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    if isinstance(content, str):
        content = content.encode(encoding or "utf-8", "surrogateescape")
    file.write(content)
    file.seek(0)
    return file


def is_settled(stream: IO[Any]) -> bool:
    """Whether a pipe is closed, or is a file that has not been read since Pipe.settle made it."""
    return stream.closed or (
        _is_file(stream.fileno()) and os.lseek(stream.fileno(), 0, os.SEEK_CUR) == 0
    )


def unread(stream: IO[Any]) -> bytes:
    """Returns what a settled pipe has left to read."""
    return b"" if stream.closed else os.pread(stream.fileno(), os.fstat(stream.fileno()).st_size, 0)


def tail(descriptor: int) -> bytes:
    start = max(0, os.fstat(descriptor).st_size - limits.JOB_OUTPUT_BYTES - 1)
    return end_of(os.pread(descriptor, limits.JOB_OUTPUT_BYTES + 1, start))


def end_of(output: bytes | bytearray) -> bytes:
    end = bytes(output[-limits.JOB_OUTPUT_BYTES :])
    return b"..." + end if len(end) < len(output) else end


def _is_file(descriptor: int) -> bool:
    return stat.S_ISREG(os.fstat(descriptor).st_mode)


def _has_hung_up(descriptor: int) -> bool:
    events = select.poll()
    events.register(descriptor, select.POLLIN)
    return any(event & select.POLLHUP for _, event in events.poll(0))
