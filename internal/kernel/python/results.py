"""What the calls of `workspace` return: values for code, which print as a view for the model."""

import re
from collections.abc import Generator, Iterable
from typing import Any, TypeVar

from . import api, limits

R = TypeVar("R", bound="Result")

_NOTED = 3
# What would not reach the model as it is: control codes, and bytes that were not decoded.
_UNPRINTABLE = "[\0-\b\n-\x1f\x7f\udc80-\udcff]"

_unseen: list[str] = []  # the warnings of this cell's results that nothing has shown


class Result(api.Savable):
    view = ""
    _warning = ""

    def viewed_as(self: R, view: str, warning: str = "") -> R:
        """The warning becomes a note on the cell, unless the cell shows the view."""
        self.view = view
        if warning:
            self._warning = warning
            _unseen.append(warning)
        return self

    def __repr__(self) -> str:
        if self._warning in _unseen:
            _unseen.remove(self._warning)
        return self.view

    def __str__(self) -> str:
        return repr(self)

    def __await__(self: R) -> Generator[Any, None, R]:
        """The work is done already. But a model awaits every other call, and so these too."""
        yield from ()
        return self


def take_notes() -> list[str]:
    notes = list(dict.fromkeys(_unseen))
    _unseen.clear()
    if len(notes) > _NOTED:
        notes[_NOTED:] = [
            f"{len(notes) - _NOTED} more calls of workspace failed or were cut short."
        ]
    return notes


def printable(line: str, around: int = 0) -> str:
    """Returns a file's line as a view has it. Of a long one, that is the part around a column."""
    start = max(min(around - limits.LINE_CHARS // 2, len(line) - limits.LINE_CHARS), 0)
    end = start + limits.LINE_CHARS
    before = f"[{start} characters]… " if start else ""
    after = f" …[{len(line) - end} more characters]" if len(line) > end else ""
    escaped = re.sub(_UNPRINTABLE, lambda c: f"\\x{ord(c[0]) & 0xFF:02x}", line[start:end])
    return before + escaped + after


def fitting(rows: Iterable[str]) -> list[str]:
    """Returns the first rows, as many as a cell's output holds without a cut."""
    room = limits.VIEW_BYTES
    fit = []
    for row in rows:
        room -= len(row.encode(errors="backslashreplace")) + 1
        if room < 0:
            break
        fit.append(row)
    return fit


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "es" if noun.endswith("ch") else "s")
