"""Opens files of /proc for a cell, but none of a process outside its sandbox.

Landlock cannot grant the folder of a process that has yet to start. So where a kernel cannot have a
/proc of its own, Landlock grants little of it, and the warden sees each file that is read. The
warden only adds to what Landlock allows, so a cell gains nothing by misleading it.
"""

import errno
import os
import stat
from contextlib import ExitStack

from . import processes
from .caller import Caller

# The usual links into /proc/self, which would lead the warden to its own.
_LINKS = {
    "/etc/mtab": "/proc/self/mounts",
    "/proc/mounts": "/proc/self/mounts",
    "/proc/net": "/proc/self/net",
}


def open_for(caller: Caller, folder: int, address: int, flags: int) -> None:
    with ExitStack() as opened:
        names = _names_in_proc(caller, folder, address)
        file = None if names is None else _open(names, opened)
        if file is None:
            caller.proceed()
        else:
            caller.give(file, flags)


def _names_in_proc(caller: Caller, folder: int, address: int) -> list[str] | None:
    """Returns the way from /proc to the caller's path, or None if that lies elsewhere."""
    try:
        path = caller.read_path(address)
        if path and not path.startswith("/"):
            path = os.path.join(os.readlink(caller.link(folder)), path)
    except (OSError, OverflowError):
        return None  # Linux will name the fault, if there is one.
    if not path.startswith(("/proc", *_LINKS)):
        return None
    for link, target in _LINKS.items():
        if f"{path}/".startswith(f"{link}/"):
            path = target + path.removeprefix(link)
    top, *names = (name for name in path.split("/") if name not in ("", "."))
    if top != "proc" or ".." in names:
        return None
    match names:
        case ["self", *rest]:
            return [str(_process_of(caller.thread)), *rest]
        case ["thread-self", *rest]:
            return [str(_process_of(caller.thread)), "task", str(caller.thread), *rest]
    return names


def _open(names: list[str], opened: ExitStack) -> int | None:
    """Returns None for a way through a link, such as fd/3, which Landlock must judge."""

    def enter(name: str, flags: int, folder: int | None = None) -> int:
        descriptor = os.open(name, flags, dir_fd=folder)
        opened.callback(os.close, descriptor)
        return descriptor

    place = enter("/proc", os.O_PATH)
    for depth, name in enumerate(names):
        place = enter(name, os.O_PATH | os.O_NOFOLLOW, place)
        # Asked with its folder open, so that no other process can take the id in between.
        if depth == 0 and name.isdigit() and _process_of(int(name)) not in processes.descendants():
            # psutil, which has listed the id and can see its stat, passes over it only for ESRCH.
            absent = errno.ESRCH if names[-1] == "stat" else errno.ENOENT
            raise OSError(absent, "not a cell's process")
        if stat.S_ISLNK(os.fstat(place).st_mode):
            return None
    return enter(f"/proc/self/fd/{place}", os.O_RDONLY)


def _process_of(thread: int) -> int:
    with open(f"/proc/{thread}/status", "rb", 0) as file:
        return int(file.readall().partition(b"\nTgid:")[2].split()[0])
