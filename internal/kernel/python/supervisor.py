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
from .jobs import Jobs
from .runner_process import RunnerProcess
from .running import RunningCell, RunningSnapshot
from .wire import Message, Peer, ProtocolError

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
    def __init__(
        self, folder: str, listener: socket.socket, process: RunnerProcess, idle: float
    ) -> None:
        self._folder = folder
        self._listener = listener
        self._process = process
        self._lifetime = _Lifetime(idle)
        self._jobs = Jobs(process)
        self._spools = _Spools(folder)
        self._alive: Message = {"op": "alive"}  # the answer to "bind" and "attach"

        self._binder: Peer | None = None  # the worker that waits to hear that the runner is bound
        self._binding: Message = {}
        self._alarms = 0  # the quota's, since the last cell
        self._cell: RunningCell | None = None
        self._snapshot: RunningSnapshot | None = None
        self._queue: list[tuple[Peer, Message]] = []  # what came while the runner was busy
        self._restored = False
        self._latest: str | None = None  # a cell or a check
        self._latest_cell: str | None = None
        self._seen: set[str] = set()
        self._checks: deque[str] = deque()  # those of the seen that may be forgotten
        self._refused: set[str] = set()  # interrupted before they came
        self._kept: dict[str, Message] = {}  # outcomes that nobody has acknowledged

        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ, self._accept)
        self._selector.register(process.output_pipe, selectors.EVENT_READ, process.read_output)
        self._selector.register(process.quota.alarm, selectors.EVENT_READ, self._stop_writers)
        self._runner = Peer(process.channel, self._selector, self._on_report, limits.REPORT_BYTES)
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
                self._lifetime.keep_alive()
                self._process.connections.start(request.pop("network"))
                self._runner.send(request)
                self._spools.bind(request["binding"]["tmp"])
            case "ping":
                worker.send({"op": "alive"})
            case "attach":
                self._lifetime.keep_alive()
                due = request.get("cell")
                if due and not (due in self._seen or due in self._refused):
                    self._lifetime.await_cell(due)
                self._process.reap()
                self._check_runner()
                worker.send(self._alive)
            case "run" | "interrupt":
                self._serve_cell(worker, request)
            case "snapshot" | "restore":
                self._serve_snapshot(worker, request)
            case "answer":
                if self._cell and self._cell.id == request["cell"]:
                    self._cell.answer(request)
            case "ack":
                self._kept.pop(request["cell"], None)
                self._jobs.acknowledge(request["cell"], is_busy=self._cell is not None)
                if request.get("release") and request["cell"] == self._latest_cell:
                    self._jobs.released = True
            case "watch":
                self._jobs.watch(worker)
            case "saved":
                if not self._cell and self._is_all_to_save(request.get("cell")):
                    self._lifetime.saved(request.get("grace"))
            case "retire":
                is_kept = self._cell or self._snapshot or self._jobs.keep_until() > time.monotonic()
                if not is_kept and self._lifetime.may_end():
                    raise Ended("the kernel was hibernated")  # Hanging up is the answer.
                worker.send({"op": "alive"})
            case "kill":
                raise Ended("the kernel was shut down")
            case _:
                raise ProtocolError("a request has an unknown op")

    def _is_all_to_save(self, cell_id: str | None) -> bool:
        """Once the turn is over, a check that was cut short before its snapshot does not count."""
        return cell_id == self._latest or (self._jobs.released and cell_id == self._latest_cell)

    def _serve_cell(self, worker: Peer, request: Message) -> None:
        cell_id = request["cell"]
        interrupt = request["op"] == "interrupt"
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
            self._lifetime.cell_came(cell_id)
            worker.send(_not_started(""))
        elif self._cell or self._snapshot:
            self._queue.append((worker, request))
        elif time.time() > request.get("start_by", float("inf")):
            worker.send({"op": "late"})
        elif request.get("check") and self._latest_cell not in (None, request.get("after")):
            worker.send({"op": "moved_on"})
        elif self._runner.closed:
            why = self._process.exit_reason()
            self._remove_folder()
            worker.send(_not_started(f"{why}, before the cell began"))
            raise Ended(why)
        else:
            self._seen.add(cell_id)
            self._lifetime.cell_came(cell_id)
            self._latest = cell_id
            self._alarms = 0
            self._process.quota.begin_cell()
            self._cell = RunningCell(request, self._process, self._runner)
            self._cell.attach(worker)
            if self._cell.is_check:
                self._remember_check(cell_id)
            else:
                self._latest_cell = cell_id

    def _remember_check(self, cell_id: str) -> None:
        """There is no end to checks, and to repeat an old one does no harm."""
        self._checks.append(cell_id)
        if len(self._checks) > limits.CHECKS_REMEMBERED:
            oldest = self._checks.popleft()
            self._seen.remove(oldest)
            self._kept.pop(oldest, None)

    def _serve_snapshot(self, worker: Peer, request: Message) -> None:
        restores = request["op"] == "restore"
        if restores and (self._latest or self._restored):
            worker.send({"op": "used"})
        elif request.get("cell") != self._latest:
            worker.send({"op": "moved_on"})
        elif self._cell or self._snapshot:
            self._queue.append((worker, request))
        elif self._runner.closed:
            worker.send({"op": "gone", "why": self._process.exit_reason()})
        else:
            self._restored |= restores
            self._spools.track(worker, request["spool"])
            self._process.quota.begin_snapshot()
            self._snapshot = RunningSnapshot(request, worker, self._process, self._runner)

    def _serve_queue(self) -> None:
        queue = self._queue
        self._queue = []
        for worker, request in queue:
            if not worker.closed:
                self._on_request(worker, request)

    # What the runner reports.

    def _on_report(self, _: Peer, report: Message) -> None:
        match report["op"]:
            case "bound" if self._binder:
                if policy := self._binding["policy"]:
                    tmp = self._binding["tmp"]
                    self._process.quota.start(policy["disk"], os.path.join(tmp, _SPOOL_PREFIX))
                    self._process.memory.start(policy["memory"], tmp, lambda: self._snapshot)
                self._alive["needs_pickler"] = report.get("needs_pickler") is True
                self._binder.send(self._alive)
                self._binder = None
            case "call" if self._cell:
                self._cell.ask(reports.call(report))
            case "done" if self._cell:
                self._finish(self._cell, reports.done(report))
            case "ended":
                self._jobs.note_ends(reports.ended(report))
            case "taken" | "restored" | "failed" if self._snapshot:
                self._snapshot.finish(report)
                self._snapshot = None
                self._process.quota.end_snapshot()
                self._lifetime.keep_alive()
                self._serve_queue()
            case _:
                raise ProtocolError("a message came out of turn")

    def _finish(self, cell: RunningCell, done: reports.Done) -> None:
        outcome = self._process.connections.report(cell.outcome(done), keep=cell.is_check)
        outcome["jobs"] = self._jobs.report(cell, done)
        self._kept[cell.id] = outcome
        outcome["notes"] = self._process.quota.end_cell(done.error.kept) + outcome["notes"]
        if not cell.is_check:  # No model reads a check's notes.
            kills = self._process.memory.notes()
            outcome["notes"] += kills
            self._process.memory.forget_notes(len(kills))
        cell.broadcast({"op": "outcome", "outcome": outcome})
        self._cell = None
        if cell.is_check and (self._jobs.released or not outcome["jobs"]["ended"]):
            self._lifetime.checked()
        else:
            self._lifetime.used()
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
            self._process.reap()

        self._selector.register(read, selectors.EVENT_READ, on_signals)

    def _stop_writers(self) -> None:
        """The session's files have gone on growing past its quota."""
        if not self._process.quota.take_alarm():
            return
        if self._cell:
            self._cell.stop("raised")
        else:
            self._alarms += 1
        processes.kill(self._process.started_by_cells())
        if self._alarms >= _MOST_ALARMS:
            raise Ended("the kernel was killed because a thread kept writing past the disk quota")

    def _check_runner(self) -> None:
        if self._process.exit_code is None and not self._runner.closed:
            return
        self._process.kill_all()
        while self._runner.pump():  # It may have finished its cell before it died.
            pass
        self._runner.close()
        self._jobs.forget()
        if self._snapshot and self._latest in self._kept:
            self._snapshot.abandon(self._process.exit_reason(), by_runner=True)
            self._snapshot = None
            self._serve_queue()
        # An outcome that was seen must not turn into "unknown", so stay until it is collected.
        if self._cell or self._latest not in self._kept:
            raise Ended(self._process.exit_reason(), by_runner=True)

    def _check_clock(self) -> float:
        """Does what is due, and returns the seconds until something else may be."""
        if not os.path.exists(self._folder):
            raise Ended("the kernel's data folder was deleted")
        if not self._snapshot:  # The runner may yet be writing one.
            self._spools.drop_abandoned()
        next_look = self._jobs.look()
        work = self._cell or self._snapshot
        if work:
            if why := work.overdue():
                raise Ended(why, by_runner=True)
            if self._cell and self._cell.is_check and not self._cell.is_awaited():
                self._cell.interrupt()  # There may be no retry, and it must not hold up a cell.
            if time.monotonic() >= work.next_stop:
                work.stop()
            due = work.next_stop
        else:
            # A check's outcome is not worth a wait, since a check may be repeated.
            due = self._lifetime.deadline(unacknowledged=self._latest_cell in self._kept)
            due = max(due, self._jobs.keep_until())
            if time.monotonic() >= due and not self._binder:
                raise Ended("the kernel was idle")
        return min(max(min(due, next_look) - time.monotonic(), 0.001), _FOLDER_CHECK_SECONDS)

    def _end(self, why: str, by_runner: bool = False) -> None:
        # In this order, whoever learns of the end finds no process and no kernel to attach to.
        self._process.kill_all()
        self._spools.sweep()
        self._remove_folder()
        if self._snapshot:
            self._snapshot.abandon(why, by_runner)
        if self._cell:
            # No worker may hear this, so the journal is kept for the next kernel as well.
            outcome = self._process.connections.report(self._cell.unknown(why), keep=True)
            self._cell.broadcast({"op": "outcome", "outcome": outcome})
        for worker, request in self._queue:
            unstarted = _not_started(f"{why}, before the cell began")
            worker.send(unstarted if request["op"] == "run" else {"op": "gone", "why": why})
        if self._binder:
            last_line = self._process.take_output().kept.decode(errors="replace").splitlines()[-1:]
            self._binder.send({"op": "gone", "why": ": ".join([why, *last_line])})

    def _remove_folder(self) -> None:
        with suppress(OSError):  # A worker may be clearing it too.
            for name in os.listdir(self._folder):
                os.unlink(os.path.join(self._folder, name))
            os.rmdir(self._folder)


