"""A connection that never blocks the supervisor, however slowly the other side reads or writes."""

import selectors
import socket
from collections.abc import Callable

from . import wire


class Peer:
    def __init__(
        self,
        connection: socket.socket,
        selector: selectors.BaseSelector,
        on_message: Callable[["Peer", wire.Message], None],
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

    def send(self, message: wire.Message) -> None:
        """Queues a message. One for a peer that has gone is dropped."""
        if not self.closed:
            self._unsent += wire.encode(message)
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
            raise wire.ProtocolError("a message is too long")
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._on_message(self, wire.decode(bytes(line)))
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
