"""Reads and writes text so that a file keeps its encoding, its line endings and its mode."""

import codecs
import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from . import limits
from .results import counted

_SAMPLE_BYTES = 8000  # in which git, too, looks for a NUL
_BLOCK_BYTES = 1 << 20

# UTF-32's come first, since one of them begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


class NotText(ValueError):
    pass


class TextFile:
    """An open file, in UTF-8 unless a byte order mark or the caller names another encoding.

    A byte that is not of that encoding is read as a lone surrogate, and written back as it was.
    """

    def __init__(self, path: str, encoding: str | None = None) -> None:
        if not stat.S_ISREG(os.stat(path).st_mode):  # To open a pipe could wait for ever.
            raise NotText(f"{path} is {'a folder' if os.path.isdir(path) else 'not a file'}")
        self.path = path
        self._file: BinaryIO = open(path, "rb", 0)  # noqa: SIM115 - __exit__ closes it
        self._start = self._file.read(_SAMPLE_BYTES)
        self._mark = next(filter(self._start.startswith, _MARKS), b"")
        self.encoding = _MARKS.get(self._mark) or encoding or "utf-8"
        self.is_named = bool(self._mark or encoding)

    def __enter__(self) -> "TextFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def pieces(self) -> Iterator[str]:
        """Yields the text, with its own line endings."""
        if b"\0" in self._start and not self.is_named:
            raise NotText(
                f"{self.path} is not text. display(path) shows a picture or a PDF. For UTF-16"
                ' with no byte order mark, give encoding="utf-16-le"'
            )
        decoder = codecs.getincrementaldecoder(self.encoding)("surrogateescape")
        data = self._start[len(self._mark) :]
        while data:
            yield decoder.decode(data)
            data = self._file.read(_BLOCK_BYTES)
        yield decoder.decode(b"", final=True)

    def blocks(self) -> Iterator[str]:
        """Yields the text with "\\n" for each line ending, so that lines are numbered as by git."""
        is_old_mac = b"\r" in self._start.rstrip(b"\r\0") and b"\n" not in self._start
        held = ""
        for piece in self.pieces():
            text = held + piece
            held = "\r" * text.endswith("\r")
            if "\r" in text:
                text = text.removesuffix(held).replace("\r\n", "\n")
            yield text.replace("\r", "\n") if is_old_mac else text
        if held:
            yield "\n"

    def has_crlf(self) -> bool:
        """Says whether most of the first lines end as on Windows."""
        start = self._start.decode(self.encoding, "replace")
        return 2 * start.count("\r\n") > start.count("\n")

    def encode(self, text: str) -> bytes:
        return self._mark + text.encode(self.encoding, "surrogateescape")

    def data(self) -> bytes:
        self._file.seek(0)
        return self._file.read()


def read_lines(path: str, encoding: str | None, first: int, last: int) -> tuple[str, int]:
    """Returns the text of some lines, and how many the file has. It holds none of the others."""
    kept = []
    room = limits.TEXT_CHARS
    line = 1  # in which the next block begins
    is_open = False  # whether that line has any text yet
    with TextFile(path, encoding) as file:
        for block in filter(None, file.blocks()):
            endings = block.count("\n")
            if first <= line + endings and line <= last and room >= 0:
                wanted = block.split("\n")[max(first - line, 0) : last - line + 1]
                kept.append("\n".join(wanted) + "\n" * (line + endings > last))
                room -= len(kept[-1])
            line += endings
            is_open = not block.endswith("\n")
    total = line - 1 + is_open
    if room < 0:
        raise ValueError(
            f"workspace.read: that is over {limits.TEXT_CHARS >> 20} MiB of text, and {path} has"
            f" {counted(total, 'line')}: give a start and an end that are closer, or use open()"
        )
    return "".join(kept), total


def has_stray_bytes(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return True
    return False


def save(path: str, data: bytes) -> None:
    """Writes a file whole or not at all. A link to it stays a link."""
    real = os.path.realpath(path)
    exists = os.path.exists(real)
    if exists and not os.path.isfile(real):
        raise NotText(f"{path} is not a file")
    if exists and not os.access(real, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    folder, name = os.path.split(real)
    draft = os.path.join(folder, f".draft-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb") as file:
            if exists:
                os.chmod(draft, stat.S_IMODE(os.stat(real).st_mode))
            file.write(data)
        os.replace(draft, real)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None  # The draft's name says nothing.
    finally:
        with suppress(OSError):
            os.unlink(draft)
    if name.endswith(".py"):
        _drop_bytecode(os.path.join(folder, "__pycache__"), name.removesuffix("py"))


def _drop_bytecode(cache: str, prefix: str) -> None:
    """Python would take it for current after an edit that kept the file's size and its second."""
    with suppress(OSError):
        for name in os.listdir(cache):
            if name.startswith(prefix):
                os.unlink(os.path.join(cache, name))
