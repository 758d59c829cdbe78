"""Holds the variables and runs the cells, one at a time, on the main thread."""

import builtins
import inspect
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, CoroutineType, ModuleType

from . import (
    api,
    condition,
    forking,
    habits,
    hints,
    imports,
    limits,
    rewrite,
    shield,
    tracebacks,
    unwrap,
)
from .ends import Ends
from .figures import Figures
from .halt import Halt, Halted
from .host import Host
from .loop import Loop
from .magic_syntax import MAGIC
from .magics import Magics
from .patches import Patches
from .pictures import Pictures
from .runtime import Runtime
from .streams import Streams
from .tools import Tools
from .wire import STOP_SIGNAL, Message


class Notebook:
    def __init__(self, channel: socket.socket) -> None:
        # Cells run in __main__, where pickle and multiprocessing look for what they define.
        self._main = ModuleType("__main__")
        self.namespace = vars(self._main)
        self.namespace["__builtins__"] = vars(builtins)  # for the functions that a restore makes
        self.patches = Patches(self.namespace)
        self.halt = Halt(self.namespace)
        self.host = Host(channel, self.halt)
        self.local = api.Local(self.host)
        self._runtime = Runtime(self.host, self.halt)
        self.api = {
            "local": self.local,
            "runtime": self._runtime,
            "tools": Tools(self.host),
        }
        self.loop = Loop()
        self._streams = Streams()
        self._pid = os.getpid()
        self._workspace = ""
        self._value = Ends()
        self._met = False
        self._notes: list[str] = []  # on the running cell
        self._names: tuple[str, ...] = ()  # the globals that it mentions

    def open(self, workspace: str) -> None:
        self._workspace = self.local._workspace = self._runtime._workspace = workspace
        self._magics = Magics(workspace, self._notes)
        self._pictures = Pictures(workspace, self._notes)
        self._figures = Figures(self._pictures, self._notes)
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
        shield.BUILTINS.update(self._builtins)  # where a pickle's eval looks for `tools`
        sys.modules["__main__"] = self._main
        self._streams.restore()  # so that a restored variable that was sys.stdout still is
        signal.signal(STOP_SIGNAL, self.halt.on_signal)

    def run(self, source: str) -> Message:
        self.namespace.pop(condition.UNTIL, None)
        return self._cell(lambda: self._execute(source), checking=False)

    def check(self) -> Message:
        return self._cell(self._check, checking=True)

    def _cell(self, body: Callable[[], None], checking: bool) -> Message:
        self._restore()
        threads, tasks = set(threading.enumerate()), self.loop.unfinished()
        with self.host.taking_calls(checking):
            error = self._attempt(body)
            if self.halt.tasks:
                self.patches.within(lambda: self.loop.settle(self.halt.tasks))
        if not self.halt.stopped:
            with suppress(Halted):
                self.halt.as_cell(self._figures.end_cell)
        self._magics.end_cell()
        self._streams.flush()

        status, notes = self._judge(error, checking)
        notes += self._api_notes(status) + list(dict.fromkeys(self._notes))
        if status == "stopped" and (left := set(threading.enumerate()) - threads):
            notes.append(f"A stop does not end threads: {len(left)} of this cell's may still run.")
        if unfinished := self.loop.unfinished() - tasks:
            notes.append(
                f"This cell left {len(unfinished)} asyncio task(s) unfinished."
                " They run only while a later cell awaits something."
            )
        traceback = tracebacks.describe(error) if error is not None and status == "raised" else ""
        how = self.halt.exit
        self.halt.reset()
        if how and how.until is not None:
            self.namespace[condition.UNTIL] = how.until
        return {
            "op": "done",
            "status": status,
            "value": self._value.to_wire(),
            "error": Ends.of(traceback).to_wire(),
            "wait": how and how.wait,
            "met": self._met,
            "pictures": self._pictures.to_wire(),
            "notes": [note[: limits.NOTE_CHARS] for note in notes[: limits.NOTES]],
        }

    def _restore(self) -> None:
        """Puts back what the kernel needs and the last cell may have changed."""
        self._value = Ends()
        self._met = False
        self._names = ()
        self._notes.clear()
        self._pictures.begin_cell()
        self._figures.begin_cell()
        self._streams.restore()
        self.loop.restore()
        signal.signal(STOP_SIGNAL, self.halt.on_signal)
        vars(builtins).update(self._builtins)
        self.namespace.setdefault("__name__", "__main__")
        self.namespace.setdefault("__builtins__", vars(builtins))  # or exec would give the kernel's
        imports.forget(self.api)
        # Import's cached listing misses a module written in the same tick of the file system.
        sys.path_importer_cache.pop(self._workspace, None)

    def _attempt(self, body: Callable[[], None]) -> BaseException | None:
        """Runs a cell, and returns the exception that ended it."""
        try:
            body()
            return None
        except BaseException as error:
            return error
        finally:
            if os.getpid() != self._pid:
                os._exit(0)  # A fork of the cell has run off its end.

    def _execute(self, source: str) -> None:
        filename = tracebacks.register(source)
        tree, python = unwrap.parse(source, filename, self._notes)
        habits.allow(tree)
        unshown = hints.unshown_sum(tree)
        code = rewrite.compile_cell(tree, python, filename)
        self._names = code.co_names
        try:
            self.patches.within(lambda: self._evaluate(code))
        finally:
            self.patches.note(tree)
        if unshown:
            self._notes += hints.for_sum(unshown, self.namespace.get(unshown))

    def _evaluate(self, code: CodeType) -> None:
        if code.co_flags & inspect.CO_COROUTINE:
            self.loop.finish(eval(code, self.namespace))
        else:
            exec(code, self.namespace)  # Outside the loop, so that asyncio.run works.

    def _check(self) -> None:
        shown = self.patches.within(
            lambda: condition.evaluate(self.namespace, self.halt, self.loop)
        )
        # No model reads a check's notes, and `lambda: tools.ci.state() == "done"` is false forever.
        if names := api.never_awaited():
            raise RuntimeError(
                f"the condition of runtime.wait never awaited {names[0]}(...): make it an"
                " `async def`, and await the call there"
            )
        if shown is not None:
            self._met, self._value = True, Ends.of(shown)

    def _show(self, value: object) -> None:
        if inspect.iscoroutine(value):
            _ = api.watch(value)
        if value is not None and not self._show_picture(value):
            self._value = Ends.of(repr(value))

    def _display(self, *values: object, **_: object) -> None:
        for value in values:
            if not self._show_picture(value) and not self._pictures.show_file(value):
                print(repr(value))

    def _show_picture(self, value: object) -> bool:
        return self._figures.show(value) or self._pictures.show(value)

    def _judge(self, error: BaseException | None, checking: bool) -> tuple[str, list[str]]:
        """Returns the cell's status, and notes on what the status leaves out."""
        if self.halt.begun:
            how = self.halt.exit
            notes = [] if how else hints.for_stop(error)
            if how and self.halt.stopped:
                notes.append(f"The clean-up after {how.call} was stopped before it finished.")
            if isinstance(error, Exception):
                notes.append(f"The cell's clean-up raised an error:\n{tracebacks.describe(error)}")
            return how.status if how else "stopped", notes
        if isinstance(error, SystemExit) and error.code in (None, 0) and not checking:
            return "completed", ["exit() ended the cell. The kernel and its variables remain."]
        if error is None:
            return "completed", []
        return "raised", hints.for_error(error, self._workspace)

    def _api_notes(self, status: str) -> list[str]:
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
        # Much code has a `tools` of its own, and that matters only once it has led to an error.
        blames_tools = status == "raised" and "tools" in self._names
        return notes + [
            f"Your variable `{name}` hides the built-in one. `del {name}` brings that back."
            for name, builtin in self.api.items()
            if self.namespace.get(name, builtin) is not builtin
            and (name != "tools" or blames_tools)
        ]
