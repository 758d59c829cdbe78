"""What /etc says of names and addresses. It is read each time, since a laptop moves."""

import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address

Address = IPv4Address | IPv6Address


def resolvers() -> list[Address]:
    """Returns the name servers that the C library asks."""
    found = []
    for words in _lines("/etc/resolv.conf"):
        if words[0] == "nameserver":
            with suppress(IndexError, ValueError):
                found.append(_address(words[1]))
    return found or [IPv4Address("127.0.0.1")]


def hosts(wanted: Callable[[str], object]) -> Iterator[tuple[str, Address]]:
    """Yields the wanted names of /etc/hosts, which a blocker of adverts can make very long."""
    for address, *names in _lines("/etc/hosts"):
        for name in filter(wanted, map(str.lower, names)):
            with suppress(ValueError):
                yield name, _address(address)


def own_address() -> IPv4Address:
    """Returns the address that the machine's name has on a cell's own loopback."""
    for _, address in hosts(socket.gethostname().lower().__eq__):
        if isinstance(address, IPv4Address) and not is_loopback(address):
            return address
    return IPv4Address("127.0.1.1")


def is_loopback(address: Address) -> bool:
    return address.is_loopback or address.is_unspecified  # Linux takes 0.0.0.0 for 127.0.0.1.


def _address(text: str) -> Address:
    return ip_address(text.partition("%")[0])


def _lines(path: str) -> Iterator[list[str]]:
    with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
        yield from filter(None, (line.partition("#")[0].split() for line in file))
