"""`runtime`, by which a cell steers the agent's own turn.

The comment on `methods` in internal/agent/calls.go lists the steps to add a call.
"""

import inspect
import numbers
import reprlib
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from . import api, handles, limits, packages, validators
from .channel import Channel
from .early_exit import CellExit, EarlyExit, ExitCall
from .json_values import Converter

_MANUAL = """\
Your own turn. Await each call; help(runtime.spawn) and the like say more.

runtime.wait(seconds=None, reason="wait", *, until=None, every=60)
    Ends the cell, and sleeps until the time, a wake, or `until`: a function or a process.
runtime.finish(value)
    Ends the cell and the turn, with this value as its output.
runtime.spawn(prompt, *, agent, system, model, max_steps, budget, result_schema)
    Starts a child agent, and returns its handle at once. Its outcome wakes you.
runtime.chain(name, **vars)
    Starts a stored chain in the same way.
runtime.result(handle)
    The outcome of a child, a chain, or what waits for approval. Or raises runtime.Pending.
runtime.install("name", "other>=2")
    Installs packages, or returns a handle if a person must approve.
runtime.search(query, limit=10)
    Searches the whole transcript, with what you can no longer see.
runtime.skill(name)
    Shows you one of your skills, and returns its folder.
runtime.inspect()
    The time, the step, the usage and the outcomes of recent cells."""


class Pending(Exception, api.Savable):
    """There is no outcome yet. `await runtime.wait()` sleeps until there is."""


class Result(api.Record):
    """What became of a handle: its status, output, error and more, as keys or as attributes."""


class Runtime(api.Builtin):
    Pending = Pending
    Handle = api.Handle

    def __init__(self, channel: Channel, early_exit: EarlyExit) -> None:
        super().__init__(channel, _MANUAL)
        self._early_exit = early_exit
        self._workspace = ""

    @api.watched
    async def wait(
        self,
        seconds: float | None = None,
        reason: str = "wait",
        *,
        until: Any = None,
        every: float = 60,
    ) -> NoReturn:
        """Ends the cell here, and sleeps until the time is up or a wake comes.

        `until` is a function with no arguments, plain or async. It is called `every` so many
        seconds, at no cost in steps, and wakes you when it returns something true or raises. It
        may use variables and tools, but cannot speak, wait, finish or start a child.

        `until` may also be a job from workspace.start, a process of subprocess, asyncio or
        multiprocessing, or a list of those. You wake when they have ended, with their exit
        statuses and the ends of their output. With no `until`, the end of any process wakes you,
        unless you terminated it.
        """
        processes = handles.named_by(until)
        if processes:
            until = None
        elif until is not None:
            _require_condition(until)
        wait = {
            "seconds": None if seconds is None else _seconds(seconds),
            "reason": _text("runtime.wait", "reason", reason),
            "every": 0.0 if until is None else _every(every),
            "for_jobs": bool(processes),
        }
        if len(reason) > limits.REASON_CHARS:
            raise ValueError(f"runtime.wait: reason is over {limits.REASON_CHARS} characters")
        self._require_exit("runtime.wait")
        await self._early_exit.leave(ExitCall("runtime.wait", "yielded", wait, until, processes))

    @api.watched
    async def finish(self, value: object) -> NoReturn:
        """Ends the cell and the turn here, with `value` as the output: 128 KiB of JSON at most.

        A value that does not fit the turn's result schema raises ValueError, and the turn goes on.
        """
        self._require_exit("runtime.finish")
        if self._early_exit.begun:  # The cell is ending for another reason, which stands.
            raise CellExit
        converter = Converter("runtime.finish", limits.FINISH_BYTES)
        value = converter.convert(value, "value")
        converter.require_fit(value)
        unchecked = self._channel.call("runtime.finish", ValueError, value=value)
        if unchecked:
            value = converter.convert(validators.validate(**unchecked), "value")
            self._channel.call("runtime.finish", ValueError, value=value, validated=True)
        await self._early_exit.leave(ExitCall("runtime.finish", "finished"))

    @api.watched
    async def spawn(
        self,
        prompt: str,
        *,
        agent: str | None = None,
        system: str | None = None,
        model: str | None = None,
        max_steps: int | None = None,
        budget: Mapping[str, object] | None = None,
        result_schema: Any = None,
    ) -> api.Handle:
        """Starts a child agent, and returns its handle at once.

        The child sees only `prompt`, and spends from your budget. `agent` names a profile, and
        `budget` is like {"tokens": 50_000} or {"usd": 0.5}. `result_schema`, a JSON Schema or a
        Pydantic class, shapes its output. Then `await runtime.wait()`: its outcome wakes you, and
        `await runtime.result(handle)` gives it as a value.
        """
        checks: dict[str, object] = {}
        if isinstance(result_schema, type):
            shape = result_schema
            result_schema = _schema(shape)
            checks["schema_of_class"] = True
            packed = validators.pack(shape, self._workspace)
            if packed:
                checks["result_class"] = packed
        return self._start(
            "runtime.spawn",
            prompt=_text("runtime.spawn", "prompt", prompt),
            agent=agent,
            system=system,
            model=model,
            max_steps=max_steps,
            budget=budget,
            result_schema=result_schema,
            **checks,
        )

    @api.watched
    async def chain(self, name: str, /, **vars: object) -> api.Handle:
        """Starts the stored chain of this name, with these variables, and returns its handle.

        Its outcome wakes you, and `await runtime.result(handle)` gives it as a value.
        """
        return self._start("runtime.chain", name=_text("runtime.chain", "name", name), vars=vars)

    @api.watched
    async def result(self, handle: str | api.Receipt) -> Result:
        """Returns the outcome for a handle, for a receipt of speech, or for the id of either.

        Its status, output, error, said, notes, usage, by and reason are keys and attributes. It
        never blocks: while there is no outcome, it raises runtime.Pending.
        """
        named = handle.get("id") if isinstance(handle, dict) else handle
        if not isinstance(named, str):
            raise TypeError(
                f"runtime.result: {reprlib.repr(handle)} is not a handle, a receipt or an id"
            )
        reply = self._ask("runtime.result", handle=named)
        if "pending" in reply:
            raise Pending(reply["pending"])
        return Result(reply["value"])

    @api.watched
    async def install(self, *requirements: str | list[str]) -> dict[str, str] | api.Handle:
        """Installs packages, such as "pandas" or "httpx[http2]>=0.27", and returns their versions.

        They stay for the rest of the session, and the time that this takes is not the cell's. If a
        person must approve, it returns a handle at once. Then `await runtime.wait()`: their verdict
        wakes you.
        """
        given = [r for some in requirements for r in (some if type(some) is list else [some])]
        if not given:
            raise TypeError('runtime.install: name a package, as in runtime.install("pandas")')
        names = [_text("runtime.install", "each package", r).strip() for r in given]
        return packages.install(self._channel, names)

    @api.watched
    async def search(self, query: str, limit: int = 10) -> Any:
        """Returns a list of up to `limit` matches in this session's whole transcript.

        That includes the steps that were summarized, which you can no longer see.
        """
        if isinstance(limit, bool) or not isinstance(limit, numbers.Integral):
            raise TypeError(f"runtime.search: limit must be an int, not {reprlib.repr(limit)}")
        query = _text("runtime.search", "query", query)
        return self._ask("runtime.search", query=query, limit=limit) or []

    @api.watched
    async def skill(self, name: str) -> Path:
        """Returns a skill's folder. Its whole SKILL.md is shown to you after the cell's output."""
        return Path(self._ask("runtime.skill", name=_text("runtime.skill", "name", name)))

    @api.watched
    async def inspect(self) -> Any:
        """Returns the time, the step, the usage and the outcomes of recent cells."""
        return self._channel.call("runtime.inspect")

    def _start(self, method: str, **args: object) -> api.Handle:
        self._channel.refuse_in_check(method)
        return api.Handle(self._ask(method, **args)["handle"])

    def _ask(self, method: str, **args: object) -> Any:
        converter = Converter(method)
        converted = {name: converter.convert(value, name) for name, value in args.items()}
        converter.require_fit(converted)
        return self._channel.call(method, **converted)

    def _require_exit(self, call: str) -> None:
        self._channel.refuse_in_check(call)
        if threading.current_thread() is not threading.main_thread():
            raise RuntimeError(f"{call} cannot end the cell from a thread: await it in the cell")


