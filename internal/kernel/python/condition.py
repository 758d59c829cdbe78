"""The `until` of runtime.wait, from the cell that gave it to the next ordinary cell.

It lies among the variables, under a name of its own, so that a snapshot saves it as it does them.
If it did not come back, the reason lies there in its place.
"""

import inspect
from typing import Any

from .halt import Halt
from .loop import Loop
from .runtime import Pending

UNTIL = "__until__"


def evaluate(namespace: dict[str, Any], halt: Halt, loop: Loop) -> str | None:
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
        value = halt.as_cell(until)  # Outside the loop, so that asyncio.run works.
        if inspect.isawaitable(value):
            value = loop.finish(_innermost(value))
    except Pending:  # so that `until=lambda: runtime.result(handle)` means what it says
        return None
    return halt.as_cell(lambda: repr(value) if value else None)


async def _innermost(value: object) -> object:
    while inspect.isawaitable(value):  # An async function may return a call, unawaited.
        value = await value
    return value
