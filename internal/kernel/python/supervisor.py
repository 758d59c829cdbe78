"""Serves workers, so that a cell runs at most once and its outcome waits for whoever comes back.

It runs no cell's code, so it answers whatever the runner is doing. protocol.go is the other side of
its socket.
"""

import os
import selectors
import signal
import socket
import time
from collections import deque
from contextlib import suppress

from . import limits, processes, reports
from .cell import Cell
from .child import Child
from .chore import Chore
from .peer import Peer
from .rest import Rest
from .spools import Spools
from .wire import Message, ProtocolError

_FOLDER_CHECK_SECONDS = 2.0
# The first alarm kills the cells' processes, whose last writes may raise one or two more. After so
# many between two cells, the writer must be a thread of the runner.
_MOST_ALARMS = 5


class Ended(Exception):
    """The kernel ends, for the reason given."""

    def __init__(self, why: str, by_runner: bool = False) -> None:
        super().__init__(why)
        self.by_runner = by_runner  # It died or hung, and was not ended from outside.


class Supervisor:
    def __init__(self, folder: str, listener: socket.socket, child: Child, idle: float) -> None:
        self._folder = folder
        self._listener = listener
        self._child = child
        self._rest = Rest(idle)
        self._spools = Spools(folder)
        self._alive: Message = {"op": "alive"}  # the answer to "bind" and "attach"

        self._binder: Peer | None = None  # the worker that waits to hear that the runner is bound
        self._binding: Message = {}
        self._alarms = 0  # the quota's, since the last cell
        self._cell: Cell | None = None
        self._chore: Chore | None = None
        self._queue: list[tuple[Peer, Message]] = []  # what came while the runner was busy
        self._restored = False
        self._latest: str | None = None
        self._seen: set[str] = set()
        self._checks: deque[str] = deque()  # those of the seen that may be forgotten
        self._refused: set[str] = set()  # interrupted before they came
        self._kept: dict[str, Message] = {}  # outcomes that nobody has acknowledged

        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ, self._accept)
        self._selector.register(child.output_pipe, selectors.EVENT_READ, child.read_output)
        self._selector.register(child.quota.alarm, selectors.EVENT_READ, self._stop_writers)
        self._runner = Peer(child.channel, self._selector, self._on_report, limits.REPORT_BYTES)
        self._watch_signals()

    def serve(self) -> None:
        try:
            while True:
                self._check_runner()
                for key, _ in self._selector.select(self._check_clock()):
                    key.data()
        except Ended as end:
            self._end(str(end), end.by_runner)
        except ProtocolError as error:
            self._end(f"the kernel was killed because it broke its protocol: {error}", True)
        except Exception as error:
            self._end(f"the kernel's supervisor failed: {error!r}")

    # What workers ask.

    def _accept(self) -> None:
        with suppress(ConnectionError):
            Peer(self._listener.accept()[0], self._selector, self._on_request)

    def _on_request(self, worker: Peer, request: Message) -> None:
        match request["op"]:
            case "bind":
                self._binder = worker
                self._binding = request["binding"]
                self._rest.hold()
                self._runner.send(request)
                self._spools.bind(request["binding"]["tmp"])
            case "ping":
                worker.send({"op": "alive"})
            case "attach":
                self._rest.hold()
                if (due := request.get("cell")) and not (due in self._seen or due in self._refused):
                    self._rest.await_cell(due)
                self._child.reap()
                self._check_runner()
                worker.send(self._alive)
            case "run" | "interrupt":
                self._serve_cell(worker, request)
            case "snapshot" | "restore":
                self._serve_chore(worker, request)
            case "answer":
                if self._cell and self._cell.id == request["cell"]:
                    self._cell.answer(request)
            case "ack":
                self._kept.pop(request["cell"], None)
            case "saved":
                if not self._cell and request.get("cell") == self._latest:
                    self._rest.saved(request.get("grace"))
            case "retire":
                if not self._cell and not self._chore and self._rest.may_end():
                    raise Ended("the kernel was hibernated")  # Hanging up is the answer.
                worker.send({"op": "alive"})
            case "kill":
                raise Ended("the kernel was shut down")
            case _:
                worker.send({"op": "unsupported"})  # A newer worker than the one that started us.

    def _serve_cell(self, worker: Peer, request: Message) -> None:
        cell_id, interrupt = request["cell"], request["op"] == "interrupt"
        if self._cell and self._cell.id == cell_id:
            if interrupt:
                self._cell.interrupt()
            self._cell.attach(worker)
        elif cell_id in self._kept:
            worker.send({"op": "outcome", "outcome": self._kept[cell_id]})
        elif cell_id in self._seen:
            worker.send({"op": "spent"})
        elif interrupt or cell_id in self._refused:
            self._refused.add(cell_id)
            self._rest.cell_came(cell_id)
            worker.send(_not_started(""))
        elif self._cell or self._chore:
            self._queue.append((worker, request))
        elif time.time() > request.get("start_by", float("inf")):
            worker.send({"op": "late"})
        elif self._runner.closed:
            why = self._child.cause_of_death()
            self._leave_folder()
            worker.send(_not_started(f"{why}, before the cell began"))
            raise Ended(why)
        else:
            self._seen.add(cell_id)
            self._rest.cell_came(cell_id)
            self._latest = cell_id
            self._alarms = 0
            self._child.quota.begin_cell()
            self._cell = Cell(request, self._child, self._runner)
            self._cell.attach(worker)
            if self._cell.is_check:
                self._remember_check(cell_id)

    def _remember_check(self, cell_id: str) -> None:
        """There is no end to checks, and to repeat an old one does no harm."""
        self._checks.append(cell_id)
        if len(self._checks) > limits.CHECKS_REMEMBERED:
            oldest = self._checks.popleft()
            self._seen.remove(oldest)
            self._kept.pop(oldest, None)

    def _serve_chore(self, worker: Peer, request: Message) -> None:
        restores = request["op"] == "restore"
        if restores and (self._latest or self._restored):
            worker.send({"op": "used"})
        elif request.get("cell") != self._latest:
            worker.send({"op": "moved_on"})
        elif self._cell or self._chore:
            self._queue.append((worker, request))
        elif self._runner.closed:
            worker.send({"op": "gone", "why": self._child.cause_of_death()})
        else:
            self._restored |= restores
            self._spools.lend(worker, request["spool"])
            self._child.quota.begin_chore()
            self._chore = Chore(request, worker, self._child, self._runner)

    def _serve_queue(self) -> None:
        queue, self._queue = self._queue, []
        for worker, request in queue:
            if not worker.closed:
                self._on_request(worker, request)

    # What the runner reports.

    def _on_report(self, _: Peer, report: Message) -> None:
        match report["op"]:
            case "bound" if self._binder:
                if policy := self._binding["policy"]:
                    self._child.quota.start(policy["disk"], self._binding["tmp"])
                self._alive["needs_pickler"] = report.get("needs_pickler") is True
                self._binder.send(self._alive)
                self._binder = None
            case "call" if self._cell:
                self._cell.ask(reports.call(report))
            case "done" if self._cell:
                self._finish(self._cell, reports.done(report))
            case "taken" | "restored" | "failed" if self._chore:
                self._chore.finish(report)
                self._chore = None
                self._child.quota.end_chore()
                self._rest.hold()
                self._serve_queue()
            case _:
                raise ProtocolError("a message came out of turn")

    def _finish(self, cell: Cell, done: reports.Done) -> None:
        self._kept[cell.id] = outcome = cell.outcome(done)
        outcome["notes"] = self._child.quota.end_cell(done.error.kept) + outcome["notes"]
        cell.tell({"op": "outcome", "outcome": outcome})
        self._cell = None
        self._rest.used()
        self._serve_queue()

    # What happens unasked.

    def _watch_signals(self) -> None:
        read, write = os.pipe()
        os.set_blocking(write, False)
        signal.set_wakeup_fd(write, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)

        def on_signals() -> None:
            if set(os.read(read, 4096)) != {signal.SIGCHLD}:
                raise Ended("the kernel was terminated")
            self._child.reap()

        self._selector.register(read, selectors.EVENT_READ, on_signals)

    def _stop_writers(self) -> None:
        """The session's files have gone on growing past its quota."""
        if not self._child.quota.take_alarm():
            return
        if self._cell:
            self._cell.stop("raised")
        else:
            self._alarms += 1
        processes.kill(self._child.offspring())
        if self._alarms >= _MOST_ALARMS:
            raise Ended("the kernel was killed because a thread kept writing past the disk quota")

    def _check_runner(self) -> None:
        if self._child.exit_code is None and not self._runner.closed:
            return
        self._child.bury()
        while self._runner.pump():  # It may have finished its cell before it died.
            pass
        self._runner.close()
        if self._chore and self._latest in self._kept:
            self._chore.abandon(self._child.cause_of_death(), its_fault=True)
            self._chore = None
            self._serve_queue()
        # An outcome that was seen must not turn into "unknown", so stay until it is collected.
        if self._cell or self._latest not in self._kept:
            raise Ended(self._child.cause_of_death(), by_runner=True)

    def _check_clock(self) -> float:
        """Does what is due, and returns the seconds until something else may be."""
        if not os.path.exists(self._folder):
            raise Ended("the kernel's data folder was deleted")
        if not self._chore:  # The runner may yet be writing one.
            self._spools.drop_abandoned()
        if work := self._cell or self._chore:
            if why := work.overdue():
                raise Ended(why, by_runner=True)
            if time.monotonic() >= work.next_stop:
                work.stop()
            due = work.next_stop
        else:
            due = self._rest.deadline(unacknowledged=self._latest in self._kept)
            if time.monotonic() >= due and not self._binder:
                raise Ended("the kernel was idle")
        return min(max(due - time.monotonic(), 0.001), _FOLDER_CHECK_SECONDS)

    def _end(self, why: str, by_runner: bool = False) -> None:
        # In this order, whoever learns of the end finds no process and no kernel to attach to.
        self._child.bury()
        self._spools.sweep()
        self._leave_folder()
        if self._chore:
            self._chore.abandon(why, by_runner)
        if self._cell:
            self._cell.tell({"op": "outcome", "outcome": self._cell.unknown(why)})
        for worker, request in self._queue:
            unstarted = _not_started(f"{why}, before the cell began")
            worker.send(unstarted if request["op"] == "run" else {"op": "gone", "why": why})
        if self._binder:
            last_words = self._child.take_output().kept.decode(errors="replace").splitlines()[-1:]
            self._binder.send({"op": "gone", "why": ": ".join([why, *last_words])})

    def _leave_folder(self) -> None:
        with suppress(OSError):  # A worker may be clearing it too.
            for name in os.listdir(self._folder):
                os.unlink(os.path.join(self._folder, name))
            os.rmdir(self._folder)


def _not_started(why: str) -> Message:
    return {"op": "outcome", "outcome": {"status": "not_started", "why": why}}
