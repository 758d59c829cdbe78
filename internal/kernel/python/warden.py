"""Guards a confined runner from outside, on a thread of the supervisor.

A seccomp filter sees only numbers. It cannot tell whose file a chmod is for, whose process a kill
is for, or where a connection leads, so it refers such calls here. The warden also counts the cells'
processes.
"""

import errno
import fcntl
import os
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from . import attributes, native, processes, procfs, wire
from .caller import AT_FDCWD, Caller
from .connections import Connections
from .quota import Quota

_COUNT_SECONDS = 0.2

_SET_FLAGS, _SYNC_WAKE_UP = 0x40082104, 1  # from linux/seccomp.h


def guard(
    line: socket.socket, offspring: Callable[[], set[int]], quota: Quota, output: int
) -> None:
    """Waits for the runner's orders, and follows them for as long as the supervisor lives."""
    with line, line.makefile("rb") as rest:
        _, listeners, _, _ = socket.recv_fds(line, 1, 1)
        if not (text := rest.readline()):
            return  # The sandbox is off.
    orders = wire.decode(text)  # They were sent before any cell ran.
    native.drop_capabilities()
    warden = _Warden(orders, quota)

    waiting = select.poll()
    for listener in listeners:
        waiting.register(listener, select.POLLIN)
        with suppress(OSError):  # From Linux 6.6, a caller can hand its processor to the warden.
            fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)
    next_count = 0.0
    while True:
        for listener, events in waiting.poll(_COUNT_SECONDS * 1000):
            if not events & select.POLLIN:
                return  # The last confined process has ended.
            with suppress(OSError):  # The caller has died, or a signal took it out of its call.
                Caller(listener).serve(warden.answer)
        if time.monotonic() >= next_count:
            _cull(offspring, orders["processes"], output)
            next_count = time.monotonic() + _COUNT_SECONDS


class _Warden:
    def __init__(self, orders: wire.Message, quota: Quota) -> None:
        self._names = {int(number): name for number, name in orders["referred"].items()}
        self._writable: list[str] = orders["writable"]
        self._connections = Connections()
        self._quota = quota

    def answer(self, caller: Caller) -> None:
        args = caller.args
        match self._names[caller.number]:
            case "openat":
                procfs.open_for(caller, native.signed(args[0]), args[1], args[2])
            case "open":
                procfs.open_for(caller, AT_FDCWD, args[0], args[1])
            case "socket":
                self._connections.make(caller)
            case "connect":
                self._connections.connect(caller)
            case "fallocate":
                self._quota.check_allocation(caller.link(native.signed(args[0])), args[2], args[3])
                caller.proceed()
            case "process":
                _check_target(native.signed(args[0]))
                caller.proceed()  # Safe, since a caller cannot change a register as it can memory.
            case name:
                attributes.change(caller, name, self._writable)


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
