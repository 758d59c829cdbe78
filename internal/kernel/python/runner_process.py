"""The runner as the supervisor controls it: its process, its output and its channel."""

import fcntl
import os
import signal
import socket
import sys
import termios
import threading
import time
from contextlib import suppress
from typing import NoReturn

from . import processes, wire
from .connection_log import ConnectionLog
from .memory import Memory
from .output import Excerpt
from .quota import Quota
from .runner import Runner
from .terminal import Terminal

_KILL_WAIT_SECONDS = 2.0


class RunnerProcess:
    def __init__(self, pid: int, channel: socket.socket, output_pipe: int) -> None:
        self.channel = channel
        self.output_pipe = output_pipe
        self.exit_code: int | None = None
        self.orphans: dict[int, int] = {}  # the exit statuses of those that were reaped, by pid
        self.quota = Quota(pid)
        self.memory = Memory(pid)
        self.connections = ConnectionLog()
        self._pid = pid
        self._output = Terminal()
        self._killed = False

    @classmethod
    def fork(cls) -> "RunnerProcess":
        ours, theirs = socket.socketpair()
        output_read, output_write = os.pipe()
        lifeline_read, lifeline_write = os.pipe()
        broker_end, runner_end = socket.socketpair()
        pid = os.fork()
        if pid == 0:
            ours.close()
            broker_end.close()
            os.close(output_read)
            os.close(lifeline_write)
            _become_runner(theirs, runner_end, output_write, lifeline_read)
        theirs.close()
        runner_end.close()
        os.close(lifeline_read)
        os.set_blocking(output_read, False)
        processes.adopt_orphans()
        # Both write ends stay open here: the lifeline's by design, and the output's so that the
        # pipe never reads as ended, which would spin the selector.
        process = cls(pid, ours, output_read)
        threading.Thread(
            target=process._run_broker, args=(broker_end, output_write), daemon=True
        ).start()
        return process

    def _run_broker(self, runner: socket.socket, output: int) -> None:
        with suppress(ImportError):  # Without ctypes the runner cannot be confined either.
            from . import broker

            broker.serve(runner, self.started_by_cells, self.quota, self.connections, output)

    def read_output(self, size: int = 1 << 16) -> None:
        with suppress(BlockingIOError):
            self._output.write(os.read(self.output_pipe, size))

    def take_output(self) -> Excerpt:
        """Returns what was written up to now, even if something is still writing."""
        waiting = fcntl.ioctl(self.output_pipe, termios.FIONREAD, bytes(4))
        self.read_output(int.from_bytes(waiting, sys.byteorder))
        output = self._output.excerpt()
        self._output = Terminal()
        return output

    def peek_output(self) -> Excerpt:
        output = self.take_output()
        self.put_back_output(output)
        return output

    def put_back_output(self, output: Excerpt) -> None:
        """Follows take_output, with nothing read in between."""
        self._output = Terminal(output)

    def started_by_cells(self, spared: frozenset[int] = frozenset()) -> set[int]:
        """Returns the processes that cells have started."""
        return processes.descendants(spared) - {self._pid}

    def roots(self) -> set[int]:
        return processes.roots(self._pid)

    def signal_stop(self) -> None:
        if self.exit_code is None:
            os.kill(self._pid, wire.STOP_SIGNAL)
            os.kill(self._pid, signal.SIGCONT)  # The quota's pause must not use up its grace.

    def reap(self) -> bool:
        """Collects the children that have exited, and says whether any is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._pid:
                self.exit_code = os.waitstatus_to_exitcode(status)
            else:
                self.orphans[pid] = os.waitstatus_to_exitcode(status)

    def kill_all(self) -> None:
        """Kills the runner and everything that cells have started, and waits for them."""
        if self._killed:
            return
        self._killed = True
        everyone = processes.descendants()  # Before the kill makes orphans of them.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)
        processes.kill(everyone)
        deadline = time.monotonic() + _KILL_WAIT_SECONDS
        while self.reap() and time.monotonic() < deadline:
            time.sleep(0.001)
            processes.kill(processes.descendants())

    def exit_reason(self) -> str:
        if self.memory.verdict:
            return self.memory.verdict
        if self.exit_code is None:
            return "Python stopped answering"
        if self.exit_code >= 0:
            return f"Python exited with status {self.exit_code}"
        if self.exit_code == -signal.SIGKILL:
            return "Python was killed (SIGKILL), perhaps for lack of memory"
        return f"Python died of signal {-self.exit_code} ({signal.strsignal(-self.exit_code)})"


def _become_runner(
    channel: socket.socket, broker: socket.socket, output: int, lifeline: int
) -> NoReturn:
    try:
        os.setsid()  # A cell that signals its process group must not hit the supervisor.
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        _die_with_supervisor(lifeline)
        Runner(channel, broker).serve()
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
    finally:
        # Never back into the supervisor's code, and never waiting for a cell's threads.
        os._exit(1)


def _die_with_supervisor(lifeline: int) -> None:
    """Has the system kill this process group when the pipe's other end closes.

    That works even while a cell is deep in C code, and unlike PR_SET_PDEATHSIG it takes the cell's
    children too. Elsewhere, the runner exits when it next finds its channel closed.
    """
    processes.kill_group_on_close(lifeline, os.getpid())
