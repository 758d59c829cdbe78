"""Leaves of a stream what a terminal would show of it, so that a progress bar costs one line.

Colours are dropped, and the cursor's moves are followed. A code that would hide text for good, such
as the one that clears the screen, is dropped too, as in a notebook. All else is kept byte for byte.
"""

import re

from . import limits
from .output import SIDE, Excerpt

_MOVE = rb"\[\d{0,4}[A-GJK]"
_PARAMETERS = rb"\[[0-?]{0,64}[ -/]{0,2}"
_TITLE = rb"\][^\a\x1b\n]{0,2048}"  # or a link's address
_IGNORED = re.compile(
    rb"\x1b(?!%b)(?:%b[@-~]|%b(?:\a|\x1b\\)|[()][0-9A-Z]|[78=>])?" % (_MOVE, _PARAMETERS, _TITLE)
)
_UNFINISHED_CODE = re.compile(rb"\x1b(?:%b|%b\x1b?|[()])?\Z" % (_PARAMETERS, _TITLE))
_LONGEST_CODE = 2052
_UNFINISHED_TEXT = re.compile(rb"(?:\r|[\xc2-\xf4][\x80-\xbf]{0,2})\Z")
_MOVES = re.compile(rb"(\r\r*(?!\n)|\x08\x08*|\x1b%b)" % _MOVE)


class Terminal:
    """Takes a stream of any length, in pieces of any size, in constant memory."""

    def __init__(self, before: Excerpt | None = None, side: int = SIDE) -> None:
        """Goes on from `before`, and keeps `side` bytes of each end."""
        before = before or Excerpt()
        self._side = side
        self._above = bytearray(before.kept)  # all that comes before the open line
        self._cut = before.size - len(before.kept)  # the bytes that are gone from its middle
        self._top = len(before.kept)  # the cursor cannot go back past this place in it
        # A line is opened by the first move in it. Until then, as in most output, none is decoded.
        self._line: str | None = None
        self._column = 0
        self._below: list[str] = []  # the lines under the open one, the nearest last
        self._unfinished = b""  # what the next piece may give another meaning

    def write(self, data: bytes) -> None:
        data = self._unfinished + data
        code = b""
        if b"\x1b" in data:
            data, code = _split_end(data, _UNFINISHED_CODE, _LONGEST_CODE)
            data = _IGNORED.sub(b"", data)
        data, text = _split_end(data, _UNFINISHED_TEXT, 3)
        self._unfinished = text + code
        self._play(data)

    def excerpt(self) -> Excerpt:
        """Ends the stream, and returns both ends of what it left."""
        self._play(_IGNORED.sub(b"", self._unfinished))
        self._unfinished = b""
        self._close_lines()
        size = len(self._above) + self._cut
        del self._above[self._side : -self._side]
        self._cut = size - len(self._above)
        return Excerpt(bytes(self._above), size)

    def text(self) -> str:
        """Ends the stream, and returns what it left, with a line in place of what was cut."""
        kept = self.excerpt().kept
        if self._cut:
            kept = b"%b\n[truncated %d bytes]\n%b" % (
                kept[: self._side],
                self._cut,
                kept[self._side :],
            )
        return kept.decode(errors="replace")

    def is_cut(self) -> bool:
        return self._cut > 0

    def _play(self, data: bytes) -> None:
        # These tests are far quicker than the pattern.
        returns = b"\r" in data and data.count(b"\r") > data.count(b"\r\n")
        may_move = returns or b"\b" in data or b"\x1b" in data
        first, *rest = _MOVES.split(data) if may_move else [data]
        self._print(first)
        for move, text in zip(rest[::2], rest[1::2], strict=True):
            self._move(move)
            self._print(text)

    def _print(self, data: bytes) -> None:
        while data and self._line is not None:
            row, newline, data = data.partition(b"\n")
            if text := row.removesuffix(b"\r").decode(errors="surrogateescape"):
                end = self._column + len(text)
                self._line = (
                    self._line[: self._column].ljust(self._column) + text + self._line[end:]
                )
                self._column = end
            if newline:
                self._close_line(b"\n")
                self._line = self._below.pop() if self._below else None
                self._column = 0
            elif self._column > limits.SCREEN_BYTES:
                self._close_lines()
        self._append(data)

    def _move(self, move: bytes) -> None:
        if self._line is None:
            if move in (b"\x1b[K", b"\x1b[0K"):  # GCC and grep put one after each colour.
                return
            self._line = self._take_line()
            self._column = len(self._line)
        kind = move[-1:]
        number = int(move[2:-1] or 0) if kind.isalpha() else len(move)
        count = min(number or 1, limits.SCREEN_LINES)
        match kind:
            case b"\r":
                self._column = 0
            case b"\b" | b"D":
                self._column = max(self._column - (number or 1), 0)
            case b"C":
                self._column = min(self._column + count, limits.SCREEN_BYTES)
            case b"G":
                self._column = count - 1
            case b"A" | b"F":
                self._up(count)
            case b"B" | b"E":
                self._down(count)
            case b"K" | b"J" if number == 0:
                self._line = self._line[: self._column]
                if kind == b"J":
                    self._below.clear()
            case b"K":
                self._line = self._line[self._column + 1 :].rjust(len(self._line)) * (number == 1)
        if kind in b"EF":
            self._column = 0

    def _up(self, count: int) -> None:
        for _ in range(min(count, limits.SCREEN_LINES - len(self._below))):
            if not self._above.endswith(b"\n", self._top):
                return
            self._above.pop()
            self._below.append(self._line or "")
            self._line = self._take_line().removesuffix("\r")

    def _down(self, count: int) -> None:
        for _ in range(min(count, len(self._below))):
            self._close_line(b"\n")
            self._line = self._below.pop()

    def _take_line(self) -> str:
        """Takes back the last line. Of a very long one, only the end is still on the screen."""
        self._top = max(self._top, len(self._above) - limits.SCREEN_BYTES)
        start = max(self._above.rfind(b"\n", self._top) + 1, self._top)
        line = self._above[start:].decode(errors="surrogateescape")
        del self._above[start:]
        return line

    def _close_line(self, ending: bytes) -> None:
        line = (self._line or "").rstrip(" ")  # Spaces are how many a bar is erased.
        self._append(line.encode(errors="surrogateescape") + ending)

    def _close_lines(self) -> None:
        self._down(len(self._below))
        self._close_line(b"")
        self._line = None

    def _append(self, data: bytes) -> None:
        self._above += data
        tail = self._side + limits.SCREEN_BYTES  # enough, even if the whole screen is erased
        if len(self._above) > self._side + 2 * tail:
            self._cut += len(self._above) - self._side - tail
            del self._above[self._side : -tail]
            self._top = 2 * self._side


def without_colour(text: str) -> Excerpt:
    """Is for a value or a traceback. As in a notebook, nothing in those overwrites the rest."""
    excerpt = Excerpt()
    excerpt.write(_IGNORED.sub(b"", text.encode(errors="backslashreplace")))
    return excerpt


def _split_end(data: bytes, pattern: re.Pattern[bytes], longest: int) -> tuple[bytes, bytes]:
    end = pattern.search(data, max(len(data) - longest, 0))
    return (data[: end.start()], end[0]) if end else (data, b"")
