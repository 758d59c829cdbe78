"""Holds a kernel's processes together to the session's memory, on a thread of the supervisor.

Few users can make a control group, so this adds the memory up from /proc. A page that forks share
counts once. So does shared memory, whether it is mapped, open, or only a file in the kernel's own
/dev/shm. Cached files do not count, as Linux takes those back by itself.

To ask for a process's share of its pages is slow. That is done only if a quick sum, which counts
too much, is past the cap.
"""

import mmap
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from . import limits, processes

_FASTEST_GROWTH = 4 << 30  # of one process, in bytes a second
_LEAST_PAUSE, _MOST_PAUSE = 0.05, 1.0  # between two looks, in seconds
# The runner's own limit, which raises MemoryError, leaves out a little that counts here.
_RUNNER_SLACK = 32 << 20
_EXIT_SECONDS = 5.0
_VFORK_FAULTS = 1000  # more than a process makes before it calls exec
_PROCESSORS = os.cpu_count() or 1
_SHM = "/dev/shm/"
_SHARED_NAMES = (_SHM, "/memfd:", "/dev/zero (deleted)", "[anon_shmem:")
_SMALL_MAPPING = 1 << 20  # such as a semaphore's, which is not worth a closer look
_INODE_AND_SHARE = re.compile(rb"(?ms)^\S+ ...s \S+ \S+ (\d+).*?^Pss: +(\d+)")  # in smaps


class _Process(NamedTuple):
    """What is quick to learn of one."""

    parent: int
    faults: int
    mapped: int
    resident: int


class Memory:
    """It does nothing until it is started, and with the sandbox off it never is."""

    def __init__(self, runner: int) -> None:
        self.verdict: str | None = None  # why the runner was killed, if it was killed here
        self._runner = runner
        self._cap = 0
        self._in_snapshot: Callable[[], object] = bool
        self._measured: dict[int, _Process] = {}
        self._private: dict[int, int] = {}  # the memory of those, by their ids
        self._notes: _Notes | None = None

    def start(self, cap: int, tmp: str, in_snapshot: Callable[[], object]) -> None:
        """Is called once the runner is confined, and before any cell."""
        self._cap = cap
        self._in_snapshot = in_snapshot
        self._notes = _Notes(os.path.join(tmp, ".killed"))
        work = (_SharedMemory(self._runner), self._notes)
        threading.Thread(target=self._watch, args=work, daemon=True).start()

    def notes(self) -> list[str]:
        """Says what was killed since the model last heard."""
        return self._notes.lines[:] if self._notes else []

    def forget_notes(self, told: int) -> None:
        if self._notes and told:
            self._notes.drop(told)

    def _limit(self, children: int) -> int:
        if self._in_snapshot():  # It needs room for its pickles, and must cost no process.
            return 2 * self._cap
        return self._cap if children else self._cap + _RUNNER_SLACK

    def _watch(self, shared: "_SharedMemory", notes: "_Notes") -> None:
        used = 0  # at most
        growth = _FASTEST_GROWTH
        cost = 0.0
        while True:
            time.sleep(min(max((self._cap - used) / growth, 4 * cost, _LEAST_PAUSE), _MOST_PAUSE))
            began = time.monotonic()
            found = dict(_glance(processes.descendants()))
            limit = self._limit(len(found) - 1)
            used = self._estimate(found, shared, limit)
            if used > limit:
                self._enforce(shared, notes)
            growth = _FASTEST_GROWTH * max(1, min(len(found), _PROCESSORS))
            cost = time.monotonic() - began

    def _estimate(self, found: dict[int, _Process], shared: "_SharedMemory", limit: int) -> int:
        """Returns the quickest sum that is within the limit, or else the exact one."""
        system = _shared_or_swapped()
        resident = sum(process.resident for process in found.values())
        if resident + system <= limit:
            return resident + system
        if found != self._measured:  # Private memory grows only by faults.
            self._measured = found
            self._private = _measure_private(found)
        private = sum(self._private.values())
        if private + system <= limit:
            return private + system
        return private + shared.measure(self._private)[0]

    def _enforce(self, shared: "_SharedMemory", notes: "_Notes") -> None:
        """Kills the biggest children until the rest fit, and the runner only as a last resort.

        A child's whole command goes with it, since a pool waits for ever for a worker that died.
        """
        # Shares shift as forks come and go, so only a sum of paused processes is sure.
        with processes.paused(processes.descendants()):
            found = dict(_glance(processes.descendants()))
            private = _measure_private(found)
            in_common, parts = shared.measure(private)
            left = sum(private.values()) + in_common
            why = self._describe(left, in_common)
            sizes = {pid: private[pid] + parts[pid] for pid in private if pid != self._runner}
            while sizes:
                if left <= self._limit(len(sizes)):
                    return
                size, pid = max((size, pid) for pid, size in sizes.items())
                victims = self._command_of(pid, found)
                name = " ".join(processes.command_line(pid).split())[: limits.COMMAND_CHARS]
                rest = " So was the rest of its command." if len(victims) > 1 else ""
                notes.add(
                    f"Process {pid} ({name}) was killed while it held {size >> 20} MiB,"
                    f" because {why}.{rest} Run fewer at once, work on smaller pieces, or delete"
                    " large variables."
                )
                _kill(victims)
                left -= sum(sizes.pop(victim, 0) for victim in victims)
            if left <= self._limit(0):
                return
            if shared.delete_files():
                notes.add(f"The files in /dev/shm were deleted, because {why}. Use TMPDIR.")
                return
            self.verdict = f"Python was killed, because {why}"
            notes.add(f"{self.verdict}.")
            _kill({self._runner})

    def _command_of(self, pid: int, found: dict[int, _Process]) -> set[int]:
        """Returns this process, the one that a cell started for it, and all below that."""
        root = pid
        while (parent := found[root].parent) in found and parent != self._runner:
            root = parent
        return {pid, root} | processes.descendants(root=root)

    def _describe(self, total: int, shared: int) -> str:
        text = (
            f"the session's processes may have {self._cap >> 20} MiB of memory in all,"
            f" and had {total >> 20} MiB"
        )
        if shared > total // 10:
            text += f", with {shared >> 20} MiB in shared mappings and files in /dev/shm"
        return text


