"""The event loop for top-level await. It lasts from cell to cell, and so do objects tied to it."""

import asyncio
import contextvars
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


class Loop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()

    def reset(self) -> None:
        """Undoes a cell's asyncio.run, which unsets the loop, or its loop.close."""
        if self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)

    def finish(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Runs a cell's coroutine, and returns or raises just what it did."""
        values: list[T] = []
        errors: list[BaseException] = []
        left: dict[contextvars.ContextVar[Any], object] = {}

        async def keep_outcome() -> None:
            try:
                values.append(await coroutine)
            except BaseException as error:  # A task would replace a cancellation.
                errors.append(error)
            left.update(contextvars.copy_context())

        self._run(keep_outcome())
        # A task has only a copy of the context, where decimal and NumPy keep their settings.
        for variable, value in left.items():
            variable.set(value)
        if errors:
            raise errors.pop()
        return values[0]

    def drain(self, cancelled: set[asyncio.Task[Any]]) -> None:
        """Lets tasks clean up. The supervisor's next signal cuts that short."""
        if tasks := cancelled & self.unfinished():
            with suppress(asyncio.CancelledError):
                self._run(asyncio.wait(tasks))

    def unfinished(self) -> set[asyncio.Task[Any]]:
        return set() if self._loop.is_closed() else asyncio.all_tasks(self._loop)

    def _run(self, coroutine: Coroutine[Any, Any, object]) -> None:
        task = self._loop.create_task(coroutine)
        task.add_done_callback(lambda _: self._loop.stop())
        while not task.done():
            # sys.exit() in any task breaks out of the loop. Whoever awaits that task still sees it.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        task.result()
