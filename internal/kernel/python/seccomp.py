"""A confined thread that waits in a system call, which seccomp has referred to the broker."""

import errno
import fcntl
import os
import struct
from collections.abc import Callable
from contextlib import suppress

from . import libc

AT_FDCWD = -100

# From linux/seccomp.h.
_RECEIVE, _SEND, _STILL_WAITING, _ADD_FD = 0xC0502100, 0xC0182101, 0x80082102, 0x40182103
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_DESCRIPTOR = struct.Struct("QIIII")
_CONTINUE = _SET_FD = 1

_PATH_MAX = 4096


class Caller:
    def __init__(self, listener: int) -> None:
        """Takes the next call from the listener."""
        notification = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(listener, _RECEIVE, notification)
        ticket, thread, _, number, _, _, *args = _NOTIFICATION.unpack(notification)
        self._listener = listener
        self._ticket: int = ticket
        self.thread: int = thread
        self.number: int = number
        self.args: list[int] = args

    def serve(self, answer: Callable[["Caller"], None]) -> None:
        """Fails the call if `answer` raises. Otherwise `answer` sees to it that the call ends."""
        try:
            answer(self)
        except OSError as error:
            self._respond(failure=error.errno or errno.EPERM)
        except Exception:  # No argument that a cell makes up may end the broker.
            self._respond(failure=errno.EINVAL)

    def succeed(self, value: int = 0) -> None:
        """Ends the call as if Linux had made it."""
        self._respond(value=value)

    def proceed(self) -> None:
        """Leaves the call to Linux and Landlock.

        The caller may have changed its memory by then, so nothing that was read there can be the
        reason why this is safe.
        """
        self._respond(flags=_CONTINUE)

    def give(self, descriptor: int, flags: int) -> None:
        """Ends the call with a copy of the descriptor, which has O_CLOEXEC if the flags do."""
        request = bytearray(_DESCRIPTOR.pack(self._ticket, 0, descriptor, 0, flags & os.O_CLOEXEC))
        self.succeed(fcntl.ioctl(self._listener, _ADD_FD, request))

    def take(self, descriptor: int) -> int:
        """Returns a copy of one of the caller's descriptors."""
        process = process_of(self.thread)
        self.confirm()
        return libc.take_descriptor(process, descriptor)

    def replace(self, descriptor: int, ours: int) -> None:
        """Makes one of the caller's descriptors a copy of ours, with the flags that it had."""
        with open(f"/proc/{self.thread}/fdinfo/{descriptor}", "rb", 0) as file:
            flags = int(file.readall().partition(b"flags:")[2].split()[0], 8)
        os.set_blocking(ours, not flags & os.O_NONBLOCK)
        request = _DESCRIPTOR.pack(self._ticket, _SET_FD, ours, descriptor, flags & os.O_CLOEXEC)
        fcntl.ioctl(self._listener, _ADD_FD, bytearray(request))

    def interrupt_if_signalled(self) -> None:
        """Linux lets no signal end a call that the broker has taken up."""
        with suppress(OSError):
            status = _status(self.thread)
            own, shared, blocked = (int(status[k], 16) for k in (b"SigPnd", b"ShdPnd", b"SigBlk"))
            if (own | shared) & ~blocked:
                self._respond(failure=errno.EINTR)

    def confirm(self) -> None:
        """Raises unless the thread's id still means the caller."""
        fcntl.ioctl(self._listener, _STILL_WAITING, struct.pack("Q", self._ticket))

    def link(self, descriptor: int) -> str:
        """Returns the link in /proc to one of the caller's files, or to its working folder."""
        return f"/proc/{self.thread}/" + ("cwd" if descriptor == AT_FDCWD else f"fd/{descriptor}")

    def read(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def read_path(self, address: int) -> str:
        return os.fsdecode(self.read(address, _PATH_MAX).partition(b"\0")[0])

    def _respond(self, value: int = 0, failure: int = 0, flags: int = 0) -> None:
        with suppress(OSError):  # The caller has died, or a signal took it out of its call.
            fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._ticket, value, -failure, flags))


def process_of(thread: int) -> int:
    return int(_status(thread)[b"Tgid"])


def _status(thread: int) -> dict[bytes, bytes]:
    with open(f"/proc/{thread}/status", "rb", 0) as file:
        return dict(line.partition(b":")[::2] for line in file.readall().split(b"\n"))
