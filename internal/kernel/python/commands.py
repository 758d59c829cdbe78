"""Runs a command for `workspace.run`, and leaves nothing of one that runs out of time."""

import asyncio
import math
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NoReturn

from . import api, limits, processes
from .results import Result, printable
from .terminal import Terminal

Command = str | Sequence[api.Path]

_POLL_SECONDS = 0.05
_LINGER_SECONDS = 0.2  # for what a command's helpers, such as tee, write after it has exited
_MARK = "DORMOUSE_COMMAND"  # in the environment, where even a daemon keeps it

# `pytest | tail` must fail if pytest does. Bash's pipefail would fail `git log | head` too, for its
# SIGPIPE, and would change what `a | b && c` does.
_AT_EXIT = """{ set -- $? "${PIPESTATUS[@]}"; [ $1 = 0 ] && [ ${!#} = 0 ] &&
[[ $BASH_COMMAND != exit* ]] && for s; do [ $s = 0 ] || [ $s = 141 ] || exit $s; done
exit $1; } 2>/dev/null"""


class Completed(Result):
    """A command that has ended. It is true if the command succeeded."""

    def __init__(self, returncode: int, output: str, timed_out: bool) -> None:
        self.returncode = returncode
        self.output = output
        self.timed_out = timed_out

    @property
    def stdout(self) -> NoReturn:
        """Two pipes would lose the order of the streams, so neither can be had alone."""
        raise AttributeError(
            "the result of workspace.run has both streams in .output, in order. To keep one apart,"
            " end the command with 2>FILE, or use subprocess.run"
        )

    stderr = stdout

    @property
    def ok(self) -> bool:
        return self.returncode == 0

    def __bool__(self) -> bool:
        return self.ok

    def __contains__(self, text: str) -> bool:
        return text in self.output

    def __repr__(self) -> str:
        status = super().__repr__()
        return self.output.removesuffix("\n") + "\n" + status if self.output else status


def arguments(command: Command) -> list[str]:
    import shutil

    if not command:
        raise ValueError("the command is empty")
    if not isinstance(command, str):
        return [
            os.fsdecode(a) if isinstance(a, bytes) else format(a) for a in command
        ]  # See Lines.
    bash = shutil.which("bash")
    # With a trap, Bash would stay beside even a single command, where `pkill -f` would find it.
    if not bash or "|" not in command:
        return [bash or "/bin/sh", "-c", command]
    return [bash, "-c", f'trap "$1" EXIT; shift; {command}', "bash", _AT_EXIT]


def new_mark() -> str:
    """Returns what tells one command's processes from all others."""
    return os.urandom(8).hex()


def environment(added: Mapping[str, object] | None, mark: str) -> dict[str, str]:
    given = {name: f"{value}" for name, value in (added or {}).items()}
    # A Python that is killed would lose what it has buffered.
    return {"PYTHONUNBUFFERED": "1", **os.environ, **given, _MARK: mark}


