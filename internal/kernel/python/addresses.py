"""Judges where a cell with `--network web` may connect. It looks at nothing but its arguments."""

from collections.abc import Callable, Container
from ipaddress import IPv4Address, IPv6Address, ip_network

Address = IPv4Address | IPv6Address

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
    """`is_own` says whether an address is this machine's. It is asked only of a public one."""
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
