"""Changes a file's mode, owner or times for a cell, if the cell may write that file.

Landlock does not govern these. The warden makes the change itself, through a descriptor that it has
checked, because a cell could swap the path or a link in it after any check.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from . import native

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_PATH_MAX, _TWO_TIMESPECS = 4096, 32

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


class Caller:
    """A confined thread that waits in a system call."""

    def __init__(self, thread: int, writable: list[str], confirm: Callable[[], None]) -> None:
        self._proc = f"/proc/{thread}"
        self._writable = tuple(f"{path}/" for path in writable)
        self._confirm = confirm

    def perform(self, name: str, values: list[int]) -> None:
        args = dict(zip(_SIGNATURES[name], values, strict=False))
        flags = _AT_SYMLINK_NOFOLLOW if name == "lchown" else args.get("flags", 0)
        times = self._read(args["times"], _TWO_TIMESPECS) if args.get("times") else None
        if times is not None and len(times) < _TWO_TIMESPECS:
            raise OSError(errno.EFAULT, "the times are cut short")

        with self._open(native.signed(args.get("fd", _AT_FDCWD)), args.get("path"), flags) as file:
            self._confirm()
            if not f"{os.readlink(file)}/".startswith(self._writable):
                raise OSError(errno.EPERM, "not a file that cells may write")
            if "mode" in args:
                os.chmod(file, stat.S_IMODE(args["mode"] & 0xFFFF) & ~(stat.S_ISUID | stat.S_ISGID))
            elif "user" in args:
                os.chown(file, native.signed(args["user"]), native.signed(args["group"]))
            else:
                native.call("utimensat", _AT_FDCWD, file.encode(), times, 0)

    @contextmanager
    def _open(self, fd: int, address: int | None, flags: int) -> Iterator[str]:
        """Yields a path that means the caller's file, whatever is renamed meanwhile."""
        start = f"{self._proc}/cwd" if fd == _AT_FDCWD else f"{self._proc}/fd/{fd}"
        path = os.fsdecode(self._read(address, _PATH_MAX).partition(b"\0")[0]) if address else ""
        if address and not path and not flags & _AT_EMPTY_PATH:
            raise OSError(errno.ENOENT, "the path is empty")
        if path.startswith("/proc/self/"):  # which is how the C library names a descriptor
            path = self._proc + path.removeprefix("/proc/self")

        follow = os.O_NOFOLLOW if path and flags & _AT_SYMLINK_NOFOLLOW else 0
        handle = os.open(os.path.join(start, path) if path else start, os.O_PATH | follow)
        try:
            yield f"/proc/self/fd/{handle}"
        finally:
            os.close(handle)

    def _read(self, address: int, size: int) -> bytes:
        with open(f"{self._proc}/mem", "rb", 0) as memory:
            return os.pread(memory.fileno(), size, address)
