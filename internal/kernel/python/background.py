"""Starts a command for `workspace.start`: a job with a log, whose result outlasts its kernel."""

import os
import subprocess
import sys
from collections.abc import Generator, Mapping
from contextlib import suppress
from typing import Any

from . import api, commands, handles, limits
from .terminal import Terminal

_SHOWN_CHARS = 1000
# Popen reads returncode as it polls, and handles.py to learn whether a cell has seen the end.
_READ_AS_IT_STANDS = (subprocess.__name__, handles.__name__)


class Job(subprocess.Popen[bytes], api.Savable):
    """A command in the background. `await runtime.wait(until=job)` sleeps until it has ended.

    It has .returncode, which is None while it runs, .ok, .output, .log, which is the path of all
    its output, and .kill(). If it was .lost with its kernel, it has no returncode.
    """

    lost = False
    _mark = ""  # One from a snapshot has none, and no processes.
    _kept = ""  # both ends of the log, for a host that does not have it

    def __init__(
        self,
        command: commands.Command,
        cwd: api.Path | None,
        env: Mapping[str, object] | None,
        log: str | None,
    ) -> None:
        import tempfile

        arguments = commands.arguments(command)
        if log is None:
            descriptor, log = tempfile.mkstemp(prefix="job-", suffix=".log")
            os.close(descriptor)
        self.log = os.path.abspath(log)
        os.makedirs(os.path.dirname(self.log), exist_ok=True)
        self._mark = commands.new_mark()
        with open(self.log, "wb") as file:
            super().__init__(
                arguments,
                cwd=cwd,
                env=commands.environment(env, self._mark),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that its `kill 0` spares the kernel
            )
        self.args = command if isinstance(command, str) else arguments

    @property
    def returncode(self) -> Any:
        """Popen's own would stay None until something polls."""
        if not self.lost and sys._getframe(1).f_globals.get("__name__") not in _READ_AS_IT_STANDS:
            self.poll()
        return vars(self)["returncode"]

    @returncode.setter
    def returncode(self, status: int | None) -> None:
        vars(self)["returncode"] = status

    @property
    def ok(self) -> bool:
        return self.poll() == 0

    @property
    def output(self) -> str:
        """What it has written so far, to standard output and error."""
        return self._read(limits.COMMAND_BYTES)

    def poll(self) -> int | None:
        self._require_not_lost()
        return super().poll()

    def wait(self, timeout: float | None = None) -> int:
        self._require_not_lost()
        return super().wait(timeout)

    def send_signal(self, sig: int) -> None:
        """Signals the command and all that it has started."""
        if not self.lost and self.poll() is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, sig)

    def kill(self) -> None:
        """Kills the command and all that it has started, and waits for its end."""
        if self._mark:
            commands.kill(self, self._mark)

    def __await__(self) -> Generator[Any, None, "Job"]:
        """Gives the job, still running. A model awaits every other call, and so start too."""
        yield from ()
        return self

    def __repr__(self) -> str:
        if self.lost:
            state = "was lost with its Python process, so its outcome is unknown"
        elif self.poll() is None:
            state = "is running: `await runtime.wait(until=job)` sleeps until it ends"
        else:
            state = f"has ended: {commands.describe_status(self.returncode)}"
        output = self._read(limits.OUTPUT_BYTES).rstrip()
        if len(output) > _SHOWN_CHARS:
            output = "..." + output[-_SHOWN_CHARS:]
        return f"{output}\n[job {self.pid} {state}. Its log is {self.log}]".lstrip("\n")

    def __reduce__(self) -> tuple[object, ...]:
        state = handles.popen_state(self)
        state |= {"log": self.log, "lost": state["returncode"] is None}
        state["_kept"] = self._read(limits.OUTPUT_BYTES)
        return handles.ended_popen, (Job, state, {})

    def _require_not_lost(self) -> None:
        if self.lost:
            raise ChildProcessError(
                f"the job {self.args!r} was lost with its Python process, so its outcome is"
                " unknown: its .output has what it wrote"
            )

    def _read(self, most: int) -> str:
        terminal = Terminal(side=most)
        try:
            with open(self.log, "rb") as file:
                cut = os.fstat(file.fileno()).st_size - most
                if cut > 0:
                    terminal.write(file.read(most // 2) + b"\n[truncated %d bytes]\n" % cut)
                    file.seek(cut, os.SEEK_CUR)
                terminal.write(file.read(most))
        except OSError:
            return self._kept
        return terminal.text()