def _text(call: str, name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{call}: {name} must be a str, not {type(value).__name__}")
    return value


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _seconds(value: Any) -> float:
    if not _is_number(value):
        raise TypeError(
            f"runtime.wait: seconds must be a number or None, not {reprlib.repr(value)}"
        )
    if not 0 <= value <= limits.WAIT_SECONDS:  # which also refuses NaN
        raise ValueError(
            f"runtime.wait: seconds must be from 0 to {limits.WAIT_SECONDS} (10 years),"
            " or None to wait for a wake"
        )
    return float(value)


def _every(value: Any) -> float:
    if not _is_number(value):
        raise TypeError(f"runtime.wait: every must be a number, not {reprlib.repr(value)}")
    least, most = limits.EVERY_SECONDS
    if not least <= value <= most:
        raise ValueError(f"runtime.wait: every must be from {least} to {most} seconds (1 year)")
    return float(value)


def _require_condition(until: object) -> None:
    fix = "write until=f, or until=lambda: f(x)"
    if not callable(until):
        shown = reprlib.repr(until)
        if inspect.iscoroutine(until):
            shown = f"a call of {until.__qualname__}"
            until.close()  # The fix is not to await it, as Python's warning would say.
        raise TypeError(
            f"runtime.wait: until must be a function, not {shown}: {fix}. A process will do too"
        )
    try:
        signature = inspect.signature(until, follow_wrapped=False)
    except (TypeError, ValueError):  # Some functions in C have none.
        return
    try:
        signature.bind()
    except TypeError:
        raise TypeError(f"runtime.wait: until is called with no arguments: {fix}") from None


def _schema(model: type) -> Any:
    if not hasattr(model, "model_json_schema"):
        raise TypeError(
            "runtime.spawn: result_schema must be a JSON Schema, as a dict, or a Pydantic class,"
            f" not the class {model.__name__}"
        )
    return model.model_json_schema()
