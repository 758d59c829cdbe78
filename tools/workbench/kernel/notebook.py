"""Holds the variables and runs the cells, one at a time, on the main thread."""

import builtins
import inspect
import os
import signal
import socket
import sys
import threading
from types import CodeType, CoroutineType, ModuleType

from . import api, forking, habits, hints, imports, limits, rewrite, tracebacks, unwrap
from .ends import Ends
from .figures import Figures
from .halt import Halt
from .host import Host
from .loop import Loop
from .magic_syntax import MAGIC
from .magics import Magics
from .streams import Streams
from .wire import STOP_SIGNAL, Message


class Notebook:
    def __init__(self, channel: socket.socket) -> None:
        # Cells run in __main__, where pickle and multiprocessing look for what they define.
        self._main = ModuleType("__main__")
        self.namespace = vars(self._main)
        self.halt = Halt(self.namespace)
        self.host = Host(channel, self.halt)
        self.api = {"local": api.Local(self.host), "runtime": api.Runtime(self.host, self.halt)}
        self.loop = Loop()
        self._streams = Streams()
        self._pid = os.getpid()
        self._workspace = ""
        self._value = Ends()
        self._notes: list[str] = []  # on the running cell
        self._names: tuple[str, ...] = ()  # the globals that it mentions

    def open(self, workspace: str) -> None:
        self._workspace = workspace
        self._magics = Magics(workspace, self._notes)
        self._figures = Figures(workspace, self._notes)
        self._figures.install()
        imports.provide(self.api)
        forking.prefer_fork()
        self._builtins = {
            **self.api,
            "display": self._display,
            MAGIC: self._magics,
            rewrite.SHOW: self._show,
        }
        vars(builtins).update(self._builtins)
        sys.modules["__main__"] = self._main
        signal.signal(STOP_SIGNAL, self.halt.on_signal)

    def run(self, source: str) -> Message:
        self._restore()
        threads, tasks = set(threading.enumerate()), self.loop.unfinished()
        with self.host.taking_calls():
            error = self._execute(source)
            self.loop.settle(self.halt.tasks)
        if not self.halt.stopped:
            self.halt.stoppable(self._figures.end_cell)
        self._magics.end_cell()
        self._streams.flush()

        status, notes = self._judge(error)
        notes += self._api_notes() + list(dict.fromkeys(self._notes))
        if status == "stopped" and (left := set(threading.enumerate()) - threads):
            notes.append(f"A stop does not end threads: {len(left)} of this cell's may still run.")
        if unfinished := self.loop.unfinished() - tasks:
            notes.append(
                f"This cell left {len(unfinished)} asyncio task(s) unfinished."
                " They run only while a later cell awaits something."
            )
        traceback = tracebacks.describe(error) if error is not None and status == "raised" else ""
        wait = self.halt.wait
        self.halt.reset()
        return {
            "op": "done",
            "status": status,
            "value": self._value.to_wire(),
            "error": Ends.of(traceback).to_wire(),
            "wait": wait,
            "notes": [note[: limits.NOTE_CHARS] for note in notes[: limits.NOTES]],
        }

    def _restore(self) -> None:
        """Puts back what the kernel needs and the last cell may have changed."""
        self._value = Ends()
        self._names = ()
        self._notes.clear()
        self._figures.begin_cell()
        self._streams.restore()
        self.loop.restore()
        signal.signal(STOP_SIGNAL, self.halt.on_signal)
        vars(builtins).update(self._builtins)
        # Import's cached listing misses a module written in the same tick of the file system.
        sys.path_importer_cache.pop(self._workspace, None)

    def _execute(self, source: str) -> BaseException | None:
        """Runs a cell, and returns the exception that ended it."""
        try:
            code = self._compile(source)
            self._names = code.co_names
            if not code.co_flags & inspect.CO_COROUTINE:
                exec(code, self.namespace)  # Outside the loop, so that asyncio.run works.
                return None
            errors: list[BaseException] = []
            self.loop.run(self._await(code, errors))
            return errors[0] if errors else None
        except BaseException as error:
            return error
        finally:
            if os.getpid() != self._pid:
                os._exit(0)  # A fork of the cell has run off its end.

    def _compile(self, source: str) -> CodeType:
        filename = tracebacks.register(source)
        tree, python = unwrap.parse(source, filename, self._notes)
        habits.allow(tree)
        return rewrite.compile_cell(tree, python, filename)

    async def _await(self, code: CodeType, errors: list[BaseException]) -> None:
        try:
            await eval(code, self.namespace)
        except BaseException as error:  # A task would replace a cancellation, and re-raise an exit.
            errors.append(error)

    def _show(self, value: object) -> None:
        if inspect.iscoroutine(value):
            api.watch(value)
        if value is not None and not self._figures.show(value):
            self._value = Ends.of(repr(value))

    def _display(self, *values: object, **_: object) -> None:
        for value in values:
            if not self._figures.show(value):
                print(repr(value))

    def _judge(self, error: BaseException | None) -> tuple[str, list[str]]:
        """Returns the cell's status, and notes on what the status leaves out."""
        if self.halt.wait or self.halt.stopped:
            notes = [] if self.halt.wait else hints.for_stop(error)
            if self.halt.wait and self.halt.stopped:
                notes.append("The clean-up after runtime.wait was stopped before it finished.")
            if isinstance(error, Exception):
                notes.append(f"The cell's clean-up raised an error:\n{tracebacks.describe(error)}")
            return "yielded" if self.halt.wait else "stopped", notes
        if isinstance(error, SystemExit) and error.code in (None, 0):
            return "completed", ["exit() ended the cell. The kernel and its variables remain."]
        if error is None:
            return "completed", []
        return "raised", hints.for_error(error, self._workspace)

    def _api_notes(self) -> list[str]:
        notes = [
            f"{name}(...) was never awaited, so it did nothing. Write: await {name}(...)"
            for name in api.never_awaited()
        ]
        notes += [
            f"`{name}` holds a call that has not run. To run it, write: {name} = await {name}"
            for name in self._names
            if type(value := self.namespace.get(name)) is CoroutineType
            and inspect.getcoroutinestate(value) == inspect.CORO_CREATED
        ]
        return notes + [
            f"Your variable `{name}` hides the built-in one. `del {name}` brings that back."
            for name, builtin in self.api.items()
            if self.namespace.get(name, builtin) is not builtin
        ]
