"""Loads the parts that pack.py made, each at its own risk."""

import io
import pickle
from typing import Any

from . import keyed
from .nans import Nans
from .pack import Packed
from .sections import Abort, Reader


class Borrowed(Exception):
    """A part needs an object of one that did not load."""

    def __init__(self, cause: BaseException) -> None:
        self.cause: BaseException = cause.cause if isinstance(cause, Borrowed) else cause


class OtherPython(Exception):
    def __str__(self) -> str:
        return "it has code that another version of Python compiled"


class _Input:
    """Lets one unpickler, and so one memo, read from one file and then from another."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self.file = file

    def read(self, size: int) -> bytes:
        return self.file.read(size)

    def readinto(self, buffer: Any) -> int:
        return self.file.readinto(buffer)

    def readline(self) -> bytes:
        return self.file.readline()


class _Unpickler(pickle.Unpickler):
    borrowed: list[object]
    nans: Nans
    containers: keyed.Loader

    def persistent_load(self, pid: int | bytes | keyed.Pid) -> object:
        if isinstance(pid, tuple):
            return self.containers.load(pid)
        return self.borrowed[pid] if isinstance(pid, int) else self.nans.named(pid)


class Unpacker:
    def __init__(
        self, parts: list[Packed], anchors: list[object], reader: Reader, same_python: bool
    ) -> None:
        self.values: dict[int, object] = {}
        self.errors: dict[int, BaseException] = {}
        self._parts = dict(enumerate(parts, 1))
        self._lent = {0: anchors}
        self._nans = Nans()
        self._reader = reader
        self._same_python = same_python

    def pending(self) -> list[int]:
        """Returns the parts that have not loaded, each after those that it borrows from."""
        return [number for number in self._parts if number not in self.values]

    def load(self, number: int) -> bool:
        try:
            self.values[number], self._lent[number] = self._load(self._parts[number])
        except Abort:
            raise
        except BaseException as error:
            self.errors[number] = error.with_traceback(None)
            return False
        self.errors.pop(number, None)
        return True

    def _load(self, part: Packed) -> tuple[object, list[object]]:
        if part.has_code and not self._same_python:
            raise OtherPython
        for lender, _ in part.borrows:
            if lender in self.errors:
                raise Borrowed(self.errors[lender])
        buffers = [self._reader.read(section) for section in part.buffers]
        body = part.body
        source = _Input(self._reader.stream(body) if isinstance(body, int) else io.BytesIO(body))
        unpickler = _Unpickler(source, buffers=buffers)
        unpickler.borrowed = [self._lent[lender][place] for lender, place in part.borrows]
        unpickler.nans = self._nans
        unpickler.containers = keyed.Loader()
        value = unpickler.load()
        unpickler.containers.finish()
        source.file = io.BytesIO(part.lends)
        return value, unpickler.load() if part.lends else []
