"""The running cell as the supervisor sees it: its budget, its call and who waits for it."""

import time

from . import limits, processes, reports
from .child import Child
from .ends import Ends
from .peer import Peer
from .wire import Message, ProtocolError


class Cell:
    def __init__(self, request: Message, child: Child, runner: Peer) -> None:
        """Starts the cell."""
        self.id: str = request["cell"]
        self.is_check = request.get("check") is True
        self._child = child
        self._runner = runner
        self._workers: list[Peer] = []
        self._call: reports.Call | None = None
        self._seq = 0
        self._sends = 0
        self._json_calls = 0
        self._accepted: Message | None = None  # the arguments of runtime.finish
        # No model reads a check's output, so what came before it is kept for the next cell.
        self._backlog = child.take_output() if self.is_check else Ends()
        self._stopped_as: str | None = None
        self._kill_at = float("inf")
        self._spared = frozenset(child.offspring())  # such as a server from an earlier cell
        self._started = time.monotonic()
        self.next_stop: float = self._started + request["budget"]
        runner.send({"op": "check"} if self.is_check else {"op": "run", "code": request["code"]})

    def attach(self, worker: Peer) -> None:
        self._workers = [w for w in self._workers if not w.closed] + [worker]
        if self._call:
            worker.send({"op": "call", "call": vars(self._call)})

    def tell(self, message: Message) -> None:
        # Every worker, because nobody here can tell the live attempt from a zombie.
        for worker in self._workers:
            worker.send(message)

    def ask(self, call: reports.Call) -> None:
        self._seq += 1
        if self._call or call.seq != self._seq:
            raise ProtocolError("a call came out of turn")
        self._call = call
        if error := self._count(call.method):
            self.answer({"op": "answer", "seq": call.seq, "error": error})
        else:
            self.tell({"op": "call", "call": vars(call)})

    def answer(self, answer: Message) -> None:
        """Passes on the first answer to the open call, and drops any other."""
        if self._call and self._call.seq == answer["seq"]:
            if self._call.method == "runtime.finish" and not answer.keys() & {"error", "stopped"}:
                self._accepted = self._call.args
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
        self._child.signal_stop()
        self._kill_offspring()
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
            self._kill_offspring()
        if self.is_check and status in ("yielded", "finished"):
            raise ProtocolError("a check ended as only a cell can")
        if status == "finished" and not self._accepted:
            raise ProtocolError("a cell finished with no value")
        output = self._child.take_output(leave=self._backlog)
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
            "output": self._child.take_output().to_wire(),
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

    def _kill_offspring(self) -> None:
        processes.kill(self._child.offspring(self._spared))
