"""Guards a confined runner from outside, on a thread of the supervisor.

A seccomp filter sees only numbers. It cannot tell whose file a chmod is for, whose process a kill
is for, or where a connection leads, so it refers such calls here. The broker also counts the cells'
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

from . import broker_files, libc, processes, wire
from .broker_network import Sockets
from .connection_log import ConnectionLog
from .quota import Quota
from .seccomp import AT_FDCWD, Caller

_COUNT_SECONDS = 0.2

_SET_FLAGS, _SYNC_WAKE_UP = 0x40082104, 1  # from linux/seccomp.h


def serve(
    runner: socket.socket,
    started_by_cells: Callable[[], set[int]],
    quota: Quota,
    log: ConnectionLog,
    output: int,
) -> None:
    """Waits for the runner's policy, and enforces it for as long as the supervisor lives."""
    with runner, runner.makefile("rb") as rest:
        _, listeners, _, _ = socket.recv_fds(runner, 1, 1)
        text = rest.readline()
    if not text:
        return  # The sandbox is off.
    policy = wire.decode(text)  # It was sent before any cell ran.
    libc.drop_capabilities()
    broker = _Broker(policy, quota, log)

    waiting = select.poll()
    for listener in listeners:
        waiting.register(listener, select.POLLIN)
        with suppress(OSError):  # From Linux 6.6, a caller can hand its processor to the broker.
            fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)
    next_count = 0.0
    while True:
        for listener, events in waiting.poll(_COUNT_SECONDS * 1000):
            if not events & select.POLLIN:
                return  # The last confined process has ended.
            with suppress(OSError):  # The caller has died, or a signal took it out of its call.
                Caller(listener).serve(broker.answer)
        if time.monotonic() >= next_count:
            _limit_processes(started_by_cells, policy["processes"], output)
            broker.sockets.interrupt_connects()
            next_count = time.monotonic() + _COUNT_SECONDS


class _Broker:
    def __init__(self, policy: wire.Message, quota: Quota, log: ConnectionLog) -> None:
        self._names = {int(number): name for number, name in policy["referred"].items()}
        self._readable: list[str] = policy["readable"]
        self._writable: list[str] = policy["writable"]
        self.sockets = Sockets(policy, log)
        self._quota = quota

    def answer(self, caller: Caller) -> None:
        args = caller.args
        match self._names[caller.number]:
            case "openat":
                broker_files.open_in_proc(caller, libc.signed(args[0]), args[1], args[2])
            case "open":
                broker_files.open_in_proc(caller, AT_FDCWD, args[0], args[1])
            case "inotify_init":
                broker_files.allow_inotify(caller)
            case "inotify_add_watch":
                broker_files.watch(caller, self._readable, self._writable)
            case "socket":
                self.sockets.make(caller)
            case "connect":
                self.sockets.connect(caller)
            case "bind":
                self.sockets.bind(caller)
            case "listen":
                self.sockets.listen(caller)
            case "fallocate":
                self._quota.check_allocation(caller.link(libc.signed(args[0])), args[2], args[3])
                caller.proceed()
            case "process":
                _check_target(libc.signed(args[0]))
                caller.proceed()  # Safe, since a caller cannot change a register as it can memory.
            case name:
                broker_files.change_attributes(caller, name, self._writable)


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


def _limit_processes(started_by_cells: Callable[[], set[int]], limit: int, output: int) -> None:
    found = started_by_cells()
    if len(found) <= limit:
        return
    os.write(output, b"[More than %d processes were running, so all were killed.]\n" % limit)
    killed: set[int] = set()
    while fresh := found - killed:  # Some fork while others die.
        processes.kill(fresh)
        killed |= fresh
        found = started_by_cells()
