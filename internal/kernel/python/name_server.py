"""Answers a cell's DNS, so that a name which is not allowed never leaves the machine.

A listed name is resolved here, and the cell gets an address that stands for it. So a connection
tells which name it is for, and goes to the very addresses that are judged. With `web`, any other
query is passed on.
"""

import re
import socket
import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, ip_address
from typing import NamedTuple

from . import host_files, limits
from .connection_log import ConnectionLog
from .host_files import Address
from .network_rules import DNS_PORT, Rules, unmapped
from .relay import Proxies

_HEADER, _RECORD = struct.Struct(">6H"), struct.Struct(">HHIH")
_A, _AAAA, _INTERNET = 1, 28, 1
_REPLY, _SERVER_FAILURE, _NO_SUCH_NAME = 0x8180, 2, 3
_POINTER = 0xC0
_QUESTIONS_NAME = bytes([_POINTER, _HEADER.size])
_TIMEOUT_SECONDS = 10

_STAND_INS = IPv4Network("198.18.0.0/15")  # for benchmarks, so no real server has one


class Resolved(NamedTuple):
    name: str
    addresses: list[Address]  # none if only the worker's proxy can resolve it


class NameServer:
    def __init__(self, rules: Rules, proxies: Proxies, log: ConnectionLog) -> None:
        self.stand_ins: dict[Address, Resolved] = {}
        self.seen: dict[Address, str] = {}  # the name that a forwarded query last found there
        self._rules = rules
        self._proxies = proxies
        self._log = log
        self._lock = threading.Lock()

    def serve(self, cell: socket.socket) -> None:
        """Answers until the cell hangs up, or sends what is not a query."""
        with suppress(OSError, ValueError, IndexError, struct.error):
            if cell.type == socket.SOCK_STREAM:
                while query := _receive(cell):
                    _send(cell, self.answer(query))
            else:
                while query := cell.recv(4096):
                    cell.send(self.answer(query))

    def answer(self, query: bytes) -> bytes:
        name, kind, end = _question(query)
        code, address = 0, None
        if name == "localhost" or name.endswith(".localhost"):
            address = IPv4Address("127.0.0.1")
        elif self._rules.ports_of(name):
            if kind == _A:
                code, address = self._resolve(name)
        elif name == socket.gethostname().lower():
            address = host_files.own_address()
        elif self._rules.web:
            if reply := self._forward(query, name):
                return reply
            code = _SERVER_FAILURE
        else:
            code = _NO_SUCH_NAME
            if kind in (_A, _AAAA):  # Not the reverse look-ups that servers make as they start.
                self._log.add("refused", name, 0, "it is not listed")

        record = b""
        if address and kind == _A:
            record = _QUESTIONS_NAME + _RECORD.pack(_A, _INTERNET, 0, 4) + address.packed
        header = _HEADER.pack(
            int.from_bytes(query[:2], "big"), _REPLY | code, 1, bool(record), 0, 0
        )
        return header + query[_HEADER.size : end] + record

    def _resolve(self, name: str) -> tuple[int, IPv4Address | None]:
        # Under a wildcard the cell chose the name, so the system's search domains must not see it.
        is_exact = any(listed == name for listed, _ in self._rules.names)
        try:
            found = socket.getaddrinfo(name if is_exact else f"{name}.", 0, type=socket.SOCK_STREAM)
        except socket.gaierror as error:
            if not any(self._proxies.to(name, port) for port in self._rules.ports_of(name)):
                self._log.add("failed", name, 0, str(error.strerror))
                return _SERVER_FAILURE if error.errno == socket.EAI_AGAIN else _NO_SUCH_NAME, None
            found = []
        resolved = Resolved(name, [unmapped(ip_address(where[0])) for *_, where in found])

        # By a hash, so that an address kept in a variable is unlikely to mean another name later.
        index = zlib.crc32(name.encode())
        with self._lock:
            while True:
                stand_in = _STAND_INS[index % _STAND_INS.num_addresses]
                if self.stand_ins.get(stand_in, resolved).name == name:
                    break
                index += 1
            self.stand_ins[stand_in] = resolved
            self._forget_oldest()
        return 0, stand_in

    def _forward(self, query: bytes, name: str) -> bytes | None:
        for resolver in host_files.resolvers():
            with suppress(OSError):
                with socket.create_connection(
                    (str(resolver), DNS_PORT), _TIMEOUT_SECONDS
                ) as server:
                    _send(server, query)
                    reply = _receive(server)
                with self._lock, suppress(ValueError, IndexError, struct.error):
                    self.seen.update((address, name) for address in _addresses(reply))
                    self._forget_oldest()
                if reply:
                    return reply
        return None

    def _forget_oldest(self) -> None:
        for table in (self.stand_ins, self.seen):
            while len(table) > limits.NAMES_REMEMBERED:
                del table[next(iter(table))]


def _question(message: bytes) -> tuple[str, int, int]:
    """Returns the name, the type and the end. A byte that no host's name has becomes a ?."""
    labels = []
    at = _HEADER.size
    while size := message[at]:
        if size > 63 or at + size > _HEADER.size + 253:
            raise ValueError("not a name")
        labels.append(re.sub(rb"[^\w-]", b"?", message[at + 1 : at + 1 + size]))
        at += 1 + size
    kind, _ = struct.unpack_from(">HH", message, at + 1)
    return b".".join(labels).decode().lower(), kind, at + 5


def _addresses(reply: bytes) -> Iterator[Address]:
    at = _question(reply)[2]
    for _ in range(_HEADER.unpack_from(reply)[3]):
        while 0 < reply[at] < _POINTER:
            at += 1 + reply[at]
        at += 2 if reply[at] else 1
        kind, _, _, size = _RECORD.unpack_from(reply, at)
        at += _RECORD.size + size
        if kind in (_A, _AAAA):
            yield unmapped(ip_address(reply[at - size : at]))


def _send(peer: socket.socket, message: bytes) -> None:
    peer.sendall(len(message).to_bytes(2, "big") + message)


def _receive(peer: socket.socket) -> bytes:
    """Returns one message of DNS over TCP, or nothing at the end."""

    def read(size: int) -> bytes:
        data = b""
        while len(data) < size and (more := peer.recv(size - len(data))):
            data += more
        return data

    return read(int.from_bytes(read(2), "big"))
