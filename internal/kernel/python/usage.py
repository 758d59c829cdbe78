"""Measures what a session's files take of their disk, and what the disk has left."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from . import processes

# The least that a file counts for, as even an empty one takes an inode and a name.
FILE_BYTES = 4096
_ENDLESS = 1 << 62


class Amount(NamedTuple):
    size: int  # in bytes
    files: int


def free(folder: str) -> Amount:
    disk = os.statvfs(folder)
    # Some file systems report no size, and some make inodes as they need them.
    size = disk.f_bavail * disk.f_frsize if disk.f_blocks else _ENDLESS
    return Amount(size, disk.f_favail if disk.f_files else _ENDLESS)


def used(folders: list[str], spared: str) -> Amount:
    """Leaves out the files whose paths start with `spared`."""
    size = files = 0
    seen: set[int] = set()
    for file in chain(_named(folders, spared), _deleted(os.stat(folders[0]).st_dev)):
        size += max(0 if file.st_ino in seen else file.st_blocks * 512, FILE_BYTES)
        files += 1
        if file.st_nlink != 1:  # It may be found again.
            seen.add(file.st_ino)
    return Amount(size, files)


def _named(folders: list[str], spared: str) -> Iterator[os.stat_result]:
    unread = list(folders)
    while unread:
        with suppress(OSError), os.scandir(unread.pop()) as entries:  # Any may go meanwhile.
            for entry in entries:
                with suppress(OSError):
                    file = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(file.st_mode):
                        unread.append(entry.path)
                    elif entry.path.startswith(spared):
                        continue
                    yield file


def _deleted(disk: int) -> Iterator[os.stat_result]:
    """Yields the files that have no name, and take room for as long as a process has them open."""
    for pid in processes.descendants():
        with suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    file = os.stat(f"/proc/{pid}/fd/{number}")
                    if file.st_nlink == 0 and file.st_dev == disk:
                        yield file
