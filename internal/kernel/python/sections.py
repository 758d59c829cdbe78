"""A snapshot's bytes: large pickles and buffers end to end, and last the index of it all.

The worker cuts each section into blobs on its own, so an unchanged one is never stored again. A
large snapshot travels in a spool file, and a small one in the message.
"""

import io
import os
import resource
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import BinaryIO

from . import limits
from .wire import Message


class Abort(BaseException):
    """Gives up the whole snapshot, where an Exception costs one value."""


class Damaged(Exception):
    def __str__(self) -> str:
        return "its part of the snapshot is damaged"


class TooLarge(Exception):
    """What is being written does not fit in the room that is left."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"it is too large: a snapshot holds {limit >> 20} MiB in all")


class NoRoomForIndex(Exception):
    """The values have left no room for the index, which needs this many bytes."""

    def __init__(self, needed: int) -> None:
        self.needed = needed


class Writer:
    def __init__(self, spool: str, max_bytes: int, disk_room: int, reserved: int) -> None:
        """Keeps `reserved` bytes for the index."""
        file_size = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        self._limit = max_bytes if file_size < 0 else min(max_bytes, file_size)
        self._disk_room = disk_room
        self._reserved = reserved
        self._spool = spool
        self._file: BinaryIO | None = None
        self._sizes: list[int] = []
        self._ended = 0  # the bytes in whole sections
        self._written = 0

    @property
    def sections(self) -> int:
        return len(self._sizes)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._written + len(data) > self._limit - self._reserved:
            raise TooLarge(self._limit)
        self._append(data)

    def end_section(self) -> int:
        """Returns the section's number."""
        self._sizes.append(self._written - self._ended)
        self._ended = self._written
        return len(self._sizes) - 1

    def rewind(self, sections: int) -> None:
        """Gives back the room of all that came after so many sections."""
        self._ended -= sum(self._sizes[sections:])
        self._written = self._ended
        del self._sizes[sections:]
        if self._file:
            self._file.seek(self._ended)
            self._file.truncate()

    def finish(self, index: bytes) -> Message:
        if not self._sizes and len(index) <= limits.SNAPSHOT_INLINE_BYTES:
            with suppress(FileNotFoundError):  # A value that was given up may have left one.
                os.unlink(self._spool)
            return {"sizes": [len(index)], "inline": b64encode(index).decode()}
        if len(index) > self._limit:
            raise Abort(f"the small variables are over the limit of {self._limit >> 20} MiB")
        if self._written + len(index) > self._limit:
            raise NoRoomForIndex(len(index))
        self._append(index)
        self.end_section()
        return {"sizes": self._sizes, "inline": ""}

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _append(self, data: bytes | bytearray | memoryview) -> None:
        self._written += len(data)
        if self._written > self._disk_room:  # Not TooLarge: the last snapshot may hold the value.
            raise Abort("the disk has too little room for the variables")
        try:
            self._file = self._file or open(self._spool, "wb")  # noqa: SIM115
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise Abort(f"its file cannot be written ({error.strerror})") from None


class Reader:
    def __init__(self, spool: str, restoring: Message) -> None:
        self._spans: list[Message | None] = restoring["sections"]
        inline = b64decode(restoring.get("inline", ""))
        self._file = io.BytesIO(inline) if inline else open(spool, "rb")  # noqa: SIM115

    def stream(self, number: int) -> io.BufferedIOBase:
        """Returns the file, at the start of a section."""
        self._file.seek(self._span(number)["offset"])
        return self._file

    def read(self, number: int) -> bytearray:
        """Returns memory that an array can take as its own, and write to."""
        data = bytearray(self._span(number)["size"])
        self.stream(number).readinto(data)
        return data

    def close(self) -> None:
        self._file.close()

    def _span(self, number: int) -> Message:
        span = self._spans[number]
        if not span:
            raise Damaged
        return span