def run(
    command: Command,
    timeout: float | None,
    left: float,
    cwd: api.Path | None,
    env: Mapping[str, object] | None,
    stdin: str | bytes | None,
) -> Completed:
    """`left` is what is left of the cell's budget."""
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError(f"workspace.run: timeout must be seconds above 0, not {timeout!r}")
    most = max(left - limits.COMMAND_MARGIN_SECONDS, left * 0.75, 0)
    seconds = min(timeout or math.inf, most)
    terminal = Terminal(side=limits.COMMAND_BYTES // 2)
    mark = new_mark()
    with _standard_input(stdin) as source:
        process = subprocess.Popen(
            arguments(command),
            cwd=cwd,
            env=environment(env, mark),
            stdin=source,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # so that its `kill 0` spares the kernel
        )
    assert process.stdout
    with process.stdout as pipe:
        try:
            with _dying_with_kernel(process.pid):
                _wait(process, pipe, terminal, time.monotonic() + seconds)
        finally:
            timed_out = process.poll() is None
            if timed_out:
                kill(process, mark)
        is_held = not _read(pipe, terminal, time.monotonic() + _LINGER_SECONDS)
        if is_held:  # Its next write to a closed pipe would kill whatever holds it.
            subprocess.run("{ cat <&3 & } 3<&0", shell=True, stdin=pipe)

    status = (
        _out_of_time(seconds, seconds == most) if timed_out else describe_status(process.returncode)
    )
    if process.returncode and _is_server_kept_waiting():
        status += (
            "; your asyncio server cannot answer while workspace.run waits, unless you write"
            " `await asyncio.to_thread(workspace.run, command)`"
        )
    if is_held:
        status += "; what it left in the background prints to the cell's output"
    done = Completed(process.returncode, terminal.text(), timed_out)
    view = f"[{status}]"
    call = f"workspace.run({printable(repr(command))[:200]})"
    if not done:
        ending = f" Its output ends:\n{done.output.rstrip()[-400:]}" if done.output else ""
        return done.viewed_as(view, f"{call} failed: {status}.{ending}")
    if terminal.is_cut():
        return done.viewed_as(view, f"{call} printed too much to keep all: send it to a file.")
    return done.viewed_as(view)


@contextmanager
def _standard_input(data: str | bytes | None) -> Iterator[IO[bytes] | int]:
    if data is None:
        yield subprocess.DEVNULL
        return
    import tempfile

    with tempfile.TemporaryFile() as file:  # A pipe could fill while the command's output does.
        file.write(data.encode(errors="surrogateescape") if isinstance(data, str) else data)
        file.seek(0)
        yield file


@contextmanager
def _dying_with_kernel(group: int) -> Iterator[None]:
    """Has a process group killed if this process is, which closes the watcher's input."""
    script = f"read line; kill -s KILL -- -{group}"
    with subprocess.Popen(
        script, shell=True, stdin=subprocess.PIPE, start_new_session=True
    ) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def _wait(
    process: "subprocess.Popen[bytes]", pipe: IO[bytes], terminal: Terminal, deadline: float
) -> None:
    """Reads until the command exits, which may be before or after its pipe is closed."""
    while process.poll() is None and time.monotonic() < deadline:
        if _read(pipe, terminal, min(time.monotonic() + _POLL_SECONDS, deadline)):
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)


def _read(pipe: IO[bytes], terminal: Terminal, deadline: float) -> bool:
    """Reads until the deadline, or else to the pipe's end, and says whether it came to that."""
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while selector.select(deadline - time.monotonic()):
            data = os.read(pipe.fileno(), 1 << 20)
            terminal.write(data)
            if not data or time.monotonic() >= deadline:
                return not data
    return False


def _is_server_kept_waiting() -> bool:
    """Says whether a server in this thread's event loop has a connection yet to accept."""
    with suppress(RuntimeError, AttributeError):  # The thread has no loop, or one such as uvloop's.
        loop: Any = asyncio.get_event_loop()
        readers = [key.data[0] for key, _ in loop._selector.select(0)]
        return any(reader and reader._callback == loop._accept_connection for reader in readers)
    return False


def kill(process: "subprocess.Popen[bytes]", mark: str) -> None:
    """Kills a command with all that it has started, and waits for its end."""
    tree: set[int] = set()
    if process.poll() is None:  # Otherwise its id may be another's by now.
        tree = processes.descendants(root=process.pid)  # before the kill makes orphans of them
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    processes.kill(tree | _marked(mark))
    process.wait()


def _marked(mark: str) -> set[int]:
    """Finds the daemons that a command has made, where there is a /proc."""
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else []):
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
            if f"{_MARK}={mark}".encode() in file.read():
                found.add(int(pid))
    return found


def describe_status(code: int) -> str:
    if code < 0:
        return f"killed by signal {-code}, {signal.strsignal(-code)}"
    return f"exit status {code}"


def _out_of_time(seconds: float, by_budget: bool) -> str:
    why = ", as the cell's budget is nearly spent. Use" if by_budget else ". Give more, or use"
    return (
        f"timed out and killed after {seconds:.3g} s{why} workspace.start(command) for what takes"
        " longer than a cell may"
    )
