"""Holds what a cell sends to the name that it connected to.

Many sites can share an address, and the server picks one by the name in TLS's first message, or in
each plain request. Each function yields the bytes to pass on, and raises before any that must not.
"""

import re
from collections.abc import Callable, Iterator
from io import BufferedReader

from . import limits

PIECE_BYTES = 256 << 10

_TOKEN = rb"[\w!#$%&'*+.^`|~-]+"
_REQUEST = re.compile(rb"(%s) ([^\0- ]+) (HTTP/1\.[01])\r\n" % _TOKEN)
_FIELD = re.compile(rb"(%s):([^\0\r\n]*)\r\n" % _TOKEN)
_CHUNK = re.compile(rb"([0-9a-fA-F]{1,15})(;[\w=;-]*)?\r\n")


class Refused(Exception):
    """The connection must end, for the reason given."""


def unchecked(cell: BufferedReader) -> Iterator[bytes]:
    return iter(lambda: cell.read1(PIECE_BYTES), b"")


def tls(cell: BufferedReader, name: str) -> Iterator[bytes]:
    import ssl  # Only a kernel that needs it pays for it.

    # OpenSSL reads the name, as a server that has no certificate and whose answer goes nowhere.
    named: list[str | None] = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda _connection, server_name, _context: named.append(server_name)
    incoming = ssl.MemoryBIO()
    server = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    hello = b""
    while not named and len(hello) < limits.REQUEST_HEAD_BYTES:
        piece = cell.read1(PIECE_BYTES)
        if not piece:
            return
        hello += piece
        incoming.write(piece)
        try:
            server.do_handshake()
        except ssl.SSLWantReadError:
            continue
        except ssl.SSLError:
            break
    if not named or not named[0]:
        raise Refused("port 443 of a listed name takes only TLS 1.2 or later, with that name")
    _require(name, named[0].encode())
    yield hello
    yield from unchecked(cell)


def http(
    cell: BufferedReader, name: str, has_switched: Callable[[], bool], for_proxy: bytes | None
) -> Iterator[bytes]:
    """Takes only what every server reads in the same way, as a body could hide another request.

    `has_switched` waits for the first response, and says whether it was a 101. `for_proxy` is the
    fields to add if a proxy gets the requests.
    """
    is_first = True
    while cell.peek(1):
        method, target, version = _line(cell, _REQUEST).groups()
        lines, fields = _fields(cell)
        for host in fields.get(b"host", []):
            _require(name, host)
        if url := re.fullmatch(rb"(?i)http://([^/]*)(/.*)", target):
            _require(name, url[1])
            target = url[2]
        if method.upper() == b"CONNECT" or not (target.startswith(b"/") or target == b"*"):
            raise Refused("a listed name cannot serve as a proxy")
        upgrade = fields.get(b"upgrade")
        body = _body(cell, version, fields)

        if for_proxy is not None:
            target = b"http://%s%s" % (name.encode(), target.removeprefix(b"*"))
        if upgrade and not (is_first and upgrade == [b"websocket"]):
            # A server may ignore an upgrade, so it can be left out. HTTP/2 would hide the names.
            lines = re.sub(rb"(?im)^upgrade:.*\n", b"", lines)
            upgrade = None
        yield b"%s %s %s\r\n%s%s" % (method, target, version, for_proxy or b"", lines)
        yield from body
        if upgrade and has_switched():
            yield from unchecked(cell)
        is_first = False


def _require(name: str, given: bytes) -> None:
    if not re.fullmatch(rb"%s\.?(:\d+)?" % re.escape(name.encode()), given.lower()):
        shown = re.sub(rb"[^\w.:-]", b"?", given[:255]).decode()
        raise Refused(f"the connection was used for another name, {shown}")


def _body(
    cell: BufferedReader, version: bytes, fields: dict[bytes, list[bytes]]
) -> Iterator[bytes]:
    match fields.get(b"content-length"), fields.get(b"transfer-encoding"):
        case None, None:
            return iter(())
        case [length], None if length.isdigit() and len(length) < 19:
            return _exactly(cell, int(length))
        case None, [b"chunked"] if version == b"HTTP/1.1":
            return _chunks(cell)
    raise Refused("a request's length was not clear")


def _chunks(cell: BufferedReader) -> Iterator[bytes]:
    while True:
        header = _line(cell, _CHUNK)
        yield header[0]
        size = int(header[1], 16)
        if size == 0:
            yield _fields(cell)[0]
            return
        yield from _exactly(cell, size)
        yield _line(cell, re.compile(rb"\r\n"))[0]


def _exactly(cell: BufferedReader, size: int) -> Iterator[bytes]:
    while size:
        piece = cell.read1(min(size, PIECE_BYTES))
        if not piece:
            raise EOFError
        size -= len(piece)
        yield piece


def _fields(cell: BufferedReader) -> tuple[bytes, dict[bytes, list[bytes]]]:
    """Returns the lines up to and with the empty one, and their values in lower case."""
    lines = bytearray()
    fields: dict[bytes, list[bytes]] = {}
    while cell.peek(1)[:1] != b"\r":
        field = _line(cell, _FIELD)
        lines += field[0]
        fields.setdefault(field[1].lower(), []).append(field[2].strip(b" \t").lower())
        if len(lines) > limits.REQUEST_HEAD_BYTES:
            raise Refused(f"a request's head was over {limits.REQUEST_HEAD_BYTES >> 10} KiB")
    return bytes(lines + _line(cell, re.compile(rb"\r\n"))[0]), fields


def _line(cell: BufferedReader, pattern: re.Pattern[bytes]) -> re.Match[bytes]:
    line = cell.readline(limits.REQUEST_HEAD_BYTES)
    if not line:
        raise EOFError
    if found := pattern.fullmatch(line):
        return found
    raise Refused("port 80 of a listed name takes only well-formed HTTP/1")
