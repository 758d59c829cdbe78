"""Gives the runner a /dev/shm, a /proc and a loopback of its own, as far as the system allows.

Run as a program, it fails with the reason why cells can have no loopback. That is for doctor.
"""

import fcntl
import os
import socket
import struct
import sys
from contextlib import suppress

from . import host_files, libc

_CLONE_NEWNS, _CLONE_NEWUSER, _CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
_MS_NOSUID, _MS_NODEV, _MS_REC, _MS_SLAVE = 0x2, 0x4, 0x4000, 0x80000
_SIOCSIFFLAGS, _SIOCSIFADDR, _SIOCSIFNETMASK, _IFF_UP = 0x8914, 0x8916, 0x891C, 1
_SO_NETNS_COOKIE = 71


def gain_rights() -> None:
    """Enters a user namespace, in which a user who is not root may make the others."""
    if os.geteuid() == 0:
        return
    # A user namespace cannot be left, and some systems give one in which nothing is allowed.
    trial = os.fork()
    if trial == 0:
        try:
            _enter_user_namespace()
            libc.call("unshare", _CLONE_NEWNS)
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(trial, 0)[1] == 0:
        _enter_user_namespace()


def _enter_user_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    libc.call("unshare", _CLONE_NEWUSER)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        _write(f"/proc/self/{name}", text)


def own_shm(size: int) -> None:
    _mount(b"tmpfs", b"/dev/shm", b"size=%d" % size)


def own_proc() -> None:
    """Mounts a /proc without the processes outside the sandbox, which only a real root may do."""
    _mount(b"proc", b"/proc", b"hidepid=ptraceable")  # Landlock decides what can be traced.


def _mount(kind: bytes, target: bytes, options: bytes) -> None:
    libc.call("unshare", _CLONE_NEWNS)
    libc.call("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)  # Nobody else must see it.
    libc.call("mount", kind, target, kind, _MS_NOSUID | _MS_NODEV, options)


def own_loopback() -> None:
    """Enters a network that has nothing but a loopback."""
    libc.call("unshare", _CLONE_NEWNET)
    with socket.socket(type=socket.SOCK_DGRAM) as linux:
        # The broker will need both of these calls.
        os.close(libc.take_descriptor(os.getpid(), linux.fileno()))
        network_of(linux)

        fcntl.ioctl(linux, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        # The machine's name must lead here too. And with no address but 127.0.0.1, the C library
        # would take it that there is no IPv4.
        alias = {_SIOCSIFADDR: host_files.own_address().packed, _SIOCSIFNETMASK: b"\xff" * 4}
        for request, value in alias.items():
            fcntl.ioctl(linux, request, struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, value))
    with suppress(OSError):  # A container may keep /proc/sys from being written.
        _write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")


def network_of(sock: socket.socket) -> bytes:
    """Returns the id of the network in which a socket was made."""
    return sock.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8)


def _write(path: str, text: str) -> None:
    with open(path, "wb", 0) as file:
        file.write(text.encode())


if __name__ == "__main__":
    try:
        gain_rights()
        own_loopback()
    except OSError as error:
        sys.exit(error.strerror)
