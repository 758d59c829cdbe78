"""Carries a cell's connection to a listed name, by way of the worker's proxy if it has one.

It runs on threads of the supervisor, so a download goes on through a restart of the worker.
"""

import binascii
import io
import socket
import struct
import threading
from contextlib import suppress
from typing import NamedTuple

from . import limits, relay_names
from .connection_log import ConnectionLog
from .host_files import Address
from .network_rules import HTTP_PORT, HTTPS_PORT
from .wire import Message

# For each address but the last, which gets all the time that Linux gives it.
_TRY_SECONDS = 3
_PROXY_SECONDS = 60


class Proxy(NamedTuple):
    host: str
    port: int
    fields: bytes  # for each request to it


class Proxies:
    def __init__(self, network: Message) -> None:
        self._settings: Message = network["proxies"]

    def to(self, name: str, port: int) -> Proxy | None:
        proxy = self._settings.get("http" if port == HTTP_PORT else "https")
        if not proxy:
            return None
        from urllib import request  # Only a kernel that needs it pays for it.

        bypasses = request.proxy_bypass_environment  # type: ignore[attr-defined]
        if bypasses(f"{name}:{port}", {"no": self._settings["no"]}):
            return None
        login = binascii.b2a_base64(proxy["login"].encode(), newline=False)
        fields = b"Proxy-Authorization: Basic %s\r\n" % login if login else b""
        return Proxy(proxy["host"], proxy["port"], fields)


def name_meant(cell: socket.socket, names: list[str], port: int) -> str:
    """Picks by what the cell sends first. The relay then holds the connection to that name."""
    if len(names) == 1 or port not in (HTTP_PORT, HTTPS_PORT):
        return names[0]
    first = b""
    with suppress(OSError):
        first = cell.recv(limits.REQUEST_HEAD_BYTES, socket.MSG_PEEK)
    for name in names:
        sent: io.BufferedReader = io.BufferedReader(io.BytesIO(first))
        with suppress(relay_names.Refused, ImportError, EOFError, StopIteration):
            if port == HTTPS_PORT:
                next(relay_names.tls(sent, name))
            else:
                next(relay_names.http(sent, name, lambda: False, None))
            return name
    return names[0]


class Relay:
    def __init__(self, name: str, port: int, addresses: list[Address], proxy: Proxy | None) -> None:
        self._name = name
        self._port = port
        self._addresses = addresses
        self._proxy = proxy
        self._status_line = b""  # the start of what the server has sent
        self._has_answered = threading.Event()
        self._is_broken = False

    def carry(self, cell: socket.socket, log: ConnectionLog) -> None:
        """Returns when both sides have ended. A fault is logged before the cell can notice it."""
        try:
            server = self._dial()
        except OSError as error:
            log.add("failed", self._name, self._port, error.strerror or str(error))
            self._break(cell)
            return
        log.add("reached", self._name, self._port)
        with server:
            server.settimeout(None)
            for side in (cell, server):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            download = threading.Thread(target=self._download, args=(server, cell), daemon=True)
            download.start()
            try:
                self._upload(cell, server)
            except (relay_names.Refused, ImportError) as refusal:
                log.add("refused", self._name, self._port, str(refusal))
                self._break(cell, server)
            except (OSError, EOFError):
                self._break(cell, server)
            download.join()

    def _dial(self) -> socket.socket:
        if self._proxy:
            return self._dial_proxy(self._proxy)
        if not self._addresses:
            raise OSError("the name has no address")
        *others, last = ((str(address), self._port) for address in self._addresses)
        for other in others:
            with suppress(OSError):
                return socket.create_connection(other, _TRY_SECONDS)
        return socket.create_connection(last)

    def _dial_proxy(self, proxy: Proxy) -> socket.socket:
        try:
            with socket.create_connection((proxy.host, proxy.port), _PROXY_SECONDS) as server:
                if self._port != HTTP_PORT:  # Proxies refuse to tunnel plain requests.
                    _open_tunnel(server, f"{self._name}:{self._port}".encode(), proxy.fields)
                return server.dup()
        except OSError as error:
            raise OSError(f"the worker's proxy: {error.strerror or error}") from error

    def _upload(self, cell: socket.socket, server: socket.socket) -> None:
        with cell.makefile("rb") as sent:
            if self._port == HTTPS_PORT:
                pieces = relay_names.tls(sent, self._name)
            elif self._port == HTTP_PORT:
                for_proxy = self._proxy.fields if self._proxy else None
                pieces = relay_names.http(sent, self._name, self._has_switched, for_proxy)
            else:
                pieces = relay_names.unchecked(sent)
            for piece in pieces:
                try:
                    server.sendall(piece)
                except OSError:
                    return  # The server may have said why, and the cell must get that.
        if not self._is_broken:
            with suppress(OSError):
                server.shutdown(socket.SHUT_WR)

    def _download(self, server: socket.socket, cell: socket.socket) -> None:
        try:
            while piece := server.recv(relay_names.PIECE_BYTES):
                self._status_line = self._status_line or piece[:20]
                self._has_answered.set()
                cell.sendall(piece)
            if not self._is_broken:
                cell.shutdown(socket.SHUT_WR)
        except OSError:
            self._break(cell, server)
        finally:
            self._has_answered.set()

    def _has_switched(self) -> bool:
        self._has_answered.wait()
        return self._status_line.startswith(b"HTTP/1.1 101 ")

    def _break(self, *sides: socket.socket) -> None:
        """Has the sides reset when they are closed, so that a cut stream does not look whole."""
        self._is_broken = True
        for side in sides:
            with suppress(OSError):
                side.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                side.shutdown(socket.SHUT_RD)  # It wakes the other thread, and sends nothing.


def _open_tunnel(proxy: socket.socket, where: bytes, fields: bytes) -> None:
    proxy.sendall(b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (where, where, fields))
    head = bytearray()
    while not head.endswith(b"\r\n\r\n"):
        byte = proxy.recv(1)  # What follows is the server's.
        if not byte or len(head) > limits.REQUEST_HEAD_BYTES:
            raise OSError("it gave no answer")
        head += byte
    status = head.splitlines()[0].partition(b" ")[2]
    if not status.startswith(b"2"):
        raise OSError(f"it answered {status[:100].decode(errors='replace')}")
