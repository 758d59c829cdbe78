"""Makes the connections of a cell with `--network web`, to public addresses only.

Landlock refuses the cell every connection of its own. The broker connects the cell's socket, from
its own copy of the address, because a cell could change the original after any check. It has the
socket because it made it: Docker would not let it take one from the cell.

A signal that the cell handles can come before the broker has begun. That connection then fails, or
waits for its timeout.
"""

import errno
import os
import socket
import struct
import threading
from collections.abc import Callable, Container
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from . import libc, limits
from .seccomp import Caller

Address = IPv4Address | IPv6Address

# The sizes of struct sockaddr_in and of sockaddr_in6 without its scope, and where the address is.
_LAYOUTS = {socket.AF_INET: (16, slice(4, 8)), socket.AF_INET6: (24, slice(8, 24))}
_LONGEST_ADDRESS = 128

# From linux/rtnetlink.h: nlmsghdr, rtmsg and one rtattr.
_ROUTE = struct.Struct("IHHII" + "BBBBBBBBI" + "HH")
_NEW_ROUTE, _GET_ROUTE, _REQUEST, _DESTINATION, _UNICAST = 24, 26, 1, 1, 1


class Connections:
    def __init__(self) -> None:
        self._unconnected: dict[str, int] = {}  # by their names in /proc, the oldest first
        self._lock = threading.Lock()

    def make(self, caller: Caller) -> None:
        """Answers a call of socket. The filter refers only those for TCP."""
        family, kind, protocol = map(libc.signed, caller.args[:3])
        made = libc.call("socket", family, kind, protocol)
        self._keep(os.readlink(f"/proc/self/fd/{made}"), os.dup(made))
        try:
            caller.give(made, kind)  # SOCK_CLOEXEC is O_CLOEXEC.
        finally:
            os.close(made)

    def connect(self, caller: Caller) -> None:
        descriptor, pointer, size = caller.args[:3]
        target = caller.read(pointer, min(libc.signed(size), _LONGEST_ADDRESS))
        destination = _parse(target)
        if not destination:
            caller.proceed()  # such as to a Unix socket
        elif not allows(*destination, _resolvers(), _is_own):
            raise OSError(errno.EACCES, "not a public address")
        else:
            name = os.readlink(caller.link(libc.signed(descriptor)))

            def finish(caller: Caller) -> None:
                self._connect(name, target)
                caller.succeed()

            # A socket that blocks may take minutes.
            threading.Thread(target=caller.serve, args=(finish,), daemon=True).start()

    def _connect(self, name: str, target: bytes) -> None:
        with self._lock:
            if name not in self._unconnected:
                raise OSError(errno.EISCONN, "it has been connected before")
            ours = os.dup(self._unconnected[name])
        try:
            libc.call("connect", ours, target, len(target))
        except BlockingIOError:  # It is under way, and the cell will see how it ends.
            self._forget(name)
            raise
        else:
            self._forget(name)
        finally:
            os.close(ours)

    def _keep(self, name: str, descriptor: int) -> None:
        """Nothing says when a cell closes a socket that it never connected, so the oldest go."""
        with self._lock:
            self._unconnected[name] = descriptor
            if len(self._unconnected) > limits.UNCONNECTED_SOCKETS:
                os.close(self._unconnected.pop(next(iter(self._unconnected))))

    def _forget(self, name: str) -> None:
        """Our copy would keep the connection open after the cell has closed it."""
        with self._lock, suppress(KeyError):
            os.close(self._unconnected.pop(name))


def _parse(target: bytes) -> tuple[Address, int] | None:
    """Returns the address and the port of a struct sockaddr, if it is the Internet's."""
    family = struct.unpack_from("H", target)[0]
    if family not in _LAYOUTS:
        return None
    size, place = _LAYOUTS[family]
    if len(target) < size:
        raise OSError(errno.EINVAL, "the address is cut short")
    return ip_address(target[place]), int.from_bytes(target[2:4], "big")


def _resolvers() -> set[Address]:
    """Returns the name servers that the C library asks. They change as a laptop moves."""
    found: set[Address] = set()
    with suppress(OSError), open("/etc/resolv.conf", encoding="utf-8", errors="replace") as file:
        for words in map(str.split, file):
            if words[:1] == ["nameserver"]:
                with suppress(IndexError, ValueError):
                    found.add(ip_address(words[1].partition("%")[0]))
    return found or {ip_address("127.0.0.1")}


def _is_own(address: Address) -> bool:
    """Asks Linux for its route there. With none the address is nobody's, and connect says so."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    header = (_ROUTE.size + len(address.packed), _GET_ROUTE, _REQUEST, 0, 0)
    route = (family, address.max_prefixlen, 0, 0, 0, 0, 0, 0, 0)
    attribute = (4 + len(address.packed), _DESTINATION)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as linux:
        linux.send(_ROUTE.pack(*header, *route, *attribute) + address.packed)
        answer = _ROUTE.unpack_from(linux.recv(4096))
    message, kind = answer[1], answer[12]
    return bool(message == _NEW_ROUTE and kind != _UNICAST)


_DNS_PORT = 53
_PORTS = (_DNS_PORT, 80, 443)

# Not ipaddress's is_global, whose answers differ between versions of Python.
_GLOBAL_UNICAST = ip_network("2000::/3")
_NOT_PUBLIC = [
    ip_network(block)
    for block in (
        "0.0.0.0/8",  # this host
        "10.0.0.0/8",
        "100.64.0.0/10",  # carriers' NAT, and some VPNs
        "127.0.0.0/8",
        "168.63.129.16/32",  # where Azure's machines ask for their settings
        "169.254.0.0/16",  # link-local, with the clouds' metadata services
        "172.16.0.0/12",
        "192.0.0.0/24",  # protocols' own
        "192.0.2.0/24",  # documentation
        "192.88.99.0/24",  # 6to4 relays
        "192.168.0.0/16",
        "198.18.0.0/15",  # benchmarks
        "198.51.100.0/24",  # documentation
        "203.0.113.0/24",  # documentation
        "224.0.0.0/3",  # multicast, reserved and broadcast
        "2001::/23",  # protocols' own, such as Teredo
        "2001:db8::/32",  # documentation
        "2002::/16",  # 6to4, a tunnel to any IPv4 address
        "3fff::/20",  # documentation
    )
]
_NAT64 = ip_network("64:ff9b::/96")


def allows(
    address: Address, port: int, resolvers: Container[Address], is_own: Callable[[Address], bool]
) -> bool:
    """Says whether a cell may connect to an address. It looks at nothing but its arguments.

    `is_own` says whether an address is this machine's. It is asked only of a public one.
    """
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    if port == _DNS_PORT and address in resolvers:
        return True
    if port not in _PORTS:
        return False
    if address in _NAT64:
        address = IPv4Address(address.packed[-4:])
    return _is_public(address) and not is_own(address)


def _is_public(address: Address) -> bool:
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return not any(address in block for block in _NOT_PUBLIC)
