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
from typing import Any

from . import api, hints, imports, limits, parsing, results, rewrite, tracebacks, unpatched
from .background import Job
from .channel import Channel
from .early_exit import CellExit, EarlyExit
from .figures import Figures
from .handles import Handles
from .loop import Loop
from .magics import Magics
from .output import Excerpt, Streams
from .pages import Pages
from .parsing import MAGIC
from .patches import Patches
from .pictures import Pictures
from .runtime import Pending, Runtime
from .terminal import without_colour
from .tools import Tools
from .wire import STOP_SIGNAL, Message
from .workspace import Workspace


class Notebook:
    def __init__(self, connection: socket.socket) -> None:
        # Cells run in __main__, where pickle and multiprocessing look for what they define.
        self._main = ModuleType("__main__")
        self.namespace = vars(self._main)
        self.namespace["__builtins__"] = vars(builtins)  # for the functions that a restore makes
        self.patches = Patches(self.namespace)
        self.early_exit = EarlyExit(self.namespace)
        self.channel = Channel(connection, self.early_exit)
        self.local = api.Local(self.channel)
        self._runtime = Runtime(self.channel, self.early_exit)
        self._coding = Workspace(self.channel)
        self.api = {
            "local": self.local,
            "runtime": self._runtime,
            "tools": Tools(self.channel),
            "workspace": self._coding,
        }
        self.loop = Loop()
        self.handles = Handles(self.loop)
        self._streams = Streams()
        self._pid = os.getpid()
        self._workspace = ""
        self._value = Excerpt()
        self._met = False
        self._notes: list[str] = []  # on the running cell
        self._names: tuple[str, ...] = ()  # the globals that it mentions

    def open(self, workspace: str) -> None:
        self._workspace = self.local._workspace = self._runtime._workspace = workspace
        self._coding._root = workspace
        self._magics = Magics(workspace, self._notes, self.channel)
        self._pictures = Pictures(workspace, self._notes)
        self._figures = Figures(self._pictures, self._notes)
        self._figures.install()
        self._pages = Pages(self._pictures, self._notes)
        self._pages.install(self._display)
        imports.provide(self.api)
        imports.prefer_fork()
        self._builtins = {
            **self.api,
            "display": self._display,
            MAGIC: self._magics,
            rewrite.SHOW: self._show,
        }
        vars(builtins).update(self._builtins)
        unpatched.BUILTINS.update(self._builtins)  # where a pickle's eval looks for `tools`
        sys.modules["__main__"] = self._main
        self._streams.reset()  # so that a restored variable that was sys.stdout still is
        signal.signal(STOP_SIGNAL, self.early_exit.on_signal)

    def run(self, source: str, budget: float) -> Message:
        self.namespace.pop(UNTIL, None)
        self._figures.count_cell()
        return self._cell(lambda: self._execute(source), budget, checking=False)

    def check(self, budget: float, jobs_only: bool) -> Message:
        return self._cell((lambda: None) if jobs_only else self._check, budget, checking=True)

    def _cell(self, body: Callable[[], None], budget: float, checking: bool) -> Message:
        self._reset()
        threads = set(threading.enumerate())
        tasks = self.loop.unfinished()
        with self.channel.taking_calls(checking, budget):
            error = self._attempt(body)
            if self.early_exit.tasks:
                self.patches.within(lambda: self.loop.drain(self.early_exit.tasks))
        if not self.early_exit.stopped:
            with suppress(CellExit):
                self.early_exit.as_cell(self._figures.end_cell)
        self._magics.end_cell()
        self._streams.flush()

        status, notes = self._status(error, checking)
        notes += self._api_notes(status) + results.take_notes() + list(dict.fromkeys(self._notes))
        if status == "stopped" and (left := set(threading.enumerate()) - threads):
            notes.append(f"A stop does not end threads: {len(left)} of this cell's may still run.")
        if unfinished := self.loop.unfinished() - tasks:
            notes.append(
                f"This cell left {len(unfinished)} asyncio task(s) unfinished."
                " They run only while a later cell awaits something."
            )
        traceback = tracebacks.describe(error) if error is not None and status == "raised" else ""
        call = self.early_exit.call
        if not checking:
            self.handles.wait_for(call.processes if call else ())
        processes = self.handles.report(stopped=status == "stopped" and not checking)
        self.early_exit.reset()
        if call and call.until is not None:
            self.namespace[UNTIL] = call.until
        return {
            "op": "done",
            "status": status,
            "value": self._value.to_wire(),
            "error": without_colour(traceback).to_wire(),
            "wait": call and call.wait,
            "met": self._met,
            "pictures": self._pictures.to_wire(),
            "notes": [note[: limits.NOTE_CHARS] for note in notes[: limits.NOTES]],
            **processes,
        }

    def _reset(self) -> None:
        """Puts back what the kernel needs and the last cell may have changed."""
        self._value = Excerpt()
        self._met = False
        self._names = ()
        self._notes.clear()
        self._pictures.begin_cell()
        self._figures.begin_cell()
        self._pages.begin_cell()
        self._streams.reset()
        self.loop.reset()
        signal.signal(STOP_SIGNAL, self.early_exit.on_signal)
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
        tree, python = parsing.parse(source, filename, self._notes)
        rewrite.adapt_top_level(tree)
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
            lambda: _call_condition(self.namespace, self.early_exit, self.loop)
        )
        # No model reads a check's notes, and `lambda: tools.ci.state() == "done"` is false forever.
        names = api.never_awaited()
        if names:
            raise RuntimeError(
                f"the condition of runtime.wait never awaited {names[0]}(...): make it an"
                " `async def`, and await the call there"
            )
        if shown is not None:
            self._met = True
            self._value = without_colour(shown)

    def _show(self, value: object) -> None:
        if inspect.iscoroutine(value):
            _ = api.watch(value)
        if value is not None and not self._show_picture(value):
            self._value = without_colour(repr(value))

    def _display(self, *values: object, raw: bool = False, **_: object) -> None:
        for value in values:
            if raw and isinstance(value, dict) and self._pages.show_bundle(value):
                continue
            if not self._show_picture(value) and not self._pictures.show_file(value):
                print(repr(value))

    def _show_picture(self, value: object) -> bool:
        return self._figures.show(value) or self._pictures.show(value) or self._pages.show(value)

    def _status(self, error: BaseException | None, checking: bool) -> tuple[str, list[str]]:
        """Returns the cell's status, and notes on what the status leaves out."""
        if self.early_exit.begun:
            call = self.early_exit.call
            notes = [] if call else hints.for_stop(error)
            if call and self.early_exit.stopped:
                notes.append(f"The clean-up after {call.name} was stopped before it finished.")
            if isinstance(error, Exception):
                notes.append(f"The cell's clean-up raised an error:\n{tracebacks.describe(error)}")
            return call.status if call else "stopped", notes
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
        # Much code has a `tools` or a `workspace` of its own. That matters only after an error.
        failed = self._names if status == "raised" else ()
        return notes + [
            f"Your variable `{name}` hides the built-in one. `del {name}` brings that back."
            for name, builtin in self.api.items()
            if self.namespace.get(name, builtin) is not builtin
            and (name not in ("tools", "workspace") or name in failed)
        ]


# The condition of runtime.wait lies among the variables under this name, until the next ordinary
# cell, so that a snapshot saves it as it does them. If it did not come back, the reason lies there.
UNTIL = "__until__"


def _call_condition(namespace: dict[str, Any], early_exit: EarlyExit, loop: Loop) -> str | None:
    """Calls the condition, and returns the repr of its value if that is true."""
    until = namespace.get(UNTIL)
    if until is None:
        raise RuntimeError("the condition of runtime.wait is gone: give it again")
    if type(until) is str:
        raise RuntimeError(
            f"the condition of runtime.wait did not survive the snapshot ({until}): give one that"
            " opens what it needs each time"
        )
    try:
        value = early_exit.as_cell(until)  # Outside the loop, so that asyncio.run works.
        if inspect.isawaitable(value):
            value = loop.finish(_innermost(value))
    except Pending:  # so that `until=lambda: runtime.result(handle)` means what it says
        return None
    return early_exit.as_cell(lambda: repr(value) if value else None)


async def _innermost(value: object) -> object:
    # An async function may return a call, unawaited. To await a result gives that result again.
    while inspect.isawaitable(value) and not isinstance(value, results.Result | Job):
        value = await value
    return value
