"""A snapshot or a restore as the supervisor sees it: its time limit, and who waits for it."""

import time

from . import limits, reports
from .child import Child
from .peer import Peer
from .wire import Message


class Chore:
    def __init__(self, request: Message, worker: Peer, child: Child, runner: Peer) -> None:
        """Starts the chore."""
        self.restores = request["op"] == "restore"
        self._worker = worker
        self._child = child
        self._budget: float = request["budget"]
        self._next_stop = time.monotonic() + self._budget
        self._stopping = False
        # A restore that is late is of no use, but a snapshot's kernel has variables to lose.
        self._kill_at = self._next_stop + (0 if self.restores else limits.SNAPSHOT_GRACE_SECONDS)
        if not self.restores:
            request = request | {"processes": _describe(child.offspring())}
        runner.send(request)

    @property
    def next_stop(self) -> float:
        """A snapshot that nobody waits for, as after an interrupt, must not hold up a cell."""
        is_unwanted = self._worker.closed and not self.restores
        return 0.0 if is_unwanted and not self._stopping else self._next_stop

    def stop(self) -> None:
        self._stopping = True
        self._next_stop = time.monotonic() + limits.STOP_REPEAT_SECONDS
        self._child.signal_stop()

    def overdue(self) -> str | None:
        """Says why the kernel must be killed, if it must."""
        if time.monotonic() < self._kill_at:
            return None
        doing = "loading" if self.restores else "saving"
        return f"{doing} the variables took over {self._budget:g} seconds"

    def finish(self, report: Message) -> None:
        if report["op"] == "failed":
            self._worker.send(reports.failed(report))
        else:
            self._worker.send(reports.restored(report) if self.restores else reports.taken(report))

    def abandon(self, why: str, its_fault: bool) -> None:
        """Tells the worker that the runner has ended. A restore that ended it is not retried."""
        self._worker.send({"op": "failed" if self.restores and its_fault else "gone", "why": why})


def _describe(pids: set[int]) -> list[str]:
    commands = []
    for pid in sorted(pids):
        try:
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                command = file.read(1000).replace(b"\0", b" ").decode(errors="replace").strip()
        except OSError:
            command = f"process {pid}"
        # A zombie has no command, and multiprocessing starts its helpers again by itself.
        if command and " -c from multiprocessing.resource_tracker " not in command:
            commands.append(command)
    return commands
