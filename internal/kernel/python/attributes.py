"""Changes a file's mode, owner or times for a cell, if the cell may write that file.

Landlock does not govern these. The warden makes the change itself, through a descriptor that it has
checked, because a cell could swap the path or a link in it after any check.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from . import native
from .caller import AT_FDCWD, Caller

_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = 0x100, 0x1000
_TWO_TIMESPECS = 32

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


def change(caller: Caller, name: str, writable: list[str]) -> None:
    args = dict(zip(_SIGNATURES[name], caller.args, strict=False))
    flags = _AT_SYMLINK_NOFOLLOW if name == "lchown" else args.get("flags", 0)
    times = caller.read(args["times"], _TWO_TIMESPECS) if args.get("times") else None
    if times is not None and len(times) < _TWO_TIMESPECS:
        raise OSError(errno.EFAULT, "the times are cut short")

    with _open(caller, native.signed(args.get("fd", AT_FDCWD)), args.get("path"), flags) as file:
        caller.confirm()
        if not f"{os.readlink(file)}/".startswith(tuple(f"{path}/" for path in writable)):
            raise OSError(errno.EPERM, "not a file that cells may write")
        if "mode" in args:
            os.chmod(file, stat.S_IMODE(args["mode"] & 0xFFFF) & ~(stat.S_ISUID | stat.S_ISGID))
        elif "user" in args:
            os.chown(file, native.signed(args["user"]), native.signed(args["group"]))
        else:
            native.call("utimensat", AT_FDCWD, file.encode(), times, 0)
    caller.succeed()


@contextmanager
def _open(caller: Caller, fd: int, address: int | None, flags: int) -> Iterator[str]:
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
