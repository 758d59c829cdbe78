"""Puts the runner in the sandbox, for good. sandbox_policy.go decides what that allows."""

import binascii
import errno
import os
import resource
import socket
import struct
from contextlib import suppress

from . import libc, wire
from .wire import Message

_PR_SET_NO_NEW_PRIVS = 38
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_NOSUID, _MS_NODEV, _MS_REC, _MS_SLAVE = 0x2, 0x4, 0x4000, 0x80000
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # Landlock's, on every processor
_RULE_PATH = 1

_THREADS_PER_PROCESS = 16


def confine(policy: Message, broker: socket.socket) -> None:
    if len(os.listdir("/proc/self/task")) != 1:
        raise RuntimeError("Python started a thread, which would stay outside the sandbox")
    os.environ.update(policy["environment"])
    if policy["private_shm"]:
        _try_private_shm(policy["memory"])
    proc_is_open = not policy["private_proc"] or _try_private_proc()
    _limit(policy)
    libc.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)  # So exec gives no capability back.
    _restrict(policy, proc_is_open)
    libc.drop_capabilities()

    listeners = _filter(policy["filter"], proc_is_open)
    for_broker = {"op": "policy", "referred": policy["filter"]["referred"]}
    for_broker |= {key: policy[key] for key in ("writable", "processes")}
    # Not send_fds, which may import a module. No file opens until the broker has its policy.
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", fd)) for fd in listeners]
    broker.sendmsg([b"\0"], rights)
    broker.sendall(wire.encode(for_broker))
    for listener in listeners:
        os.close(listener)  # With it, a cell could answer for the broker.


def _try_private_shm(size: int) -> None:
    """Mounts an empty /dev/shm, where the system lets this user have a mount namespace."""
    with suppress(OSError):
        if os.geteuid() == 0:
            _mount_shm(size)
            return
        # A user namespace cannot be left, and some systems give one in which nothing is allowed.
        trial = os.fork()
        if trial == 0:
            try:
                _enter_user_namespace()
                _mount_shm(size)
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(trial, 0)[1] == 0:
            _enter_user_namespace()
            _mount_shm(size)


def _enter_user_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    libc.call("unshare", _CLONE_NEWUSER)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "wb", 0) as file:
            file.write(text.encode())


def _mount_shm(size: int) -> None:
    _mount(b"tmpfs", b"/dev/shm", b"size=%d" % size)


def _try_private_proc() -> bool:
    """Mounts a /proc without the processes outside the sandbox, which only a real root may do."""
    try:
        _mount(b"proc", b"/proc", b"hidepid=ptraceable")  # Landlock decides what can be traced.
    except OSError:
        return False
    return True


def _mount(kind: bytes, target: bytes, options: bytes) -> None:
    libc.call("unshare", _CLONE_NEWNS)
    libc.call("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)  # Nobody else must see it.
    libc.call("mount", kind, target, kind, _MS_NOSUID | _MS_NODEV, options)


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
        raise RuntimeError("--network web needs seccomp's listener, which another program holds")
    install("without_broker", 0)
    return []
