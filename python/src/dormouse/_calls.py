"""One call of a tool: on which thread or loop it runs, and what the worker is told of it."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import inspect
import json
import logging
import threading
from collections.abc import Awaitable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from . import _json, _loops
from ._tools import Context, Tool
from .errors import ToolError

logger = logging.getLogger("dormouse")

# The worker has a lower limit of its own. A message that is far over it would end the socket.
_MAX_RESULT_BYTES = 8 << 20


class CutShort(BaseException):
    """A tool was stopped part way, as when its loop ends, so nobody knows what it did."""


class Loops:
    """The caller's event loops, on which async tools can use the caller's pools and locks."""

    def __init__(self) -> None:
        self._lent: list[tuple[str, asyncio.AbstractEventLoop]] = []
        self.home: asyncio.AbstractEventLoop | None = None
        """The loop for a session that nobody awaits."""

    @contextlib.contextmanager
    def lend(self, session: str) -> Iterator[None]:
        """Offers the running loop, if it is the caller's, to a session's tools."""
        loop = _loops.callers_loop()
        if loop is None:
            yield
            return
        if self.home is None or not self.home.is_running():
            self.home = loop
        self._lent.append((session, loop))
        try:
            yield
        finally:
            self._lent.remove((session, loop))

    def pick(self, session: str) -> asyncio.AbstractEventLoop | None:
        """Returns the nearest loop that is free to run a tool."""
        lent = [loop for name, loop in list(self._lent) if name == session]
        return next(filter(_is_free, [*lent, self.home, _loops.tool_loop()]), None)


def _is_free(loop: asyncio.AbstractEventLoop | None) -> bool:
    return loop is not None and loop.is_running() and loop not in _loops.blocked_loops()


class Call:
    """A `tools/call` request. Each has a thread of its own, so that none waits for another."""

    def __init__(self, params: Mapping[str, Any], tools: Mapping[str, Tool], loops: Loops) -> None:
        meta = params.get("_meta") or {}
        self._name: str = params["name"]
        self._arguments = params.get("arguments") or {}
        self._context = Context(meta.get("context"), session=meta.get("session", ""))
        self._tool, self._loops = tools.get(self._name), loops
        self._awaited: Future[Any] | None = None
        self._repeatable = self._tool is not None and self._tool.repeatable

    def cancel(self) -> None:
        """Stops an async tool that is repeatable. One with effects must not stop half way."""
        if self._repeatable and self._awaited is not None:
            self._awaited.cancel()

    async def answer(self) -> str:
        """Makes the call, and returns MCP's result as JSON, or raises CutShort."""
        try:
            return await _loops.in_thread(self._make)
        except RuntimeError as error:  # No thread could start, as when Python is ending.
            return _failure(f"{self._name} was not called: {error}")

    def _make(self) -> str:
        try:
            if self._tool is None:
                raise ToolError(f"{self._name} was not called: the program no longer has it")
            value = self._tool.call(self._arguments, self._context)
            return self._success(self._await(value) if inspect.isawaitable(value) else value)
        except ToolError as error:
            return _failure(str(error))
        except Exception as error:
            logger.exception("tool %s raised, in session %s", self._name, self._context.session)
            return _failure(f"{type(error).__name__}: {error}")
        except BaseException as error:
            if self._repeatable:
                return _failure(f"{self._name} was stopped part way: call it again")
            raise CutShort from error

    def _await(self, work: Awaitable[Any]) -> Any:
        while loop := self._loops.pick(self._context.session):
            if (ended := self._await_on(loop, work)) is not None:
                return ended.result()
        return asyncio.run(_contain(work))

    def _await_on(
        self, loop: asyncio.AbstractEventLoop, work: Awaitable[Any]
    ) -> Future[Any] | None:
        """Returns the tool's outcome, or None if the loop came to a stand before it began."""
        taken = threading.Lock()

        async def run() -> Any:
            return await _contain(work) if taken.acquire(blocking=False) else None

        self._awaited = asyncio.run_coroutine_threadsafe(run(), loop)
        while not self._awaited.done():
            if not _is_free(loop) and taken.acquire(blocking=False):
                return None
            if loop.is_closed():
                raise CutShort
            concurrent.futures.wait([self._awaited], timeout=0.1)
        if self._awaited.cancelled():
            raise CutShort
        return self._awaited

    def _success(self, value: object) -> str:
        try:
            written = _json.dumps(value)
            if len(written.encode()) > _MAX_RESULT_BYTES:
                raise ValueError("it is far over the limit on a result's size")
        except (TypeError, ValueError) as error:
            logger.error("tool %s returned what cannot be sent: %s", self._name, error)
            return _failure(f"{self._name} has run, but what it returned cannot be sent: {error}")
        text = written if written.startswith('"') else json.dumps(written, ensure_ascii=False)
        content = f'[{{"type":"text","text":{text}}}]'
        return f'{{"content":{content},"structuredContent":{{"result":{written}}}}}'


async def _contain(work: Awaitable[Any]) -> Any:
    try:
        return await work
    except SystemExit as error:  # It would stop the loop.
        raise CutShort from error


def _failure(text: str) -> str:
    return json.dumps({"isError": True, "content": [{"type": "text", "text": text}]})
