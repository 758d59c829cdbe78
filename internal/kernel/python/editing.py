"""Shows a file's lines for `workspace.read`, and replaces a piece of it for `workspace.replace`."""

import os
import re
import sys
from collections import Counter
from itertools import islice

from . import limits, text_files
from .results import Result, counted, fitting, printable
from .text_files import TextFile, has_stray_bytes, read_lines

_CONTEXT_LINES = 3
_LISTED_MATCHES = 20
_LINE_ENDING = r"(?:\r\n|(?<!\r)\n|\r(?!\n))"
_BEYOND_ASCII = "[^\0-\x7f\udc80-\udcff]"
_NAME_THE_ENCODING = 'Name its encoding, as in encoding="cp1252"'


class Lines(Result, str):
    """The text of some lines, whole and plain. It prints with their numbers."""

    def __format__(self, spec: str) -> str:
        return format(self[:], spec)  # Code that builds a file from it must not get the numbers.


def read(path: str, start: int | None, end: int | None, encoding: str | None) -> Lines:
    if not all(number is None or hasattr(number, "__index__") for number in (start, end)):
        raise TypeError("workspace.read: start and end are the numbers of lines")
    first = start or 1
    last = sys.maxsize if end is None else end
    if first < 0 or last < 0:
        _, total = read_lines(path, encoding, sys.maxsize, sys.maxsize)
        first = max(first + total + 1, 1) if first < 0 else first
        last = last + total + 1 if last < 0 else last
    if last < first and end is not None and end >= 0:
        raise ValueError(f"workspace.read: end is {end}, before start: give the last line's number")
    text, total = read_lines(path, encoding, first, last)
    if first > max(total, 1):
        raise ValueError(
            f"workspace.read: start is {first}, and {path} has {counted(total, 'line')}"
        )

    rows = _numbered(text, first)
    shown = first + len(rows) - 1
    status = counted(total, "line") if len(rows) == total else f"lines {first}-{shown} of {total}"
    if shown < min(last, total):
        status += f". No more fit: go on with start={shown + 1}"
    if has_stray_bytes(text):
        status += f". Some bytes could not be decoded, and show as \\xNN. {_NAME_THE_ENCODING}"
    return Lines(text).viewed_as("\n".join([*rows, f"[{printable(path)}: {status}]"]))


def _numbered(text: str, first: int) -> list[str]:
    lines = text.removesuffix("\n").split("\n", limits.VIEW_BYTES) if text else []
    return fitting(f"{number}\t{printable(line)}" for number, line in enumerate(lines, first))


def replace(path: str, old: str, new: str, every: bool, encoding: str | None) -> Lines:
    if not isinstance(old, str) or not isinstance(new, str):
        raise TypeError("workspace.replace: old and new must each be a str")
    if not old or old == new:
        why = "new is the same as old" if old else "old is empty. workspace.write makes a file"
        raise ValueError(f"workspace.replace: {why}")
    if os.path.getsize(path) > limits.TEXT_CHARS:
        raise ValueError(
            f"workspace.replace: {path} is over {limits.TEXT_CHARS >> 20} MiB: use sed"
        )
    with TextFile(path, encoding) as file:
        text = "".join(file.pieces())
        if file.encode(text) != file.data():
            raise _unchanged(path, "would not be written back as it is in that encoding")
    # To write UTF-8 into a file that is in another encoding would leave it in neither.
    if has_stray_bytes(text) and not file.is_named and re.search(_BEYOND_ASCII, old + new):
        raise _unchanged(path, f"is not UTF-8. {_NAME_THE_ENCODING}")

    # A model sees every line ending as "\n". If it writes a "\r", it means just that.
    is_exact = "\r" in old
    pattern = re.compile(
        re.escape(old) if is_exact else _LINE_ENDING.join(map(re.escape, old.split("\n")))
    )
    match = pattern.search(text)
    if not match:
        raise _unchanged(path, f"does not have that text. {_nearest(_plain(text), old, new)}")
    if not every and pattern.search(text, match.start() + 1):
        raise _unchanged(path, _ambiguous(text, pattern))
    pieces = new.replace("\r\n", "\n").split("\n")
    as_it_is = is_exact or len(pieces) == 1
    edited, count = pattern.subn(lambda m: new if as_it_is else _ending(m).join(pieces), text)
    text_files.save(path, file.encode(edited))

    line = _line_of(text, match.start())
    first = max(line - _CONTEXT_LINES, 1)
    around, _ = read_lines(path, encoding, first, line + len(pieces) - 1 + _CONTEXT_LINES)
    what = "1 match, at" if count == 1 else f"{count} matches, the first at"
    status = f"[{printable(path)}: replaced {what} line {line}]"
    return Lines(around).viewed_as("\n".join([*_numbered(around, first), status]))


