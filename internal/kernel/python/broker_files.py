"""Answers the system calls about files that the sandbox refers to the broker."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from . import libc, processes
from .seccomp import AT_FDCWD, Caller, process_of

_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = 0x100, 0x1000
_TWO_TIMESPECS = 32
_IN_DONT_FOLLOW = 0x2000000
_IN_READS = 0x31  # IN_ACCESS, IN_CLOSE_NOWRITE and IN_OPEN

# The arguments of each system call.
_SIGNATURES = {
    "chmod": ("path", "mode"),
    "fchmod": ("fd", "mode"),
    "fchmodat": ("fd", "path", "mode"),
    "chown": ("path", "user", "group"),
    "lchown": ("path", "user", "group"),
    "fchown": ("fd", "user", "group"),
    "fchownat": ("fd", "path", "user", "group", "flags"),
    "utimensat": ("fd", "path", "times", "flags"),
}


def change_attributes(caller: Caller, name: str, writable: list[str]) -> None:
    """Changes a file's mode, owner or times, if the cell may write that file.

    Landlock does not govern these. The broker makes the change itself, through a descriptor that it
    has checked, because a cell could swap the path or a link in it after any check.
    """
    args = dict(zip(_SIGNATURES[name], caller.args, strict=False))
    flags = _AT_SYMLINK_NOFOLLOW if name == "lchown" else args.get("flags", 0)
    times = caller.read(args["times"], _TWO_TIMESPECS) if args.get("times") else None
    if times is not None and len(times) < _TWO_TIMESPECS:
        raise OSError(errno.EFAULT, "the times are cut short")

    with _pinned(caller, libc.signed(args.get("fd", AT_FDCWD)), args.get("path"), flags) as file:
        caller.confirm()
        if not _is_within(file, writable):
            raise OSError(errno.EPERM, "not a file that cells may write")
        if "mode" in args:
            os.chmod(file, stat.S_IMODE(args["mode"] & 0xFFFF) & ~(stat.S_ISUID | stat.S_ISGID))
        elif "user" in args:
            os.chown(file, libc.signed(args["user"]), libc.signed(args["group"]))
        else:
            libc.call("utimensat", AT_FDCWD, file.encode(), times, 0)
    caller.succeed()


def allow_inotify(caller: Caller) -> None:
    """Where `watch` cannot work, as in Docker, inotify seems not to exist. Programs then poll."""
    try:
        caller.take(-1)
    except OSError as error:
        if error.errno != errno.EBADF:  # which Linux says only to one who may take a descriptor
            raise OSError(errno.ENOSYS, "no watch could be added") from error
    caller.proceed()


def watch(caller: Caller, readable: list[str], writable: list[str]) -> None:
    """Adds a watch to the caller's inotify descriptor, on a file that the cell may read."""
    descriptor, address, events = caller.args[:3]
    flags = _AT_SYMLINK_NOFOLLOW if events & _IN_DONT_FOLLOW else 0
    with _pinned(caller, AT_FDCWD, address, flags) as file:
        if not _is_within(file, readable):
            raise OSError(errno.EACCES, "not a file that cells may read")
        if not _is_within(file, writable):
            events &= ~_IN_READS  # They would show what other sessions and users run.
        events &= ~_IN_DONT_FOLLOW  # That would watch the link in /proc.
        theirs = caller.take(libc.signed(descriptor))
        try:
            caller.succeed(libc.call("inotify_add_watch", theirs, file.encode(), events))
        finally:
            os.close(theirs)


def _is_within(pinned: str, paths: list[str]) -> bool:
    return f"{os.readlink(pinned)}/".startswith(tuple(f"{path}/" for path in paths))


@contextmanager
def _pinned(caller: Caller, fd: int, address: int | None, flags: int) -> Iterator[str]:
    """Yields a path that means the caller's file, whatever is renamed meanwhile."""
    start = caller.link(fd)
    path = caller.read_path(address) if address else ""
    if address and not path and not flags & _AT_EMPTY_PATH:
        raise OSError(errno.ENOENT, "the path is empty")
    if path.startswith("/proc/self/"):  # which is how the C library names a descriptor
        path = f"/proc/{caller.thread}" + path.removeprefix("/proc/self")

    follow = os.O_NOFOLLOW if path and flags & _AT_SYMLINK_NOFOLLOW else 0
    handle = os.open(os.path.join(start, path) if path else start, os.O_PATH | follow)
    try:
        yield f"/proc/self/fd/{handle}"
    finally:
        os.close(handle)


# The usual links into /proc/self, which would lead the broker to its own.
_LINKS = {
    "/etc/mtab": "/proc/self/mounts",
    "/proc/mounts": "/proc/self/mounts",
    "/proc/net": "/proc/self/net",
}


def open_in_proc(caller: Caller, folder: int, address: int, flags: int) -> None:
    """Opens a file of /proc, but none of a process outside the sandbox.

    Landlock cannot grant the folder of a process that has yet to start. So where a kernel cannot
    have a /proc of its own, Landlock grants little of it, and the broker sees each file that is
    read. The broker only adds to what Landlock allows, so a cell gains nothing by misleading it.

    This adds about 0.05 ms of CPU to each open, and 1.5 ms to the start of a small program. A
    signal whose handler lacks SA_RESTART can fail the open with EINTR, though Python tries again.
    With `--allow-read /proc`, no open comes here.
    """
    with ExitStack() as opened:
        names = _names_in_proc(caller, folder, address)
        file = None if names is None else _open_step_by_step(names, opened)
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
            return [str(process_of(caller.thread)), *rest]
        case ["thread-self", *rest]:
            return [str(process_of(caller.thread)), "task", str(caller.thread), *rest]
    return names


def _open_step_by_step(names: list[str], opened: ExitStack) -> int | None:
    """Returns None for a way through a link, such as fd/3, which Landlock must judge."""

    def enter(name: str, flags: int, folder: int | None = None) -> int:
        descriptor = os.open(name, flags, dir_fd=folder)
        opened.callback(os.close, descriptor)
        return descriptor

    place = enter("/proc", os.O_PATH)
    for depth, name in enumerate(names):
        place = enter(name, os.O_PATH | os.O_NOFOLLOW, place)
        # Asked with its folder open, so that no other process can take the id in between.
        if depth == 0 and name.isdigit() and process_of(int(name)) not in processes.descendants():
            # psutil, which has listed the id and can see its stat, passes over it only for ESRCH.
            absent = errno.ESRCH if names[-1] == "stat" else errno.ENOENT
            raise OSError(absent, "not a cell's process")
        if stat.S_ISLNK(os.fstat(place).st_mode):
            return None
    return enter(f"/proc/self/fd/{place}", os.O_RDONLY)
