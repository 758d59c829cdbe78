"""Tells the model how to fix, in one step, an error whose own message does not say."""

import ast
import errno
import linecache
import os
import re
import socket
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress

from . import packages, runtime, tools
from .connection_log import MAYBE_REFUSED
from .pictures import in_workspace
from .tracebacks import is_cell

_INPUT = (
    "Nobody can type into a cell. Ask with `await local.send(question)`, then"
    " `await runtime.wait()`: the answer wakes you."
)
_SLEEP = (
    "Sleeping spends the cell's budget. To pause for long, end the cell with"
    " `await runtime.wait(seconds)`, and go on in the next."
)

# An exception's type, a pattern in its message, and the hint.
_BY_MESSAGE: list[tuple[type[BaseException], str, str]] = [
    (EOFError, "EOF when reading a line", _INPUT),
    (
        Exception,
        r"'coroutine'|type coroutine|coroutine object|not coroutine",
        "An async function was called without await, so it has not run. Write: x = await f(...),"
        " or (await f(...))[key]",
    ),
    (
        TypeError,
        r"can't be used in 'await' expression|object can't be awaited",
        "That value is not awaitable: remove the `await`. The call that made it has already run.",
    ),
    (
        RuntimeError,
        r"from a running event loop|loop is already running|another loop is running"
        r"|close a running event loop",
        "This code already runs in an event loop. Write `await f()` in place of asyncio.run(f())"
        " or run_until_complete, make the function around it `async def`, and leave the loop open.",
    ),
    (
        RuntimeError,
        "no running event loop",
        "The event loop runs only in a cell that has a top-level `await`. Await the task there.",
    ),
    (
        SyntaxError,
        "'return' outside function",
        "A cell is not a function. Use if/else, or exit() to end the cell early."
        " Its last expression is shown.",
    ),
    (
        SyntaxError,
        "outside (of an )?async(hronous)? function",
        "Make that function `async def`, and await its calls. `await` works at the top level too.",
    ),
]

# Packages that pip knows by another name than import does.
_PIP_NAMES = {
    "Bio": "biopython",
    "Crypto": "pycryptodome",
    "OpenSSL": "pyOpenSSL",
    "PIL": "pillow",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "fitz": "pymupdf",
    "git": "GitPython",
    "jwt": "PyJWT",
    "pptx": "python-pptx",
    "psycopg2": "psycopg2-binary",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "PyYAML",
}


def for_error(error: BaseException, workspace: str) -> list[str]:
    """Returns the hint for the error or, as libraries wrap theirs, for its nearest cause."""
    for cause in _chain(error):
        with suppress(Exception):  # The error is the cell's, and no hint is worth the kernel.
            if hint := _hint(cause, workspace):
                return [hint]
    return []


def for_stop(error: BaseException | None) -> list[str]:
    for cause in _chain(error):
        if any(is_cell(file) and re.search(r"\bsleep\b", line) for file, line in _places(cause)):
            return [_SLEEP]
    return []


def unshown_sum(cell: ast.Module) -> str | None:
    """Returns the variable that a cell's last line gives the result of some arithmetic."""
    match cell.body[-1:]:
        case [ast.Assign(targets=[ast.Name(id=name)], value=ast.BinOp())]:
            return name
    return None


def for_sum(name: str, value: object) -> list[str]:
    """A small model that is shown no result makes one up."""
    if type(value) is float or (type(value) is int and value.bit_length() < 256):
        return [f"{name} = {value}"]
    return []


def failed_install() -> str:
    return (
        "The install failed. In the sandbox, a cell has no network by default and cannot write to"
        f" site-packages. {packages.advice('name')}"
    )


def _hint(error: BaseException, workspace: str) -> str | None:
    match error:
        case tools.Unknown():
            return "That call may or may not have had its effect. Find out before you repeat it."
        case runtime.Pending():
            return "End the cell with `await runtime.wait()`: the outcome wakes you."
        case ModuleNotFoundError(name=str(name)):
            return _missing(name)
        case socket.gaierror(errno=socket.EAI_AGAIN | socket.EAI_NONAME | socket.EAI_FAIL):
            return MAYBE_REFUSED
        case OSError(errno=errno.EACCES | errno.EPERM):
            return _refused(error, workspace)
        case EOFError() if any(file.endswith("getpass.py") for file, _ in _places(error)):
            return _INPUT
    # Not str(error), which may be a cell's code, and would run here with no budget.
    message = error.args[0][:500] if error.args and type(error.args[0]) is str else ""
    for kind, pattern, hint in _BY_MESSAGE:
        if isinstance(error, kind) and re.search(pattern, message):
            return hint
    return None


def _missing(module: str) -> str | None:
    if "." in module or module in sys.stdlib_module_names:
        return None  # Installing would not help.
    if module == "IPython":
        return (
            "This is not IPython. display() needs no import, and figures are saved by themselves."
        )
    if module == "nest_asyncio":
        return "Leave nest_asyncio out: `await` works at the top level."
    return f"{module} is not installed. {packages.advice(_PIP_NAMES.get(module, module))}"


def _refused(error: OSError, workspace: str) -> str | None:
    paths = [p for p in (error.filename, error.filename2) if isinstance(p, str | os.PathLike)]
    if any(in_workspace(workspace, os.fspath(path)) is None for path in paths):
        return (
            "The sandbox keeps a cell to its workspace, HOME and TMPDIR. Work there, or ask the"
            " person to start dormouse with --allow-read or --allow-write for that path."
        )
    innermost = " ".join(_places(error)[-1]) if error.__traceback__ else ""
    if not paths and re.search(r"sock|\.(connect|bind|listen|sendto)\(", innermost):
        return MAYBE_REFUSED
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__context__ if error.__cause__ is None else error.__cause__


def _places(error: BaseException) -> list[tuple[str, str]]:
    """Returns the file and the line of each frame in a traceback, the innermost last."""
    return [
        (frame.f_code.co_filename, linecache.getline(frame.f_code.co_filename, number or 0))
        for frame, number in traceback.walk_tb(error.__traceback__)
    ]
