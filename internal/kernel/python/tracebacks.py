"""Names cells, and shows an exception by the lines that the model wrote."""

import io
import linecache
import os
import traceback
from types import FunctionType

_PREFIX = "<cell "
AFTER_CELL = f"{_PREFIX}end>"  # the file name of what the kernel does for a cell, on its budget
_latest = 0  # the highest number that a cell has had


def resume(after: int) -> None:
    """Numbers later cells above `after`, so that restored functions keep their own lines."""
    global _latest
    _latest = max(_latest, after)


def register(source: str) -> str:
    """Returns a file name for a cell, under which tracebacks and inspect find its lines."""
    global _latest
    _latest += 1
    filename = f"{_PREFIX}{_latest}>"
    remember(filename, source)
    return filename


def remember(filename: str, source: str) -> None:
    lines = io.StringIO(source + "\n", newline=None).readlines()
    linecache.cache[filename] = (len(source), None, lines, filename)


def is_cell(filename: str) -> bool:
    return filename.startswith(_PREFIX)


def folders(workspace: os.PathLike[str]) -> tuple[str, ...]:
    """Returns the ways in which the name of a file in the workspace may begin."""
    return f"{workspace}/", f"{os.path.realpath(workspace)}/"


def is_agents(workspace: tuple[str, ...], function: object) -> bool:
    filename = function.__code__.co_filename if type(function) is FunctionType else ""
    return is_cell(filename) or filename.startswith(workspace)


def describe(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error)
    parts = [summary]
    while parts:
        part = parts.pop()
        part.stack[:] = [f for f in part.stack if is_cell(f.filename) and f.filename != AFTER_CELL]
        members = getattr(part, "exceptions", None) or []  # of a group, from Python 3.11
        parts += filter(None, [part.__cause__, part.__context__, *members])
    # A cell knows the kernel's exceptions as tools.Error and runtime.Pending.
    return "".join(summary.format()).replace(f"{__package__}.", "").rstrip()
