"""What /etc says of names and addresses. It is read each time, since a laptop moves."""

import socket
from collections.abc import Iterator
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


def names_of(address: Address) -> list[str]:
    """Returns the names that lead to an address with no name server's help."""
    return [name for name, known in _hosts() if known == address]


def own_address() -> IPv4Address:
    """Returns the address that the machine's name has on a cell's own loopback."""
    machine = socket.gethostname().lower()
    for name, address in _hosts():
        is_there_already = address.is_loopback or address.is_unspecified
        if name == machine and isinstance(address, IPv4Address) and not is_there_already:
            return address
    return IPv4Address("127.0.1.1")


def _hosts() -> Iterator[tuple[str, Address]]:
    for first, *names in _lines("/etc/hosts"):
        with suppress(ValueError):
            address = _address(first)
            yield from ((name.lower(), address) for name in names)


def _address(text: str) -> Address:
    return ip_address(text.partition("%")[0])


def _lines(path: str) -> Iterator[list[str]]:
    with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
        yield from filter(None, (line.partition("#")[0].split() for line in file))
