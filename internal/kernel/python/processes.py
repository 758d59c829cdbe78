"""Finds, pauses and kills the processes that cells start."""

import os
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress

_PR_SET_CHILD_SUBREAPER = 36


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


def _parents_from_ps() -> list[tuple[int, int]]:
    import subprocess

    with subprocess.Popen(["/bin/ps", "-Ao", "pid=,ppid="], stdout=subprocess.PIPE) as ps:
        rows = map(bytes.split, ps.communicate()[0].splitlines())
    return [(int(pid), int(parent)) for pid, parent in rows if int(pid) != ps.pid]