def _kill(pids: set[int]) -> None:
    """Waits for their memory to be freed, so that no other process dies for the same bytes."""
    processes.kill(pids)
    deadline = time.monotonic() + _EXIT_SECONDS
    while any(_glance(pids)) and time.monotonic() < deadline:
        time.sleep(0.001)


def _glance(pids: set[int]) -> Iterator[tuple[int, _Process]]:
    for pid in pids:
        fields = processes.status(pid)
        if fields and fields[0] != b"Z":
            parent, faults, mapped, pages = (int(fields[i]) for i in (1, 7, 20, 21))
            yield pid, _Process(parent, faults, mapped, pages * mmap.PAGESIZE)


def _shared_or_swapped() -> int:
    """Returns the whole system's, which no session's can be more than."""
    sizes = _sizes("/proc/meminfo")
    return sizes[b"Shmem"] + sizes[b"SwapTotal"] - sizes[b"SwapFree"]


def _sizes(path: str) -> dict[bytes, int]:
    with open(path, "rb", 0) as file:
        rows = [line.split() for line in file.readall().splitlines() if line.endswith(b" kB")]
    return {row[0].rstrip(b":"): int(row[1]) << 10 for row in rows}


def _measure_private(found: dict[int, _Process]) -> dict[int, int]:
    return {pid: _own(pid) for pid, p in found.items() if not _borrows(p, found.get(p.parent))}


def _borrows(child: _Process, parent: _Process | None) -> bool:
    """Between vfork and exec, a child shows its parent's memory as its own."""
    if not parent or child.faults > _VFORK_FAULTS:
        return False
    return (child.mapped, child.resident) == (parent.mapped, parent.resident)


def _own(pid: int) -> int:
    with suppress(OSError):
        sizes = _sizes(f"/proc/{pid}/smaps_rollup")
        return sizes.get(b"Pss_Anon", 0) + sizes.get(b"SwapPss", 0)
    with suppress(OSError):  # A process can keep its shares from others, but not its totals.
        sizes = _sizes(f"/proc/{pid}/status")
        return sizes.get(b"RssAnon", 0) + sizes.get(b"RssShmem", 0) + sizes.get(b"VmSwap", 0)
    return 0  # It has ended.


class _Block(NamedTuple):
    """Names one piece of shared memory."""

    in_shm: bool
    inode: int


