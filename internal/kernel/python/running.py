"""What the runner is busy with, as the supervisor sees it: a cell or a snapshot."""

import time

from . import limits, processes, reports
from .output import Excerpt
from .runner_process import RunnerProcess
from .wire import Message, Peer, ProtocolError


class RunningCell:
    """Holds a cell to its budget, and passes its calls to the workers that wait for it."""

    def __init__(self, request: Message, process: RunnerProcess, runner: Peer) -> None:
        """Starts the cell."""
        self.id: str = request["cell"]
        self.is_check = request.get("check") is True
        self.job_limit: float = request.get("job_limit", 0.0)
        self._process = process
        self._runner = runner
        self._workers: list[Peer] = []
        self._call: reports.Call | None = None
        self._seq = 0
        self._sends = 0
        self._json_calls = 0
        self._accepted: Message | None = None  # the arguments of runtime.finish
        # No model reads a check's output, so what came before it is kept for the next cell.
        self._backlog = process.take_output() if self.is_check else Excerpt()
        self._stopped_as: str | None = None
        self._kill_at = float("inf")
        self._spared = frozenset(
            process.started_by_cells()
        )  # such as a server from an earlier cell
        self._started = time.monotonic()
        self.next_stop: float = self._started + request["budget"]
        self._budget_left: float | None = None  # while the budget stands still
        runner.send(request | {"op": "check" if self.is_check else "run"})

    def attach(self, worker: Peer) -> None:
        self._workers = [w for w in self._workers if not w.closed] + [worker]
        if self._call:
            worker.send({"op": "call", "call": vars(self._call)})

    def is_awaited(self) -> bool:
        return not all(worker.closed for worker in self._workers)

    def broadcast(self, message: Message) -> None:
        # Every worker, because nobody here can tell the live attempt from a zombie.
        for worker in self._workers:
            worker.send(message)

    def ask(self, call: reports.Call) -> None:
        self._seq += 1
        if self._call or call.seq != self._seq:
            raise ProtocolError("a call came out of turn")
        self._call = call
        error = self._count(call.method)
        if error:
            self.answer({"op": "answer", "seq": call.seq, "error": error})
            return
        if call.method in limits.UNCOUNTED_SECONDS and not (self._stopped_as or self.is_check):
            self._budget_left = self.next_stop - time.monotonic()
            self.next_stop += limits.UNCOUNTED_SECONDS[call.method]
        self.broadcast({"op": "call", "call": vars(call)})

    def answer(self, answer: Message) -> None:
        """Passes on the first answer to the open call, and drops any other."""
        if self._call and self._call.seq == answer["seq"]:
            if self._call.method == "runtime.finish" and not answer.keys() & {"error", "stopped"}:
                self._accepted = self._call.args
            if self._budget_left is not None and not self._stopped_as:
                self.next_stop = time.monotonic() + self._budget_left
            self._budget_left = None
            self._call = None
            self._runner.send(answer)

    def interrupt(self) -> None:
        if not self._stopped_as:
            self.stop("interrupted")

    def stop(self, status: str = "over_budget") -> None:
        """Asks the cell to stop. The supervisor asks again at next_stop, until it is overdue."""
        now = time.monotonic()
        if not self._stopped_as:
            self._stopped_as = status
            self._kill_at = now + limits.STOP_GRACE_SECONDS
        self.next_stop = now + limits.STOP_REPEAT_SECONDS

        # The signal goes first. Otherwise the cell would see its child end, and carry on.
        self._process.signal_stop()
        self._kill_its_processes()
        if self._call:
            self.answer({"op": "answer", "seq": self._call.seq, "stopped": True})

    def overdue(self) -> str | None:
        """Says why the kernel must be killed, if it must."""
        if time.monotonic() < self._kill_at:
            return None
        cause = "outran its budget" if self._stopped_as == "over_budget" else "was interrupted"
        return f"the cell {cause} and would not stop, so the kernel was killed"

    def outcome(self, done: reports.Done) -> Message:
        status = done.status
        if status == "stopped":
            status = self._stopped_as or "interrupted"
            self._kill_its_processes()
        if self.is_check and status in ("yielded", "finished"):
            raise ProtocolError("a check ended as only a cell can")
        if status == "finished" and not self._accepted:
            raise ProtocolError("a cell finished with no value")
        output = self._process.take_output()
        if self.is_check and self._spared:  # Jobs may have written some of it.
            self._backlog.append_line(output)
        self._process.put_back_output(self._backlog)
        output.append_line(done.value)
        return {
            "status": status,
            "output": output.to_wire(),
            "error": done.error.to_wire(),
            "wait": done.wait,
            "met": done.met and self.is_check and status == "completed",
            "pictures": done.pictures,
            "notes": done.notes,
            "ran": time.monotonic() - self._started,
        } | (self._accepted if self._accepted and status == "finished" else {})

    def unknown(self, why: str) -> Message:
        return {
            "status": "unknown",
            "why": why,
            "output": self._process.take_output().to_wire(),
            "ran": time.monotonic() - self._started,
        }

    def _count(self, method: str) -> str | None:
        """Counts a call, and returns its refusal if it is one too many."""
        if method == "local.send":
            self._sends += 1
            if self._sends > limits.SENDS_PER_CELL:
                return f"a cell may call local.send {limits.SENDS_PER_CELL} times: join the texts"
        elif method in reports.JSON_METHODS:
            self._json_calls += 1
            if self._json_calls > limits.CALLS_PER_CELL:
                return (
                    f"a cell may make {limits.CALLS_PER_CELL} calls of tools and runtime:"
                    " go on in the next cell"
                )
        return None

    def _kill_its_processes(self) -> None:
        # What an earlier job has detached meanwhile is still in its group, if it has its own.
        new = self._process.started_by_cells(self._spared)
        processes.kill({pid for pid in new if processes.group(pid) not in self._spared})


class RunningSnapshot:
    """Holds the taking or the restoring of a snapshot to its time limit."""

    def __init__(
        self, request: Message, worker: Peer, process: RunnerProcess, runner: Peer
    ) -> None:
        """Starts to take or to restore the snapshot."""
        self.restores = request["op"] == "restore"
        self._worker = worker
        self._process = process
        self._budget: float = request["budget"]
        self._next_stop = time.monotonic() + self._budget
        self._stopping = False
        # A restore that is late is of no use, but a snapshot's kernel has variables to lose.
        self._kill_at = self._next_stop + (0 if self.restores else limits.SNAPSHOT_GRACE_SECONDS)
        runner.send(request)

    @property
    def next_stop(self) -> float:
        """A snapshot that nobody waits for, as after an interrupt, must not hold up a cell."""
        is_unwanted = self._worker.closed and not self.restores
        return 0.0 if is_unwanted and not self._stopping else self._next_stop

    def stop(self) -> None:
        self._stopping = True
        self._next_stop = time.monotonic() + limits.STOP_REPEAT_SECONDS
        self._process.signal_stop()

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

    def abandon(self, why: str, by_runner: bool) -> None:
        """Tells the worker that the runner has ended. A restore that ended it is not retried."""
        self._worker.send({"op": "failed" if self.restores and by_runner else "gone", "why": why})
