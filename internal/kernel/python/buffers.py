"""Flushes open files before a snapshot, since a kernel that has been saved may be killed."""

import fcntl
import gc
import io
import os
import stat
import sys
from contextlib import suppress
from itertools import compress
from typing import Any


def flush() -> None:
    """Finds the files wherever they are held, but searches the heap only if there is one."""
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