class _SharedMemory:
    """Counts it by the piece, since its pages outlast the process that wrote them."""

    def __init__(self, runner: int) -> None:
        self._ended = 0  # what _used_by_ended gave at the last look
        self._ended_before: dict[_Block, int] = {}  # and at the last look before each was made
        self._own_shm: int | None = None  # a descriptor, if the kernel has a /dev/shm of its own
        with suppress(OSError):
            path = f"/proc/{runner}/root{_SHM}"
            if os.stat(path).st_dev != os.stat(_SHM).st_dev:
                self._own_shm = os.open(path, os.O_RDONLY)

    def measure(self, pids: Collection[int]) -> tuple[int, dict[int, int]]:
        """Returns the total, and each process's part."""
        ended = _used_by_ended(pids)
        sizes: dict[_Block, int] = {}
        filled: dict[_Block, int] = {}
        holders: dict[_Block, set[int]] = {}
        for pid in pids:
            for known, pieces in ((sizes, _mapped(pid)), (filled, _open(pid))):
                for path, inode, size in pieces:
                    block = _Block(path.startswith(_SHM), inode)
                    known[block] = max(known.get(block, 0), size)
                    holders.setdefault(block, set()).add(pid)
        sizes |= filled
        unsure = {b: holders[b] for b in sizes if b not in filled and sizes[b] > _SMALL_MAPPING}
        for block, most in self._most_filled(unsure, ended).items():
            sizes[block] = min(sizes[block], most)

        if self._own_shm is None:  # Nothing tells whose a file is that no process holds.
            total = sum(sizes.values())
        else:
            shm = os.fstatvfs(self._own_shm)
            total = (shm.f_blocks - shm.f_bfree) * shm.f_frsize
            total += sum(size for block, size in sizes.items() if not block.in_shm)
        total = min(total, _shared_or_swapped())
        parts = dict.fromkeys(pids, 0)
        for block, sharers in holders.items():
            for pid in sharers:
                parts[pid] += min(sizes[block], total) // len(sharers)
        return total, parts

    def _most_filled(self, holders: dict[_Block, set[int]], ended: int) -> dict[_Block, int]:
        """Linux does not say how much of a mapping is filled, unless its file is open.

        It can be no more than its holders have used, and the processes that have ended since.
        """
        self._ended_before = {b: self._ended_before.get(b, self._ended) for b in holders}
        self._ended = ended
        used = {pid: _used(pid) for pid in set[int]().union(*holders.values())}
        return {
            block: sum(used[pid][block.inode] for pid in holders[block]) + max(0, ended - before)
            for block, before in self._ended_before.items()
        }

    def delete_files(self) -> bool:
        """Empties the kernel's own /dev/shm, and says whether that took any memory."""
        if self._own_shm is None:
            return False
        size = 0
        for name in os.listdir(self._own_shm):
            with suppress(OSError):
                blocks = os.lstat(name, dir_fd=self._own_shm).st_blocks
                os.unlink(name, dir_fd=self._own_shm)
                size += blocks
        return size > 0


def _mapped(pid: int) -> Iterator[tuple[str, int, int]]:
    """Yields the path and the inode of each mapping of shared memory, and where it ends."""
    with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as file:
        for line in (line for line in file if b"s " in line[:40]):  # Its rights end in "s".
            span, _, offset, _, inode, *name = os.fsdecode(line).rstrip().split(maxsplit=5)
            if name and name[0].startswith(_SHARED_NAMES):
                start, end = (int(address, 16) for address in span.split("-"))
                yield name[0], int(inode), int(offset, 16) + end - start


def _used(pid: int) -> Counter[int]:
    """Returns a process's share of the pages that it has used in shared mappings, by inode."""
    used: Counter[int] = Counter()
    with suppress(OSError), open(f"/proc/{pid}/smaps", "rb") as file:
        for inode, kilobytes in _INODE_AND_SHARE.findall(file.read()):
            used[int(inode)] += int(kilobytes) << 10
    return used


def _used_by_ended(pids: Collection[int]) -> int:
    """Returns a page for each fault of the processes that have ended. Their parents count those."""
    faults = sum(int(n) for pid in (os.getpid(), *pids) for n in processes.status(pid)[8:9])
    return faults * mmap.PAGESIZE


def _open(pid: int) -> Iterator[tuple[str, int, int]]:
    """Yields the path, the inode and the size of each open file of shared memory."""
    for path, file in processes.open_files(pid):
        if path.startswith(_SHARED_NAMES):
            yield path, file.st_ino, file.st_blocks * 512


class _Notes:
    """Keeps notes in a file too, as the kernel may end before its session's next cell.

    Cells can write the file's folder, so it follows no link there, and reads only up to a limit.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._lock = threading.Lock()
        self.lines: list[str] = []
        with suppress(OSError):
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(path, flags), "rb") as file:
                text = file.read(limits.NOTES * limits.NOTE_CHARS) or b""
                self.lines = text.decode(errors="replace").splitlines()[: limits.NOTES]

    def add(self, note: str) -> None:
        with self._lock:
            if len(self.lines) < limits.NOTES - 1:
                self.lines.append(note)
            else:
                self.lines[limits.NOTES - 1 :] = ["More was killed or deleted for that reason."]
            self._save()

    def drop(self, count: int) -> None:
        with self._lock:
            del self.lines[:count]
            self._save()

    def _save(self) -> None:
        with suppress(OSError):
            os.unlink(self._path)
        if self.lines:
            with suppress(OSError), open(self._path, "x", encoding="utf-8") as file:
                file.write("\n".join(self.lines))
