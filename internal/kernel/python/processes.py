"""Finds, pauses and kills the processes that cells start."""

import fcntl
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress

_PR_SET_CHILD_SUBREAPER = 36
_IS_LINUX = sys.platform == "linux"

LOOK_SECONDS = 0.25 if _IS_LINUX else 2.0  # between two calls of `alive`, which elsewhere runs ps


def adopt_orphans() -> None:
    """Keeps a process among our descendants even after it has made itself a daemon."""
    if sys.platform == "linux":
        with suppress(ImportError):  # Python can be built without ctypes.
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def descendants(spared: Container[int] = (), root: int | None = None) -> set[int]:
    """Returns the processes below the root or this one, but no spared one or any below that."""
    children = _listed_children if _LISTS_CHILDREN else _scan_children()
    found: set[int] = set()
    parents = [root or os.getpid()]
    while parents:
        for pid in children(parents.pop()):
            if pid not in spared and pid not in found:
                found.add(pid)
                parents.append(pid)
    return found


def roots(runner: int) -> set[int]:
    """Returns the live processes that the runner has started, and the orphans that they left."""
    if not _IS_LINUX:  # An orphan goes to init, and is known only by its group.
        rows = [[*map(int, row)] for row in _ps("pid=,ppid=,pgid=")]
        ours = {pid for pid, parent, leader in rows if runner in (parent, parent == 1 and leader)}
        return alive(ours - {runner}) if ours - {runner} else set()
    children = _listed_children if _LISTS_CHILDREN else _scan_children()
    found = alive(set(children(runner)))  # First, as one that ends now hands its children to us.
    return found | alive(set(children(os.getpid())) - {runner})


def alive(pids: set[int]) -> set[int]:
    if _IS_LINUX:
        return {pid for pid in pids if status(pid)[:1] not in ([], [b"Z"])}
    return pids & {int(pid) for pid, state in _ps("pid=,stat=") if not state.startswith(b"Z")}


def group(pid: int) -> int | None:
    with suppress(OSError):  # It has ended.
        return os.getpgid(pid)
    return None


def command_line(pid: int) -> str:
    words = []
    if _IS_LINUX:
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            words = file.read(1000).split(b"\0")
    else:
        words = next((row[1:] for row in _ps("pid=,command=") if int(row[0]) == pid), [])
    line = b" ".join(words).decode(errors="replace").strip()
    return "a fork of Python" if f" -m {__package__} " in line else line or f"process {pid}"


def kill_group_on_close(pipe: int, leader: int) -> None:
    """Has Linux kill a process group when the pipe's other end closes."""
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -leader)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


class Lifelines:
    """Has process groups die with this process, even if it is killed with no time to act."""

    def __init__(self) -> None:
        self._pipes: dict[int, tuple[int, int]] = {}  # by group

    def tie(self, pids: set[int]) -> None:
        """Ties the groups of these processes, and lets go of all others."""
        groups = set(filter(None, map(group, pids)))
        for untied in self._pipes.keys() - groups:
            ends = self._pipes.pop(untied)
            for end in ends:
                fcntl.fcntl(end, fcntl.F_SETFL, 0)
            for end in ends:
                os.close(end)
        for new in groups - self._pipes.keys():
            with suppress(OSError):  # The group has just ended.
                self._pipes[new] = os.pipe()
                for end in self._pipes[new]:  # Either may be closed first.
                    kill_group_on_close(end, new)


def kill(pids: set[int]) -> None:
    _send(signal.SIGKILL, pids)


@contextmanager
def paused(pids: set[int]) -> Iterator[None]:
    """Is for Linux. A process that is stopped already stays so."""
    pids = {pid for pid in pids if status(pid)[:1] != [b"T"]}
    _send(signal.SIGSTOP, pids)
    try:
        yield
    finally:
        _send(signal.SIGCONT, pids)


def _send(number: int, pids: set[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


def _listed_children(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):  # The process may end at any moment, and so may each thread.
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb", 0) as file:
                children += map(int, file.readall().split())
    return children


def _scan_children() -> Callable[[int], list[int]]:
    """Reads every process's parent, where the system cannot list a process's children."""
    children: defaultdict[int, list[int]] = defaultdict(list)
    for pid, parent in _parents_from_proc() if sys.platform == "linux" else _parents_from_ps():
        children[parent].append(pid)
    return children.__getitem__


def _parents_from_proc() -> list[tuple[int, int]]:
    pids = map(int, filter(str.isdigit, os.listdir("/proc")))
    return [(pid, int(parent)) for pid in pids for parent in status(pid)[1:2]]


def status(pid: int) -> list[bytes]:
    """Returns a process's state, its parent and so on, or nothing if it has ended."""
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb", 0) as file:
        return file.readall().rpartition(b")")[2].split()
    return []


def open_files(pid: int) -> Iterator[tuple[str, os.stat_result]]:
    """Yields the path and the status of each file that a process has open. It is for Linux."""
    with suppress(OSError):  # The process may end at any moment, or close any of them.
        for number in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                link = f"/proc/{pid}/fd/{number}"
                yield os.readlink(link), os.stat(link)


def _parents_from_ps() -> list[tuple[int, int]]:
    return [(int(pid), int(parent)) for pid, parent in _ps("pid=,ppid=")]


def _ps(columns: str) -> list[list[bytes]]:
    """Lists every process. The first column must be the pid."""
    import subprocess

    with subprocess.Popen(["/bin/ps", "-Ao", columns], stdout=subprocess.PIPE) as ps:
        rows = map(bytes.split, ps.communicate()[0].splitlines())
    return [row for row in rows if row[0].isdigit() and int(row[0]) != ps.pid]
