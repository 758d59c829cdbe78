"""The objects by which cells hold processes: subprocess's, asyncio's and multiprocessing's.

Only they know a job's exit status and where its output goes, and which workers of a pool are idle.
The runner tells the supervisor, whose side is jobs.py.
"""

import asyncio
import functools
import io
import os
import reprlib
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from . import limits, pipes
from .early_exit import CellExit
from .loop import Loop
from .terminal import Terminal
from .wire import Message

_TURN_SECONDS = 0.01
_SAVED = ("args", "pid", "returncode", "text_mode", "encoding", "errors", "_logs")


class _Handle:
    """One process, by way of the object that a library has for it."""

    def __init__(self, process: Any) -> None:
        self.process = process
        self.reported = False  # whether the supervisor knows of it
        self.ended = False  # whether it was the runner that found that out, and not a cell

    @property
    def pid(self) -> int | None:
        pid: int | None = self.process.pid
        return pid

    def command(self) -> str:
        raise NotImplementedError

    def status(self) -> int | None:
        """Returns the exit status as far as the object knows it."""
        status: int | None = self.process.returncode
        return status

    def poll(self) -> bool:
        """Finds out whether the process has ended, and keeps it from blocking on its output."""
        raise NotImplementedError

    def output(self) -> bytes:
        """Returns the end of the output of a process that has ended."""
        return b""

    def is_collected(self) -> bool:
        return self.status() is not None and not self.ended


class _Popen(_Handle):
    def __init__(self, process: "subprocess.Popen[Any]") -> None:
        super().__init__(process)
        self._threads = set(threading.enumerate())
        self._in_thread = threading.current_thread() is not threading.main_thread()
        self._pipes: dict[IO[Any], pipes.Pipe] = {}

    @property
    def pid(self) -> int | None:
        return getattr(self.process, "pid", None)

    def command(self) -> str:
        return _describe(self.process.args)

    def poll(self) -> bool:
        if self.process.poll() is not None:
            return True
        for pipe in self._own_pipes():
            pipe.unblock()
        return False

    def output(self) -> bytes:
        ends = []
        if not self._in_thread and self._threads.issuperset(threading.enumerate()):
            ends += [pipe.settle() for pipe in self._own_pipes()]  # No thread can be reading them.
        for path in filter(os.path.isfile, self.process._logs):
            with open(path, "rb", 0) as log:
                ends.append(pipes.tail(log.fileno()))
        return b"\n".join(filter(None, ends))

    def _own_pipes(self) -> list[pipes.Pipe]:
        streams = [stream for stream in own_streams(self.process).values() if not stream.closed]
        return [self._pipes.setdefault(stream, pipes.Pipe(stream)) for stream in streams]


class _Asyncio(_Handle):
    def command(self) -> str:
        return _describe(self.process._transport.get_extra_info("subprocess").args)

    def poll(self) -> bool:
        for reader in self._readers():
            reader._limit = limits.PIPE_BYTES // 2  # It stops reading at twice that.
            reader._maybe_resume_transport()
        if self.process._loop.is_closed():  # Its watcher takes the status, and can tell nobody.
            return self.process._transport._proc.poll() is not None
        return self.status() is not None

    def output(self) -> bytes:
        ends = [pipes.end_of(reader._buffer) for reader in self._readers()]
        return b"\n".join(filter(None, ends))

    def _readers(self) -> list[Any]:
        return [reader for reader in (self.process.stdout, self.process.stderr) if reader]


class _Multiprocessing(_Handle):
    def __init__(self, process: Any) -> None:
        super().__init__(process._popen)  # It outlasts Process.close.
        self._name: str = process.name

    def command(self) -> str:
        return f"multiprocessing's {self._name}"

    def poll(self) -> bool:
        return self.process.poll() is not None


class _Pool(_Handle):
    """The tasks that a pool has yet to finish. One of its workers stands for them."""

    def __init__(self, worker: Any, tasks: dict[Any, Any]) -> None:
        super().__init__(worker)
        self._pid: int = worker.pid
        self._tasks = tasks

    @property
    def pid(self) -> int:
        return self._pid

    def command(self) -> str:
        return "the tasks of a process pool"

    def status(self) -> None:
        return None

    def poll(self) -> bool:
        return not self._tasks


# The hooks are in place before any kernel is forked, so this cannot belong to an instance.
_open: dict[int, _Handle] = {}  # by the id of the library's object


