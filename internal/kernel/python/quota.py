"""Holds a session to its disk quota, on a thread of the supervisor.

Linux has no quota that an ordinary user can set on a folder. So three things stand in for one:

- A limit on the size of a file, which Linux enforces, keeps any one write out of the room that is
  kept for the store.
- When the files outgrow the quota, that limit becomes zero, so every write fails. It is lifted when
  they fit again, and for each new cell, which must be able to delete a file and write at once.
- If they grow even so, as empty files do, an alarm tells the supervisor to stop the writers.

To count the files is slow. It is done only when the disk's free space, which is cheap to ask, has
changed by enough to matter. It is no faster than to make them, so a session that could take the
disk's last inodes meanwhile is paused for it.
"""

import errno
import os
import resource
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from . import processes
from .wire import Message

_LEAST_SHARE = 1 << 20  # what a session may have however full the disk is
# The most that a session must leave to the others: twice what Linux lets one write take.
_MOST_LEFT = 4 << 30
_SLACK = 256 << 10  # what a cell may add though its session is past the quota
_FASTEST_WRITER = 4 << 30  # in bytes a second
_COUNT_WAIT_SECONDS = 1.0  # how long the start or the end of a cell waits for a count
# The least that a file counts for, as even an empty one takes an inode and a name.
_FILE_BYTES = 4096
_ENDLESS = 1 << 62


class _Amount(NamedTuple):
    size: int  # in bytes
    files: int


