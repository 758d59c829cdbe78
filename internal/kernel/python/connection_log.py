"""Remembers what cells and their processes reached and were refused, until a result takes it.

A journal outside the sandbox has the same, so that the session's next kernel can report what this
one could not, and so that a worker can record it when a turn ends.
"""

import json
import os
import threading
from contextlib import suppress
from typing import NamedTuple

from . import limits
from .wire import Message

# The hint for a socket's error. A result that names what was refused has no need of it.
MAYBE_REFUSED = (
    "The sandbox limits a cell's network and sockets. If it is the cause, only the person can allow"
    " more, with --network or the profile's `network`."
)


class Connection(NamedTuple):
    status: str  # reached, refused or failed
    host: str
    port: int  # 0 for a name that was only looked up
    reason: str

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host


class ConnectionLog:
    def __init__(self) -> None:
        self.network: Message = {}  # networkPolicy in network.go, once the kernel is bound
        self._lock = threading.Lock()
        self._pending: dict[Connection, None] = {}

    def start(self, network: Message) -> None:
        self.network = network
        with suppress(OSError), open(network["journal"], "rb") as journal:
            for line in journal:
                with suppress(ValueError):  # A full disk can cut a line short.
                    self._keep(Connection(**json.loads(line)))

    def add(self, status: str, host: str, port: int, reason: str = "") -> None:
        with self._lock:
            if kept := self._keep(Connection(status, host, port, reason)):
                self._write([kept])

    def withdraw(self, port: int, reason: str) -> None:
        """Drops what has turned out to be no refusal."""
        with self._lock:
            rest = [c for c in self._pending if (c.port, c.reason) != (port, reason)]
            if len(rest) < len(self._pending):
                self._leave_only(rest)

    def _keep(self, connection: Connection) -> Connection | None:
        """Returns what was kept, if that is new."""
        if connection in self._pending:
            return None
        status = connection.status
        if sum(c.status == status for c in self._pending) >= limits.CONNECTIONS_LOGGED:
            why = f"only the first {limits.CONNECTIONS_LOGGED} are named"
            connection = Connection(status, "others", 0, why)
            if connection in self._pending:
                return None
        self._pending[connection] = None
        return connection

    def _leave_only(self, connections: list[Connection]) -> None:
        self._pending = dict.fromkeys(connections)
        with suppress(OSError):
            os.unlink(self.network["journal"])
        if connections:
            self._write(connections)

    def _write(self, connections: list[Connection]) -> None:
        with suppress(OSError), open(self.network["journal"], "a") as journal:
            journal.writelines(json.dumps(c._asdict()) + "\n" for c in connections)

    def report(self, outcome: Message, keep: bool) -> Message:
        """Adds the connections to an outcome. `keep` is for one that may never be recorded."""
        with self._lock:
            connections = list(self._pending)
            if connections and not keep:
                self._leave_only([])
        notes = outcome.get("notes", [])
        if any(connection.status == "refused" for connection in connections):
            notes = [note for note in notes if note != MAYBE_REFUSED]
        return outcome | {
            "connections": [connection._asdict() for connection in connections],
            "notes": notes + self._notes_on(connections),
        }

    def notes(self) -> list[str]:
        """Returns what the next outcome would tell the model."""
        with self._lock:
            return self._notes_on(list(self._pending))

    def _notes_on(self, connections: list[Connection]) -> list[str]:
        notes = []
        if refused := _tell(connections, "refused"):
            notes.append(
                f"The sandbox refused {refused}. A cell may reach {self.network['description']}."
                " If you need more, ask the person to change --network or the profile's `network`."
            )
        if failed := _tell(connections, "failed"):
            notes.append(f"The sandbox allows, but could not reach, {failed}.")
        return notes


def _tell(connections: list[Connection], status: str) -> str:
    told = [f"{c} ({c.reason})" for c in connections if c.status == status]
    untold = len(told) - limits.CONNECTIONS_TOLD
    return ", ".join(told[: limits.CONNECTIONS_TOLD]) + (f" and {untold} more" * (untold > 0))
