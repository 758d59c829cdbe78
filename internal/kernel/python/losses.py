"""Words for the model on what a snapshot could not keep."""

import re
import sys
import threading
from asyncio import Task
from collections.abc import Iterable, Sequence
from typing import Any

from . import limits
from .isolation import HookTimeout
from .pack import Borrowed, OtherPython
from .reducers import Unsavable
from .sections import Damaged, TooLarge

_REASON_CHARS = 160
_WORK_ITEM = ("concurrent.futures.thread", "run")
_UNPICKLABLE = re.compile(r"cannot pickle '?([\w.]+)'? (?:object|instances)")


def not_saved(value: object, error: BaseException) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply to save"
    if isinstance(error, TooLarge | HookTimeout):
        return str(error)
    if isinstance(error, Unsavable):
        return f"it is or holds {error}"
    if match := _UNPICKLABLE.match(_describe(error).removeprefix("TypeError: ")):
        kind = match[1].rpartition(".")[2]
        verb = "is" if kind == type(value).__name__ else "holds"
        return f"it {verb} {'an' if kind[0] in 'aeiouAEIOU' else 'a'} {kind}, which cannot be saved"
    return f"saving it raised {_describe(error)}"


def not_loaded(error: BaseException) -> str:
    if isinstance(error, Borrowed):
        return f"it shares an object with a lost value: {not_loaded(error.cause)}"
    if isinstance(error, Damaged | OtherPython):
        return str(error)
    return f"loading it raised {_describe(error)}"


def running(tasks: Iterable[Task[Any]]) -> dict[str, list[str]]:
    """Names what is alive now, and will not be in the kernel that restores this snapshot.

    Processes are left to the worker, which knows of their ends.
    """
    threads = [
        thread.name
        for thread in threading.enumerate()
        if thread is not threading.main_thread()
        # The event loop keeps idle threads of its own.
        and (not thread.name.startswith("asyncio_") or _is_working(thread))
    ]
    coroutines = [getattr(task.get_coro(), "__qualname__", task.get_name()) for task in tasks]
    return {"threads": threads, "asyncio tasks": coroutines}


def notes(lost: dict[str, str], ended: dict[str, list[str]]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in lost.items():
        by_reason.setdefault(reason, []).append(name)
    groups = [f"{listed(names)} ({reason})" for reason, names in by_reason.items()]
    if len(groups) > limits.LOSS_REASONS:
        rest = list(by_reason.values())[limits.LOSS_REASONS :]
        groups[limits.LOSS_REASONS :] = [listed(name for names in rest for name in names)]
    found = [f"These variables did not come back: {'; '.join(groups)}."] if groups else []
    return found + [
        f"These {kind} were running, and no longer are: {listed(names)}."
        for kind, names in ended.items()
        if names
    ]


def reimported(modules: list[str]) -> list[str]:
    """Tells of the workspace's modules that did not come back as they were."""
    ran = [name for name in modules if name in sys.modules]
    will = [name for name in modules if name not in sys.modules]
    fates = {
        "were imported again, so their top-level code ran again and their state is new": ran,
        "are no longer imported, so an import will run their top-level code again": will,
    }
    return [f"These modules {fate}: {listed(names)}." for fate, names in fates.items() if names]


def changed(reordered: list[str], unshared: Sequence[str], scratch: list[str]) -> list[str]:
    """Tells of the variables that came back, but not quite as they were."""
    changes = {
        "are or hold a set that has the same members in another order": reordered,
        "are or hold an array that no longer shares its memory, so a write changes only the one"
        " array": unshared,
        "are paths into HOME or TMPDIR, whose files are not saved and are gone": scratch,
    }
    return [f"These variables {how}: {listed(names)}." for how, names in changes.items() if names]


def listed(names: Iterable[str]) -> str:
    quoted = [f"`{name[: limits.NAME_CHARS]}`" for name in names]
    more = len(quoted) - limits.LOSS_NAMES
    return ", ".join(quoted[: limits.LOSS_NAMES]) + (f" and {more} more" if more > 0 else "")


def _is_working(thread: threading.Thread) -> bool:
    """Whether an executor's thread is inside a work item that has yet to give its result."""
    frame = sys._current_frames().get(thread.ident or 0)
    while frame:
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == _WORK_ITEM:
            item = frame.f_locals.get("self")  # None once it has failed
            if future := getattr(item, "future", None):
                return not future.done()
        frame = frame.f_back
    return False


def _describe(error: BaseException) -> str:
    try:
        text = " ".join(str(error).split())
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}".removesuffix(": ")[:_REASON_CHARS]