def _not_started(why: str) -> Message:
    return {"op": "outcome", "outcome": {"status": "not_started", "why": why}}


# A worker that has attached is about to send a cell, which would be UNKNOWN if the kernel left now.
_KEEP_ALIVE_SECONDS = 60.0


class _Lifetime:
    """Decides when a kernel that runs no cell may end, and when it must."""

    def __init__(self, idle_timeout: float) -> None:
        self._idle_timeout = idle_timeout
        self._alive_until = 0.0
        self._awaited = ""
        self._awaited_until = 0.0
        self._saved = False
        # Until it has run a cell, it holds nothing that is not elsewhere too.
        self._end_at = time.monotonic() + min(idle_timeout, _KEEP_ALIVE_SECONDS)

    def used(self) -> None:
        """The kernel now holds something that is in no snapshot."""
        self._saved = False
        self._end_at = time.monotonic() + self._idle_timeout

    def checked(self) -> None:
        """A saved kernel waits for a check's snapshot no longer than it does for a cell.

        None may come, as the attempt may have died or been late. Then the check had no result, and
        to end is to undo it.
        """
        if self._saved:
            self.keep_alive()
        else:
            self.used()

    def keep_alive(self) -> None:
        self._alive_until = time.monotonic() + min(self._idle_timeout, _KEEP_ALIVE_SECONDS)

    def await_cell(self, cell_id: str) -> None:
        """The ledger names the kernel for a cell that has not come. No snapshot ends this wait."""
        self._awaited = cell_id
        self._awaited_until = time.monotonic() + self._idle_timeout

    def cell_came(self, cell_id: str) -> None:
        if cell_id == self._awaited:
            self._awaited_until = 0.0

    def saved(self, grace: float | None) -> None:
        self._saved = True
        self._alive_until = 0.0
        if grace is not None:
            self._end_at = time.monotonic() + grace

    def may_end(self) -> bool:
        return self._saved and time.monotonic() >= max(self._alive_until, self._awaited_until)

    def deadline(self, unacknowledged: bool) -> float:
        extra = limits.UNACKNOWLEDGED_SECONDS if unacknowledged and not self._saved else 0
        return max(self._end_at + extra, self._alive_until, self._awaited_until)


