"""Says where a cell may connect. network.go has checked the entries of the list."""

import re
import socket
import struct
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_network

from .host_files import Address
from .wire import Message

DNS_PORT, HTTP_PORT, HTTPS_PORT = 53, 80, 443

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
_LOCALHOST = (IPv4Address("127.0.0.1"), IPv6Address("::1"))

_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")

# From linux/rtnetlink.h: nlmsghdr, rtmsg and one rtattr.
_ROUTE = struct.Struct("IHHII" + "BBBBBBBBI" + "HH")
_NEW_ROUTE, _GET_ROUTE, _REQUEST, _DESTINATION, _UNICAST = 24, 26, 1, 1, 1


def is_own(address: Address) -> bool:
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


class Rules:
    def __init__(self, network: Message, is_own: Callable[[Address], bool] = is_own) -> None:
        """`is_own` says whether an address is this machine's. It is asked only of a public one."""
        entries = network["entries"] or []
        self.web: bool = network["web"]
        self.allow_nothing = not self.web and not entries
        self.names = {(e["name"], e["port"]) for e in entries if "name" in e}
        self._ranges = [(ip_network(e["range"]), e["port"]) for e in entries if "range" in e]
        self._is_own = is_own

    def ports_of(self, name: str) -> set[int]:
        """Returns the ports that a name is listed with."""
        if not _NAME.fullmatch(name):
            return set()
        return {
            port
            for listed, port in self.names
            if listed == name or (listed[0] == "*" and name.endswith(listed[1:]))
        }

    def allow_name(self, name: str, port: int) -> bool:
        return port in self.ports_of(name) or (self.web and port in (HTTP_PORT, HTTPS_PORT))

    def listed_as(self, address: Address, port: int) -> str | None:
        """Returns the word by which an address is itself listed, if it is."""
        if address in _LOCALHOST and ("localhost", port) in self.names:
            return "localhost"
        if any(address in block and port == listed for block, listed in self._ranges):
            return str(address)
        return None

    def allow_as_web(self, address: Address, port: int) -> bool:
        return self.web and port in (DNS_PORT, HTTP_PORT, HTTPS_PORT) and self.is_public(address)

    def is_public(self, address: Address) -> bool:
        if address in _NAT64:
            address = IPv4Address(address.packed[-4:])
        if address.version == 6 and address not in _GLOBAL_UNICAST:
            return False
        return not any(address in block for block in _NOT_PUBLIC) and not self._is_own(address)


def unmapped(address: Address) -> Address:
    """Returns ::ffff:1.2.3.4 as the IPv4 address that it reaches. Rules take only that form."""
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
