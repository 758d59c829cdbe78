"""Puts the runner in the sandbox, for good. sandbox_policy.go decides what that allows."""

import binascii
import errno
import os
import resource
import socket
import struct
from collections.abc import Callable

from . import libc, namespaces, wire
from .wire import Message

_PR_SET_NO_NEW_PRIVS = 38
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # Landlock's, on every processor
_RULE_PATH = 1

_THREADS_PER_PROCESS = 16


def confine(policy: Message, broker: socket.socket) -> None:
    if len(os.listdir("/proc/self/task")) != 1:
        raise RuntimeError("Python started a thread, which would stay outside the sandbox")
    os.environ.update(policy["environment"])
    namespaces.gain_rights()
    if policy["private_shm"]:
        _succeeds(namespaces.own_shm, policy["memory"])
    proc_is_open = not policy["private_proc"] or _succeeds(namespaces.own_proc)
    has_loopback = bool(policy["loopback_filter"]) and _succeeds(namespaces.own_loopback)
    _limit(policy)
    libc.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)  # So exec gives no capability back.
    _restrict(policy, proc_is_open)
    libc.drop_capabilities()

    listeners = _filter(policy["loopback_filter" if has_loopback else "filter"], proc_is_open)
    for_broker = {"op": "policy", "referred": policy["filter"]["referred"]}
    for_broker |= {key: policy[key] for key in ("readable", "writable", "processes")}
    for_broker |= {"has_loopback": has_loopback, "landlock_has_tcp": bool(policy["governed"][1])}
    # Not send_fds, which may import a module. No file opens until the broker has its policy.
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", fd)) for fd in listeners]
    broker.sendmsg([b"\0"], rights)
    broker.sendall(wire.encode(for_broker))
    for listener in listeners:
        os.close(listener)  # With it, a cell could answer for the broker.


def _succeeds(attempt: Callable[..., None], *args: int) -> bool:
    try:
        attempt(*args)
    except OSError:
        return False
    return True


def _limit(policy: Message) -> None:
    # RLIMIT_NPROC counts every thread of the user, so it can only be a backstop for the broker.
    with open("/proc/loadavg", "rb", 0) as file:
        threads = int(file.readall().split()[3].partition(b"/")[2])
    limits = {
        resource.RLIMIT_DATA: policy["memory"],
        resource.RLIMIT_FSIZE: policy["file_size"],
        resource.RLIMIT_NPROC: threads + _THREADS_PER_PROCESS * max(policy["processes"], 256),
        resource.RLIMIT_CORE: 0,
    }
    for which, wanted in limits.items():
        _, hard = resource.getrlimit(which)
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(which, (limit, limit))


def _restrict(policy: Message, proc_is_open: bool) -> None:
    governed = struct.pack("3Q", *policy["governed"])
    ruleset = libc.call("syscall", _CREATE_RULESET, governed, len(governed), 0)
    for grant in policy["grants"] + policy["proc" if proc_is_open else "proc_parts"]:
        path = f"/proc/{os.getpid()}" if grant["path"] == "/proc/self" else grant["path"]
        try:
            handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except (FileNotFoundError, PermissionError):
            continue  # It has gone since the worker looked, and so is not granted.
        rule = struct.pack("=Qi", grant["access"], handle)
        libc.call("syscall", _ADD_RULE, ruleset, _RULE_PATH, rule, 0)
        if not path.startswith("/proc/"):  # Linux forgets such a file, and its rule, once closed.
            os.close(handle)
    libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _filter(spec: Message, proc_is_open: bool) -> list[int]:
    """Returns the descriptor on which referred calls arrive, if there can be one."""

    def install(program: str, flags: int) -> int:
        return libc.install_filter(spec["seccomp"], flags, binascii.a2b_base64(spec[program]))

    try:
        return [install("program" if proc_is_open else "referring_reads", spec["flags"])]
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
    # A process has one listener, and a container's manager has taken it. Every referred call fails.
    if not spec["without_broker"]:
        raise RuntimeError("this network needs seccomp's listener, which another program holds")
    install("without_broker", 0)
    return []