def install_hooks() -> None:
    """Has each new subprocess noted. The kernel would take a later hook for a cell's patch."""
    popen: Any = subprocess.Popen
    get_handles = popen._get_handles
    of_asyncio: Any = asyncio.subprocess.Process
    init = of_asyncio.__init__

    @functools.wraps(get_handles)
    def on_popen(self: Any, stdin: Any, stdout: object, stderr: object) -> object:
        for other in list(_open.values()):
            if stdin is not None and isinstance(other, _Popen):
                _pass_on(other.process, stdin)
        names = [getattr(output, "name", None) for output in (stdout, stderr)]
        self._logs = sorted({os.path.abspath(name) for name in names if isinstance(name, str)})
        caller = sys._getframe(1).f_back
        if not (caller and caller.f_globals.get("__name__") == "asyncio.unix_events"):
            _add(_Popen(self))  # To poll one of asyncio's would take the status from its loop.
        return get_handles(self, stdin, stdout, stderr)

    @functools.wraps(init)
    def on_asyncio(self: Any, *args: object) -> None:
        init(self, *args)
        _add(_Asyncio(self))

    popen._get_handles = on_popen
    of_asyncio.__init__ = on_asyncio
    for kind in popen, of_asyncio:
        kind.terminate = _noting_termination(kind.terminate)
        kind.kill = _noting_termination(kind.kill)


def _noting_termination(method: Callable[[Any], None]) -> Callable[[Any], None]:
    @functools.wraps(method)
    def terminate(self: Any) -> None:
        self._terminated = True
        method(self)

    return terminate


def own_streams(process: object) -> dict[str, IO[Any]]:
    """Returns a Popen's pipes by name, but none that is another process's input."""
    streams = {name: getattr(process, name, None) for name in ("stdout", "stderr")}
    passed_on = getattr(process, "_passed_on", ())
    return {name: stream for name, stream in streams.items() if stream and name not in passed_on}


def _pass_on(process: Any, stdin: object) -> None:
    for name, stream in own_streams(process).items():
        if not stream.closed and stdin in (stream, stream.fileno()):
            process._passed_on = (*getattr(process, "_passed_on", ()), name)


def _add(handle: _Handle) -> None:
    for key, other in list(_open.items()):  # A cell may run any number, one after another.
        if not other.reported and other.is_collected():
            _open.pop(key, None)
    _open[id(handle.process)] = handle


class Handles:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._awaited: list[_Handle] = []

    def wait_for(self, processes: Iterable[Any]) -> None:
        """Takes what a cell's wait is for. One that has ended before is told of again."""
        self._awaited = []
        with suppress(Exception):  # The cell's clean-up may have closed one.
            handles = [handle for handle in map(_handle_of, processes) if handle.pid]
            self._awaited = [_open.setdefault(id(h.process), h) for h in handles]

    def report(self, stopped: bool) -> Message:
        """Tells of the processes after a cell or a check. Those of a stopped cell are killed."""
        with suppress(Exception):  # Whatever a cell did to the objects, it keeps its kernel.
            return self._report(stopped)
        return {"processes": [], "helpers": []}  # The supervisor then looks for itself.

    def _report(self, stopped: bool) -> Message:
        helpers = _find_multiprocessing()
        collected = [h for h in list(_open.values()) if h.is_collected() and h not in self._awaited]
        self._turn_loop()
        told: list[Message] = []
        for key, handle in list(_open.items()):
            is_news = handle.reported or not (stopped or handle in collected)
            if is_news and handle.pid:
                told.append(self._tell(handle, handle in collected))
            if handle.ended or not handle.reported:
                _open.pop(key, None)
        for process in [process for process in told if process["output"]][: -limits.JOB_OUTPUTS]:
            process["output"] = ""
        return {"processes": told[: limits.JOBS], "helpers": helpers}

    def any_running(self) -> bool:
        return bool(_running())

    def tend(self) -> list[int]:
        """Is called again and again between cells. Returns the pids of those that just ended."""
        self._turn_loop()
        return [handle.pid for handle in _running() if handle.pid and _has_ended(handle)]

    def _tell(self, handle: _Handle, collected: bool) -> Message:
        handle.reported = True
        ended = _has_ended(handle)
        return {
            "pid": handle.pid,
            "command": handle.command()[: limits.COMMAND_CHARS],
            "awaited": handle in self._awaited,
            "terminated": hasattr(handle.process, "_terminated"),
            "ended": ended,
            "collected": collected,
            "status": handle.status() if ended else None,
            "output": _output(handle) if ended else "",
        }

    def _turn_loop(self) -> None:
        """Lets asyncio read its processes' output and see them end, unless a task would run too."""
        if (
            any(isinstance(h, _Asyncio) for h in list(_open.values()))
            and not self._loop.unfinished()
        ):
            with suppress(Exception, CellExit):  # A cell has closed the loop, or is being stopped.
                self._loop.finish(asyncio.sleep(_TURN_SECONDS))