_SPOOL_PREFIX = ".snapshot."  # then the kernel's id, a dot and something random


class _Spools:
    """Removes the spools of workers that died before they could. snapshot.go names them."""

    def __init__(self, kernel_folder: str) -> None:
        self._kernels, self._own = os.path.split(kernel_folder)
        self._tmp: str | None = None
        self._latest: dict[Peer, str] = {}

    def bind(self, tmp: str) -> None:
        self._tmp = tmp
        self.sweep()

    def track(self, worker: Peer, name: str) -> None:
        """A worker that asks again on one connection has done with its last spool."""
        self._latest[worker] = name

    def drop_abandoned(self) -> None:
        for worker in [worker for worker in self._latest if worker.closed]:
            self._remove(self._latest.pop(worker))

    def sweep(self) -> None:
        """Removes the spools of this workspace's kernels that have ended, and this one's.

        It is called only as this kernel begins, and as it ends.
        """
        with suppress(OSError):
            for name in os.listdir(self._tmp) if self._tmp else []:
                kernel = name.removeprefix(_SPOOL_PREFIX).partition(".")[0]
                ended = kernel == self._own or not os.path.exists(f"{self._kernels}/{kernel}")
                if name.startswith(_SPOOL_PREFIX) and ended:
                    self._remove(name)

    def _remove(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(f"{self._tmp}/{name}")
