"""Gives each cell working standard streams, whatever the last one did to them."""

import io
import os
import sys
from contextlib import suppress

_NAMES = ("stdin", "stdout", "stderr")


class Streams:
    def __init__(self) -> None:
        self._descriptors = [os.open(os.devnull, os.O_RDONLY), os.dup(1), os.dup(2)]
        self._streams = [_open(number) for number in range(len(_NAMES))]

    def restore(self) -> None:
        for number, name in enumerate(_NAMES):
            os.dup2(self._descriptors[number], number)
            os.set_blocking(number, True)
            # Drop the cell's replacement first: a wrapper closes the buffer that it was given.
            setattr(sys, name, None)
            if not _is_open(self._streams[number]):
                self._streams[number] = _open(number)
            setattr(sys, name, self._streams[number])

    def flush(self) -> None:
        for name in _NAMES[1:]:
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
