"""Guards a confined runner from outside, on a thread of the supervisor.

A seccomp filter sees only numbers. It cannot tell whose file a chmod is for, or whose process a
kill is for, so it refers such calls here. The warden also counts the cells' processes.
"""

import errno
import fcntl
import os
import select
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress

from . import native, processes, wire
from .attributes import Caller

_COUNT_SECONDS = 0.2

# From linux/seccomp.h.
_RECEIVE, _SEND, _STILL_WAITING = 0xC0502100, 0xC0182101, 0x80082102
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CONTINUE = 1


def guard(line: socket.socket, offspring: Callable[[], set[int]], output: int) -> None:
    """Waits for the runner's orders, and follows them for as long as the supervisor lives."""
    with line, line.makefile("rb") as rest:
        _, listeners, _, _ = socket.recv_fds(line, 1, 1)
        if not (text := rest.readline()):
            return  # The sandbox is off.
    orders = wire.decode(text)  # They were sent before any cell ran.
    native.drop_capabilities()

    waiting = select.poll()
    for listener in listeners:
        waiting.register(listener, select.POLLIN)
    next_count = 0.0
    while True:
        for listener, events in waiting.poll(_COUNT_SECONDS * 1000):
            if not events & select.POLLIN:
                return  # The last confined process has ended.
            with suppress(OSError):  # The caller has died, or a signal took it out of its call.
                _answer(listener, orders)
        if time.monotonic() >= next_count:
            _cull(offspring, orders["processes"], output)
            next_count = time.monotonic() + _COUNT_SECONDS


def _answer(listener: int, orders: wire.Message) -> None:
    notification = bytearray(_NOTIFICATION.size)
    fcntl.ioctl(listener, _RECEIVE, notification)
    ticket, thread, _, number, _, _, *args = _NOTIFICATION.unpack(notification)

    def confirm() -> None:
        """Raises unless the thread's id still means the caller."""
        fcntl.ioctl(listener, _STILL_WAITING, struct.pack("Q", ticket))

    failure, flags = 0, 0
    try:
        if (name := orders["referred"][str(number)]) == "process":
            _check_target(native.signed(args[0]))
            flags = _CONTINUE  # Safe, since the caller cannot change a register as it can memory.
        else:
            Caller(thread, orders["writable"], confirm).perform(name, args)
    except OSError as error:
        failure = error.errno or errno.EPERM
    except Exception:  # No argument that a cell makes up may end the warden.
        failure = errno.EINVAL
    fcntl.ioctl(listener, _SEND, _RESPONSE.pack(ticket, 0, -failure, flags))


def _check_target(target: int) -> None:
    """Raises unless a thread, a process or (if negative) a group is the runner's or a cell's.

    The runner leads a session of its own, and a session can be entered only by birth.
    """
    ours = set()
    for pid in processes.descendants():
        with suppress(ProcessLookupError):
            ours.add(os.getsid(pid) if target > 0 else os.getpgid(pid))
    if target < 0 and -target not in ours:
        raise OSError(errno.ESRCH, "no such group among the cells'")
    if target > 0 and os.getsid(target) not in ours:
        raise OSError(errno.EPERM, "not a cell's process")


def _cull(offspring: Callable[[], set[int]], limit: int, output: int) -> None:
    if len(found := offspring()) <= limit:
        return
    os.write(output, b"[More than %d processes were running, so all were killed.]\n" % limit)
    killed: set[int] = set()
    while fresh := found - killed:  # Some fork while others die.
        processes.kill(fresh)
        killed |= fresh
        found = offspring()