def write(path: str, text: str, encoding: str | None) -> Result:
    if not isinstance(text, str):
        raise TypeError(f"workspace.write: text must be a str, not {type(text).__name__}")
    lines = text.count("\n") + (text[-1:] not in "\n")
    kept = ""
    if os.path.isfile(path):  # `read` shows a model neither its line endings nor its mark.
        with TextFile(path) as file:
            if "\n" in text and "\r" not in text and file.has_crlf():
                text = text.replace("\n", "\r\n")
                kept = ", which end in CRLF as before"
            if file.is_named and not encoding:
                text = "\ufeff" + text.removeprefix("\ufeff")  # open() leaves the mark in the text.
                encoding = file.encoding
    data = text.encode(encoding or "utf-8", "surrogateescape")
    done = "replaced" if os.path.exists(path) else "created"
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    text_files.save(path, data)
    return Result().viewed_as(f"[{printable(path)}: {done}, {counted(lines, 'line')}{kept}]")


def _unchanged(path: str, why: str) -> ValueError:
    return ValueError(f"workspace.replace changed nothing: {path} {why}")


def _plain(text: str) -> str:
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def _line_of(text: str, position: int) -> int:
    return text.count("\n" if "\n" in text else "\r", 0, position) + 1


def _ending(match: re.Match[str]) -> str:
    """Returns the ending of the line where a match begins, since a file may mix them."""
    text = match.string
    end = text.find("\n", match.start())
    end = text.rfind("\n") if end < 0 else end
    if end < 0:
        return "\r" if "\r" in text else "\n"
    return "\r\n" if text[end - 1 : end] == "\r" else "\n"


def _ambiguous(text: str, pattern: re.Pattern[str]) -> str:
    starts = re.finditer(f"(?={pattern.pattern})", text)  # with those that overlap
    lines = [str(_line_of(text, match.start())) for match in islice(starts, _LISTED_MATCHES)]
    more = sum(1 for _ in starts)
    return (
        f"has that text {len(lines) + more} times, at lines {', '.join(lines)}{', …' * bool(more)}."
        " Put more of the lines around it in old and new, or give all=True"
    )


def _nearest(text: str, old: str, new: str) -> str:
    """Says where the text is most like `old`, and how it differs there."""
    old = _plain(old)
    if old.strip() and (spaced := re.search(r"\s*".join(map(re.escape, old.split())), text)):
        start = text.rfind("\n", 0, spaced.start()) + 1
        found = text[start : spaced.end()] + text[spaced.end() :].partition("\n")[0]
        return f"Only white space differs from line {_line_of(text, start)}:\n{found[:4000]!r}"
    if all(re.match(r" *\d+\t", line) for line in old.splitlines()):
        return "Leave out the numbers that workspace.read puts before lines."
    advice = "Read or search the file again."
    if new.strip() and text.count(new) == 1:
        advice = f"Line {_line_of(text, text.index(new))} has the new text already."
    lines = text.split("\n")
    wanted = old.strip("\n").split("\n")
    index = _align(lines, wanted)
    if index is None:
        return advice
    there = lines[index : index + len(wanted)]
    differences = [
        f"line {index + 1 + i} is {has[:1000]!r}\n  and old has {wants[:1000]!r}"
        for i, (has, wants) in enumerate(zip(there, wanted, strict=False))
        if has != wants
    ]
    return "\n".join([f"{advice} The nearest text is at line {index + 1}:", *differences[:3]])


def _align(lines: list[str], wanted: list[str]) -> int | None:
    """Returns the index from which the most text is as wanted, or else where a line is alike."""
    import difflib

    stripped = [line.strip() for line in lines]
    offsets = {line.strip(): offset for offset, line in enumerate(wanted)}
    votes: Counter[int] = Counter()
    for index, line in enumerate(stripped):
        if line and line in offsets:
            votes[index - offsets[line]] += len(line)
    if votes:
        return max(votes.most_common(1)[0][0], 0)
    longest = max(offsets, key=len)
    alike = difflib.get_close_matches(longest, filter(None, set(stripped)), 1)
    return max(stripped.index(alike[0]) - offsets[longest], 0) if alike else None
