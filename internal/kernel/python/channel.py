"""The runner's end of its socket to the supervisor. Cells' calls go through it to the worker."""

import math
import os
import select
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import json_values, limits, wire
from .early_exit import CellExit, EarlyExit


class Channel:
    """A call blocks until it is answered, so it works from any thread and any event loop."""

    def __init__(self, connection: socket.socket, early_exit: EarlyExit) -> None:
        self._socket = connection
        # Neither looks anything up in the class of sockets, which cells patch.
        self._send = connection.sendall
        self._lines = open(connection.fileno(), "rb", closefd=False)  # noqa: SIM115
        self._early_exit = early_exit
        self._lock = threading.Lock()
        self._seq: int | None = None  # None between cells
        self._unanswered = False
        self._checking = False
        self.deadline = math.inf  # of the running cell's budget
        os.register_at_fork(after_in_child=self._close_in_fork)

    def send(self, message: wire.Message) -> None:
        self._send(wire.encode(message))

    def wait(self, seconds: float) -> bool:
        """Says whether a message has come in that time."""
        events = select.poll()
        events.register(self._lines, select.POLLIN)
        return bool(events.poll(seconds * 1000))

    def receive(self) -> wire.Message:
        line = self._lines.readline()
        if not line:
            raise EOFError("the supervisor has gone")
        return wire.decode(line)

    @contextmanager
    def taking_calls(self, checking: bool, budget: float) -> Iterator[None]:
        self.deadline = time.monotonic() + budget
        self._seq = 0
        self._unanswered = False
        self._checking = checking
        try:
            yield
        finally:
            with self._lock:  # A thread's call ends before the cell does.
                self._seq = None
                self.deadline = math.inf

    def refuse_in_check(self, call: str) -> None:
        if self._checking:
            raise RuntimeError(
                f"{call} does not work in the `until` of runtime.wait, which may be repeated:"
                " return something true, and call it when you wake"
            )

    def call(self, method: str, refusal: type[Exception] = RuntimeError, /, **args: object) -> Any:
        with self._lock:
            asked = time.monotonic()
            answer = self._early_exit.defer(lambda: self._ask(method, args))
            if method in limits.UNCOUNTED_SECONDS:
                self.deadline += time.monotonic() - asked
        if answer.get("stopped"):
            raise CellExit
        if "error" in answer:
            raise refusal(answer["error"])
        parse = json_values.parse_outcome if method == "runtime.result" else json_values.parse_reply
        return parse(answer["json"]) if "json" in answer else None

    def _ask(self, method: str, args: wire.Message) -> wire.Message:
        if self._seq is None:
            raise RuntimeError(f"{method} works only during a cell, and not in a subprocess")
        if self._unanswered:  # A cell's own signal handler broke off the last call.
            self.receive()
        self._seq += 1
        self.send({"op": "call", "seq": self._seq, "method": method, "args": args})
        self._unanswered = True
        answer = self.receive()
        self._unanswered = False
        return answer

    def _close_in_fork(self) -> None:
        """Keeps a forked process from speaking for the cell."""
        self._lock = threading.Lock()
        self._seq = None
        descriptor = self._socket.detach()
        if descriptor >= 0:
            os.close(descriptor)