class Quota:
    """It does nothing until it is started, and with the sandbox off it never is."""

    def __init__(self, runner: int) -> None:
        self.alarm, self._alarm_writer = os.pipe()
        os.set_blocking(self.alarm, False)
        self._runner = runner
        self._settings: Message = {}
        self._spools = ""
        self._cell_began = threading.Event()
        self._counting = threading.Lock()

        self._lock = threading.Lock()  # guards the rest
        self._free = self._used = _Amount(0, 0)
        self._change = _SLACK  # of the free space, up and down, since the last count
        self._inodes_at_count = 0  # how many were free
        self._allowed = 0  # until the first count ends
        self._tolerated = float("inf")  # a size past the quota that is already known
        self._refusing = False
        self._met = False  # since the model was last told
        self._in_cell = self._in_snapshot = False
        self._file_limit: int | None = None  # as the processes have it

    def start(self, settings: Message, spools: str) -> None:
        """Takes a diskPolicy of sandbox_policy.go. Paths that start with `spools` do not count."""
        self._settings = settings
        self._spools = spools
        threading.Thread(target=self._watch, daemon=True).start()

    def begin_cell(self) -> None:
        if not self._settings:
            return
        self._catch_up()
        with self._lock:
            self.take_alarm()  # It is no fault of this cell.
            self._in_cell = True
            self._refusing = False
            self._limit_files()
        self._cell_began.set()

    def end_cell(self, error: bytes) -> list[str]:
        """Returns a note for the model if the cell met the quota, as its error may show."""
        if not self._settings:
            return []
        self._catch_up()
        with self._lock:
            met = self._met
            self._met = False
            self._in_cell = False
            if not self._allowed:
                return []
            too_large = b"File too large" in error and self._allowed < self._settings["file_size"]
            full = self._used.size > self._allowed - _SLACK
            return [self._describe()] if met or too_large or full else []

    def begin_snapshot(self) -> None:
        """The worker limits a snapshot, so that a session at its quota keeps its variables."""
        if self._settings:
            with self._lock:
                self._in_snapshot = True
                _set_file_limit(self._runner, self._settings["file_size"])

    def end_snapshot(self) -> None:
        if self._settings:
            with self._lock:
                self._in_snapshot = False
                if self._file_limit is not None:
                    _set_file_limit(self._runner, self._file_limit)
                self._limit_files()

    def take_alarm(self) -> bool:
        with suppress(BlockingIOError):
            return bool(os.read(self.alarm, 1 << 16))
        return False

    def check_allocation(self, link: str, offset: int, size: int) -> None:
        """Raises if fallocate, which no count could keep up with, would pass the quota."""
        if not os.readlink(link).startswith(tuple(f"{f}/" for f in self._settings["folders"])):
            return
        wanted = min(size, offset + size - os.stat(link).st_blocks * 512)
        self._count(wanted)
        with self._lock:
            if wanted > max(self._allowed - self._used.size, _SLACK):
                self._met = True
                raise OSError(errno.EDQUOT, "past the session's quota")

    def _watch(self) -> None:
        while True:
            began = time.monotonic()
            before = self._used
            self._count()
            # Other sessions' writes must not keep it counting all the time.
            cost = 0.0 if self._used.size > before.size else time.monotonic() - began
            least = max(0.002, cost) if self._in_cell else max(0.02, 9 * cost)
            self._cell_began.wait(max(least, min(self._room() / _FASTEST_WRITER, 1.0)))
            self._cell_began.clear()

    def _catch_up(self) -> None:
        """Millions of files take too long to count for the supervisor to stop answering."""
        if self._is_due():
            counter = threading.Thread(target=self._count, daemon=True)
            counter.start()
            counter.join(_COUNT_WAIT_SECONDS)

    def _room(self) -> int:
        """Returns how much the files could grow by, as of the last count."""
        inodes = (self._free.files - self._used.files) // 2 * _FILE_BYTES
        return min(self._allowed - self._used.size, inodes)

    def _is_due(self, coming: int = 0) -> bool:
        with self._lock, suppress(OSError):  # The session may be being removed.
            before = self._free
            self._free = _measure_free(self._settings["folders"][0])
            files = abs(self._free.files - before.files)
            self._change += max(abs(self._free.size - before.size), files * _FILE_BYTES)
            return self._change + coming >= max(self._room() // 2, _SLACK)
        return False

    def _count(self, coming: int = 0) -> None:
        """Counts the files if that is due, or would be with so many more bytes."""
        with self._counting, suppress(OSError):
            if not self._is_due(coming):
                return
            with self._lock:
                free = self._free
                counted = self._change
                could_run_out = self._could_run_out_of_inodes()
            with processes.paused(processes.descendants() if could_run_out else set()):
                used = _measure_used(self._settings["folders"], self._spools)
                with self._lock:
                    self._change -= counted
                    self._inodes_at_count = free.files
                    self._enforce(used, free)
                    self._limit_files()

    def _could_run_out_of_inodes(self) -> bool:
        """Whether files are being made, and the session may have a quarter as many as are free."""
        made = self._inodes_at_count - self._free.files
        return made > 0 and self._used.files + made > self._free.files // 4

    def _enforce(self, used: _Amount, free: _Amount) -> None:
        shared = used.size + free.size - self._settings["reserve"]
        share = max(shared - min(shared // 2, _MOST_LEFT), _LEAST_SHARE)
        short_of_inodes = used.files > free.files
        if short_of_inodes:
            share = min(share, max(used.size * free.files // used.files, _FILE_BYTES))
        self._used = used
        self._allowed = min(self._settings["quota"], share)

        if used.size <= self._allowed:
            self._refusing = False
            self._tolerated = used.size
        elif used.size <= max(self._allowed, self._tolerated) + _SLACK:
            self._tolerated = min(self._tolerated, used.size)
        else:
            if self._refusing or short_of_inodes:
                os.write(self._alarm_writer, b"!")
            self._refusing = True
            self._met = True
            self._tolerated = used.size
            if free.size < self._settings["reserve"] // 4:  # It was too quick for us.
                with suppress(FileNotFoundError):
                    os.unlink(self._settings["ballast"])

    def _limit_files(self) -> None:
        limit = self._settings["file_size"]
        if self._refusing:
            limit = 0
        elif self._allowed and not self._settings["other_disks"]:
            # It falls only past the quota, to zero at twice that, where a small disk's
            # reserve begins.
            limit = max(0, min(limit, self._allowed, 2 * self._allowed - self._used.size))
        if limit != self._file_limit and not self._in_snapshot:
            self._file_limit = limit
            for pid in processes.descendants():
                _set_file_limit(pid, limit)

    def _describe(self) -> str:
        allowed = f"{self._allowed / (1 << 20):.1f} MiB"
        if self._allowed < self._settings["quota"]:
            allowed += ", as the disk has little room left"
        return (
            f"This session has met its disk quota. It may keep {allowed}, and it has"
            f" {self._used.size / (1 << 20):.1f} MiB in {self._used.files} files. Past the quota,"
            " writes fail, and what goes on writing is stopped. Delete the files that you do not"
            " need, and go on. The workspace, HOME and TMPDIR count, and so does a deleted file"
            " until it is closed."
        )


def _set_file_limit(pid: int, limit: int) -> None:
    with suppress(OSError):  # It has ended.
        _, hard = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (min(limit, hard), hard))


def _measure_free(folder: str) -> _Amount:
    disk = os.statvfs(folder)
    # Some file systems report no size, and some make inodes as they need them.
    size = disk.f_bavail * disk.f_frsize if disk.f_blocks else _ENDLESS
    return _Amount(size, disk.f_favail if disk.f_files else _ENDLESS)


def _measure_used(folders: list[str], spared: str) -> _Amount:
    """Leaves out the files whose paths start with `spared`."""
    size = files = 0
    seen: set[int] = set()
    for file in chain(_named(folders, spared), _deleted(os.stat(folders[0]).st_dev)):
        size += max(0 if file.st_ino in seen else file.st_blocks * 512, _FILE_BYTES)
        files += 1
        if file.st_nlink != 1:  # It may be found again.
            seen.add(file.st_ino)
    return _Amount(size, files)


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
        for _, file in processes.open_files(pid):
            if file.st_nlink == 0 and file.st_dev == disk:
                yield file
