"""How processes talk: one JSON object a line, and one signal.

A number keeps its digits on the way. Of the json module this uses only the parts that are in C,
since cells patch the rest.
"""

import json
import math
import selectors
import signal
import socket
from collections.abc import Callable
from json.encoder import encode_basestring
from typing import Any

Message = dict[str, Any]

# Asks the runner to stop its cell. Not SIGINT, which asyncio.run and many libraries take over.
STOP_SIGNAL = signal.SIGUSR1


class ProtocolError(Exception):
    """The other side sent what it never should."""


class Number(float):
    """A float that prints, and is sent, with the digits that it was made from."""

    def __init__(self, digits: str) -> None:
        self.digits = digits

    def __repr__(self) -> str:
        return self.digits


def compact(value: object) -> bytes:
    """Returns the JSON that is sent, and so the JSON that limits count."""
    # For a lone surrogate, backslashreplace gives JSON's own escape.
    return _text(value).encode(errors="backslashreplace")


def encode(message: Message) -> bytes:
    return compact(message) + b"\n"


def decode(line: bytes) -> Message:
    try:
        message = _parse(line.decode())
    except (ValueError, RecursionError) as error:
        raise ProtocolError("a message is not JSON") from error
    if not isinstance(message, dict) or "op" not in message:
        raise ProtocolError("a message has no op")
    return message


def parser(parse_float: Callable[[str], object]) -> Callable[[str], Any]:
    """Returns a json.loads that no later patch can reach."""
    scan = vars(json.JSONDecoder(parse_float=parse_float))["scan_once"]

    def parse(text: str) -> Any:
        text = text.strip()
        try:
            value, end = scan(text, 0)
        except StopIteration as stop:
            raise json.JSONDecodeError("Expecting value", text, stop.value) from None
        if end < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
        return value

    return parse


def _as_written(digits: str) -> float:
    number = float(digits)
    return number if repr(number) == digits else Number(digits)


_parse = parser(_as_written)


def _text(value: object) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, dict):
        members = [f"{encode_basestring(key)}:{_text(item)}" for key, item in value.items()]
        return f"{{{','.join(members)}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_text, value))}]"
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return int.__repr__(value)
    if isinstance(value, Number):
        return value.digits
    if isinstance(value, float) and math.isfinite(value):
        return float.__repr__(value)
    raise ValueError(f"JSON cannot hold this {type(value).__name__}")


class Peer:
    """A connection that never blocks the supervisor, however slow the other side is."""

    def __init__(
        self,
        connection: socket.socket,
        selector: selectors.BaseSelector,
        on_message: Callable[["Peer", Message], None],
        max_message: float = float("inf"),
    ) -> None:
        self.closed = False
        self._socket = connection
        self._selector = selector
        self._on_message = on_message
        self._max_message = max_message
        self._unread = bytearray()
        self._unsent = bytearray()
        connection.setblocking(False)
        selector.register(connection, selectors.EVENT_READ, self.pump)

    def send(self, message: Message) -> None:
        """Queues a message. One for a peer that has gone is dropped."""
        if not self.closed:
            self._unsent += encode(message)
            self._write()

    def pump(self) -> bool:
        """Moves what bytes it can, handles each whole message, and says whether any bytes came."""
        if self.closed:
            return False
        if self._unsent:
            self._write()
        try:
            data = self._socket.recv(1 << 16)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self.close()
            return False

        self._unread += data
        if len(self._unread) > self._max_message:
            raise ProtocolError("a message is too long")
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._on_message(self, decode(bytes(line)))
        return True

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._selector.unregister(self._socket)
            self._socket.close()

    def _write(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # It has gone, but what it said before is still to be read.
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0)
        self._selector.modify(self._socket, events, self.pump)