def _running() -> list[_Handle]:
    return [handle for handle in list(_open.values()) if handle.reported and not handle.ended]


def _has_ended(handle: _Handle) -> bool:
    with suppress(Exception):  # A cell can do anything to the object.
        handle.ended = handle.ended or handle.poll()
    return handle.ended


def _output(handle: _Handle) -> str:
    with suppress(Exception):  # The disk may be full, or the log gone.
        terminal = Terminal()
        terminal.write(handle.output())
        return terminal.text()
    return ""


def _describe(args: Any) -> str:
    if isinstance(args, str | bytes | os.PathLike):
        return os.fsdecode(args)
    words = [os.fsdecode(word) for word in args]
    return words[-1] if words[-2:-1] == ["-c"] and words[0].endswith("sh") else shlex.join(words)


def _find_multiprocessing() -> list[int]:
    """Opens a handle for each of its processes and busy pools. Returns the pids of its helpers."""
    module = sys.modules.get("multiprocessing.process")
    if not module:
        return []
    helpers = []
    for workers, tasks in _pools():
        helpers += [worker.pid for worker in workers]
        if workers and tasks:
            _open.setdefault(id(tasks), _Pool(workers[0], tasks))
    for child in list(module._children):
        if "Manager-" in child.name or "PoolWorker-" in child.name:
            helpers.append(child.pid)
        elif child.pid not in helpers and child._popen.returncode is None:
            _open.setdefault(id(child._popen), _Multiprocessing(child))
    return [pid for pid in helpers if pid]


def _pools() -> Iterator[tuple[list[Any], dict[Any, Any]]]:
    """Yields each pool's workers and unfinished tasks, as the thread that manages it has them."""
    for thread in threading.enumerate():
        has = vars(thread).copy()
        if "pending_work_items" in has:  # concurrent.futures, and joblib's copy of it
            yield list((has.get("processes") or {}).values()), has["pending_work_items"]
        elif getattr(has.get("_target"), "__qualname__", "") == "Pool._handle_workers":
            tasks, _, _, _, _, workers, *_ = has["_args"]
            yield [worker for worker in list(workers) if hasattr(worker, "pid")], tasks


def named_by(until: object) -> tuple[object, ...]:
    """Returns the processes that the `until` of runtime.wait names, if it names only processes."""
    given: tuple[Any, ...] = tuple(until) if isinstance(until, list | tuple | set) else (until,)
    if not all(map(_kind_of, given)):
        return ()
    for process in given:
        if process.pid is None:
            raise ValueError(f"runtime.wait: {reprlib.repr(process)} has not been started")
        if getattr(process, "lost", False):
            process.poll()  # which raises
    return given


def _kind_of(process: object) -> Callable[[Any], _Handle] | None:
    base = getattr(sys.modules.get("multiprocessing.process"), "BaseProcess", ())
    kinds: list[tuple[Any, Callable[[Any], _Handle]]] = [
        (subprocess.Popen, _Popen),
        (asyncio.subprocess.Process, _Asyncio),
        (base, _Multiprocessing),
    ]
    return next((kind for theirs, kind in kinds if isinstance(process, theirs)), None)


def _handle_of(process: Any) -> _Handle:
    kind = _kind_of(process)
    assert kind
    return kind(process)


def popen_state(process: object) -> dict[str, Any]:
    return {name: getattr(process, name, None) for name in _SAVED}


def ended_popen(kind: type, state: dict[str, Any], unread: dict[str, bytes]) -> Any:
    """Stored pickles call it."""
    process: Any = object.__new__(kind)
    vars(process).update(state, stdin=None, stdout=None, stderr=None)
    vars(process).update(_input=None, _communication_started=False)
    process._waitpid_lock = threading.Lock()
    for name, content in unread.items():
        stream: Any = pipes.holding(content, None)
        if process.text_mode:
            stream = io.TextIOWrapper(stream, process.encoding, process.errors)
        setattr(process, name, stream)
    return process
