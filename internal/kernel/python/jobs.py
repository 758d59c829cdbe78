"""Follows the jobs: the processes that cells have left running. jobs.go is the worker's side.

A job keeps its kernel, from the end of its cell until a worker has recorded how it ended. The
runner says what became of those that it has objects for, and the supervisor looks for the rest.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from . import limits, processes, reports
from .output import Excerpt
from .runner_process import RunnerProcess
from .running import RunningCell
from .wire import Message, Peer

# Libraries start these again by themselves.
_HELPERS = (
    "multiprocessing.resource_tracker",
    "multiprocessing.forkserver",
    "loky.backend.resource_tracker",
    "torch/_inductor/compile_worker",
    "torch_shm_manager",
)


@dataclass
class _Job:
    pid: int
    command: str
    deadline: float
    began: float = field(default_factory=time.time)
    told: reports.Process | None = None  # what the runner last said of it
    ended_at: float = math.inf
    status: int | None = None
    overdue: bool = False

    @property
    def has_ended(self) -> bool:
        return self.ended_at < math.inf

    def end(self) -> None:
        self.ended_at = min(self.ended_at, time.monotonic())

    def to_wire(self) -> Message:
        told = self.told or reports.Process(self.pid)
        return {
            "pid": self.pid,
            "command": self.command[: limits.COMMAND_CHARS],
            "began": self.began,
            "awaited": told.awaited,
            "terminated": told.terminated,
            "collected": told.collected,
            "exit_status": self.status if told.status is None else told.status,
            "output": told.output,
            "overdue": self.overdue,
        }


class _Report(NamedTuple):
    """What the last outcome told."""

    cell: str = ""
    ended: Sequence[int] = ()
    printed: int = 0  # in bytes
    kills: int = 0  # the notes on what was killed for lack of memory


class Jobs:
    def __init__(self, process: RunnerProcess) -> None:
        self._process = process
        self._jobs: dict[int, _Job] = {}
        self._reported = _Report()
        self.released = False  # The kernel may end with its jobs, unless another cell comes.
        self._watchers: list[Peer] = []
        self._next_look = 0.0
        self._lifelines = processes.Lifelines()

    def report(self, cell: RunningCell, done: reports.Done) -> Message:
        """Returns the jobs as a cell or a check has left them, for its outcome."""
        ended = self._update(done)
        brief: list[_Job] = []
        if cell.is_check and ended:  # What a job leaves behind takes its place, with no more time.
            self._admit(done, min(job.deadline for job in ended))
        elif not cell.is_check:
            self.released = False
            if done.status != "stopped":  # Otherwise the cell's processes are being killed.
                self._admit(done, time.monotonic() + cell.job_limit)
                brief = self._began_and_ended(done)
        self._process.orphans.clear()
        printed = self._process.peek_output() if cell.is_check and ended else Excerpt()
        kills = self._process.memory.notes() if cell.is_check and ended else []
        refusals = self._process.connections.notes() if cell.is_check and ended else []
        self._reported = _Report(cell.id, [job.pid for job in ended], printed.size, len(kills))
        self._lifelines.tie(self._process.started_by_cells() if self._jobs else set())
        self._answer_watchers()
        return {
            "running": [job.to_wire() for job in self._running()],
            "ended": [job.to_wire() for job in ended],
            "brief": [job.to_wire() for job in brief[: limits.JOBS]],
            "printed": _with_lines(printed, kills + refusals).to_wire(),
        }

    def acknowledge(self, cell: str, is_busy: bool) -> None:
        """Forgets the ends that an outcome told of. Until now, each outcome has repeated them."""
        if cell != self._reported.cell:
            return
        for pid in self._reported.ended:
            del self._jobs[pid]
        self._process.memory.forget_notes(self._reported.kills)
        if not is_busy and 0 < self._reported.printed == self._process.peek_output().size:
            self._process.take_output()  # The next cell need not show it again.
        self._reported = _Report()

    def forget(self) -> None:
        """Follows the death of the runner, and so of every job."""
        self._jobs.clear()
        self._reported = _Report()
        self._answer_watchers()

    def note_ends(self, pids: list[int]) -> None:
        for pid in self._jobs.keys() & pids:
            self._jobs[pid].end()
        self._answer_watchers()

    def watch(self, worker: Peer) -> None:
        """Answers the worker as soon as a job has ended, or if there is none."""
        self._watchers = [w for w in self._watchers if not w.closed] + [worker]
        self._answer_watchers()

    def look(self) -> float:
        """Finds the jobs that have ended and kills the overdue. Returns when to look again."""
        now = time.monotonic()
        running = self._running()
        if not running:
            return math.inf
        if now >= self._next_look:
            self._next_look = now + processes.LOOK_SECONDS
            for job in running:
                if now >= job.deadline:
                    self._kill(job)
            self._find_ends([job for job in running if not job.told or job.overdue])
            self._answer_watchers()
        return self._next_look

    def keep_until(self) -> float:
        """Returns the time before which the kernel may not end."""
        if self.released or not self._jobs:
            return 0.0
        return max(job.ended_at for job in self._jobs.values()) + limits.UNACKNOWLEDGED_SECONDS

    def _running(self) -> list[_Job]:
        return [job for job in self._jobs.values() if not job.has_ended]

    def _update(self, done: reports.Done) -> list[_Job]:
        """Takes in what the runner has said, and returns the jobs that have ended."""
        told = {process.pid: process for process in done.processes}
        for job in self._jobs.values():
            job.told = told.get(job.pid, job.told if job.has_ended else None)
            if job.told and job.told.ended:
                job.end()
        self._find_ends([job for job in self._running() if not job.told])
        return [job for job in self._jobs.values() if job.has_ended]

    def _find_ends(self, among: list[_Job]) -> None:
        if not among:
            return
        alive = processes.alive({job.pid for job in among})
        self._process.reap()
        for job in among:
            if job.pid not in alive:
                job.status = self._process.orphans.pop(job.pid, None)
                job.end()

    def _kill(self, job: _Job) -> None:
        job.overdue = True
        if job.pid in self._process.roots():
            processes.kill({job.pid} | processes.descendants(root=job.pid))
        else:  # The runner may name any pid.
            job.end()

    def _admit(self, done: reports.Done, deadline: float) -> None:
        found = {p.pid: _Job(p.pid, p.command, deadline, told=p) for p in done.processes}
        for pid in sorted(self._process.roots() - {*found, *self._jobs, *done.helpers}):
            command = processes.command_line(pid)
            # A bare cat only relays another's output, as workspace.run has it do.
            if command != "cat" and not any(helper in command for helper in _HELPERS):
                found[pid] = _Job(pid, command, deadline)
        for pid, job in found.items():
            if len(self._jobs) < limits.JOBS and not (job.told and job.told.ended):
                self._jobs.setdefault(pid, job)

    def _began_and_ended(self, done: reports.Done) -> list[_Job]:
        """Returns the processes that were over before their cell was, which may mean to wait."""
        jobs = [_Job(p.pid, p.command, 0, told=p) for p in done.processes if p.ended]
        if done.wait and done.wait["seconds"] is None and not self._jobs:
            self._process.reap()  # With os.system("typo &"), the wait would be for ever.
            failed = {pid: status for pid, status in self._process.orphans.items() if status > 0}
            jobs += [_Job(pid, f"process {pid}", 0, status=failed[pid]) for pid in failed]
        return [job for job in jobs if job.pid not in self._jobs]

    def _answer_watchers(self) -> None:
        if not self._jobs or any(job.has_ended for job in self._jobs.values()):
            for worker in self._watchers:
                worker.send({"op": "alive"})
            self._watchers.clear()


def _with_lines(output: Excerpt, notes: list[str]) -> Excerpt:
    text = "".join(f"[{note}]\n" for note in notes).encode()
    whole = Excerpt(output.kept, output.size)
    whole.append_line(Excerpt(text, len(text)))
    return whole
