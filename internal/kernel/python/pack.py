"""Pickles each value apart, so that it fails alone and is stored alone, yet keeps what they share.

An object belongs to the first part that meets it, and a later part borrows it by a persistent id.
At the end each part lists what it has lent, in a second pickle that is nothing but references into
the memo of its first. A part's own bytes therefore never depend on who borrows from it.
"""

import importlib
import io
import marshal
import pickle
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from . import limits, sets
from .classes import Call
from .instances import SIMPLE, Attempt
from .reducers import Reducers
from .sections import Abort, Reader, Writer

_NAN_MODULES = ("math", "numpy")  # the modules that have a `nan`
_SERIAL_BYTES = 4


class _Nans:
    """Gives each NaN of a snapshot a name, as pickle would make a new one wherever it is held.

    A NaN equals nothing, so a dict or a list finds it only by its identity.
    """

    def __init__(self) -> None:
        self._names: dict[int, bytes] = {}
        self._values: dict[bytes, object] = {}
        for module in _NAN_MODULES:
            if type(nan := getattr(sys.modules.get(module), "nan", None)) is float:
                self._names[id(nan)] = module.encode()

    def name(self, nan: complex) -> bytes:
        name = self._names.get(id(nan))
        if name is None:
            name = len(self._values).to_bytes(_SERIAL_BYTES, "big") + marshal.dumps(nan, 2)
            self._names[id(nan)] = name
            self._values[name] = nan  # which keeps its id from being reused
        return name

    def named(self, name: bytes) -> object:
        if name not in self._values:
            if name.isalpha():
                self._values[name] = importlib.import_module(name.decode()).nan
            else:
                self._values[name] = marshal.loads(name[_SERIAL_BYTES:])
        return self._values[name]


_KEYED = frozenset({dict, defaultdict, OrderedDict, Counter})

Pid = tuple[Any, ...]


class _KeyedSaver:
    """Keeps a dict or a set whole when its keys' hashes depend on objects that lead back to it.

    Pickle hashes each key as soon as it meets it, which in a cycle is before the key has been
    filled. So such a container travels as a persistent id: the empty container, and then what it
    holds. A set travels so too if it needs its layout. Each pickle has its own saver.
    """

    def __init__(self) -> None:
        self._blanks: dict[int, Call] = {}

    def of_dict(self, obj: Any) -> Pid | None:
        """Returns None for what pickle can be left to save."""
        kind = type(obj)
        if type(kind) is not type or kind not in _KEYED or SIMPLE.issuperset(map(type, obj)):
            return None
        if getattr(obj, "__dict__", None):
            return None
        blank = Call(kind, obj.default_factory) if kind is defaultdict else Call(kind)
        self._blanks[id(obj)] = blank
        return blank, [*obj], [*obj.values()]

    def of_set(self, obj: Any) -> Pid | None:
        """Returns None for what pickle can be left to save."""
        if not sets.needs_layout(obj):
            return None
        members = (*obj,)
        layout = sets.layout_of(obj)
        is_frozen = type(obj) is frozenset
        blank = Call(sets.frozen, members, layout) if is_frozen else Call(set)
        self._blanks[id(obj)] = blank
        # A tuple of the members would add a level of nesting for each node of a graph.
        return (blank,) if is_frozen else (blank, layout, *members)

    def again(self, obj: object) -> Pid | None:
        blank = self._blanks.get(id(obj))
        return (blank,) if blank else None


class _KeyedLoader:
    """Fills the containers of one pickle, as _KeyedSaver wrote them."""

    def __init__(self) -> None:
        self._met: list[tuple[Any, Any, Any, list[object]]] = []

    def load(self, pid: Pid) -> object:
        container = pid[0]
        if len(pid) > 1:
            keys, values = (pid[2:], pid[1]) if type(pid[1]) is bytes else pid[1:]
            with suppress(Exception):  # Now if it can be, as a __setstate__ may read it.
                _fill(container, keys, values)
            self._met.append((container, keys, values, [*container]))
        return container

    def finish(self) -> None:
        """Fills again each container that does not find its keys, now that they are whole."""
        for container, keys, values, filled in self._met:
            was_whole_set = type(container) is set and len(filled) == len(keys)
            if was_whole_set and not sets.has_order(container, filled):
                keys, values = [*container], None  # What a __setstate__ has done to it stands.
            if len(container) < len(keys) or not all(map(container.__contains__, keys)):
                container.clear()
                _fill(container, keys, values)
            if type(values) is bytes:
                sets.arrange(container, keys, values)


def _fill(container: Any, keys: Iterable[object], values: Any) -> None:
    """In place of the values, a set has its layout."""
    if type(container) is set:
        container.update(keys)
    else:
        for key, value in zip(keys, values, strict=True):
            container[key] = value


_ATOMS = frozenset({type(None), bool, int, float, complex})
_TEXTS = frozenset({str, bytes})
_CONTAINERS = frozenset({list, dict, set, tuple, frozenset, *_TEXTS})
_SHORT = 256  # A text that is shorter is cheaper to copy than to share.
_EMPTY = ()
_MAX_SPLIT = 64


class Packed(NamedTuple):
    """A part, as the index holds it. Part 0 stands for the anchors, and has none of this."""

    body: bytes | int  # the pickle, or the number of its section
    buffers: list[int]  # the sections of its out-of-band buffers
    borrows: list[tuple[int, int]]  # for each persistent id, a part and a place in what that lends
    lends: bytes
    has_code: bool


def is_small_atom(value: Any) -> bool:
    """False of a NaN, which is found in a dict or a list only by its identity."""
    return (
        value == value if type(value) in _ATOMS else type(value) in _TEXTS and len(value) < _SHORT
    )


class _Output:
    """Keeps a pickle in memory until it proves large, and then streams it into a section."""

    def __init__(self, writer: Writer) -> None:
        self.held = bytearray()
        self.spilled = False
        self.buffers: list[pickle.PickleBuffer] = []
        self.writer: Writer | None = writer

    def write(self, data: Any) -> None:
        raw = pickle.PickleBuffer(data).raw()
        if not self.writer or (
            not self.spilled and len(self.held) + len(raw) < limits.SNAPSHOT_SECTION_BYTES
        ):
            self.held += raw
            return
        self.spilled = True
        self.writer.write(self.held)
        self.writer.write(raw)
        self.held.clear()

    def keeps_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if len(buffer.raw()) < limits.SNAPSHOT_SECTION_BYTES:
            return True
        self.buffers.append(buffer)
        return False


class Part(pickle.Pickler):
    def __init__(
        self, root: object, owners: dict[int, Any], nans: _Nans, reducers: Reducers, writer: Writer
    ) -> None:
        self._output = _Output(writer)
        super().__init__(self._output, 5, buffer_callback=self._output.keeps_in_band)
        self.root = root
        self.variable: str | None = None
        self.owned: list[object] = []  # which also keeps their ids from being reused
        self.borrowed: dict[int, int] = {}  # from an object's id to its persistent id
        self.plain = True  # nothing but built-in containers, which cannot fail to load
        self.body: bytes | int = b""
        self.buffers: list[int] = []
        self.left_out: dict[str, BaseException] = {}  # attributes, each with the reason
        self._has_code = False
        self._keyed = _KeyedSaver()
        self._owners = owners
        self._nans = nans
        self._reducers = reducers
        self._writer = writer

    @property
    def large(self) -> bool:
        return isinstance(self.body, int) or bool(self.buffers)

    def persistent_id(self, obj: Any) -> int | bytes | Pid | None:
        kind = type(obj)
        if kind in _ATOMS:
            return None if obj == obj else self._nans.name(obj)
        if (kind in _TEXTS and len(obj) < _SHORT) or obj is _EMPTY:
            return None
        key = id(obj)
        owner = self._owners.get(key)
        if owner is None:
            shared = kind in _CONTAINERS or _has_identity(obj, self._reducers)
            self._owners[key] = self if shared else False
            self.owned.append(obj)
            if (kind is set or kind is frozenset) and (
                len(obj) > 1 or self._reducers.has_own_hashes
            ):
                return self._keyed.of_set(obj)
            return self._keyed.of_dict(obj) if self._reducers.has_own_hashes else None
        if owner is not self and owner is not False:
            return self.borrowed.setdefault(key, len(self.borrowed))
        return self._keyed.again(obj)

    def reducer_override(self, obj: Any) -> Any:
        self.plain = False
        return self._reducers.reduce(obj)

    def fill(self) -> None:
        output = self._output
        definitions = self._reducers.definitions
        self.dump(self.root)
        self._has_code = self._reducers.definitions > definitions
        self.body = self._writer.end_section() if output.spilled else bytes(output.held)
        for buffer in output.buffers:
            self._writer.write(buffer.raw())
            self.buffers.append(self._writer.end_section())

    def finish(self, borrows: list[tuple[int, int]], lent: list[object]) -> Packed:
        self._output.held.clear()
        self._output.writer = None
        if lent:
            self.dump(tuple(lent))
        return Packed(self.body, self.buffers, borrows, bytes(self._output.held), self._has_code)


def _has_identity(obj: Any, reducers: Reducers) -> bool:
    """False for what any part can make for itself, which would only tie their fates together."""
    kind = type(obj)
    if kind is FunctionType or issubclass(kind, (type, ModuleType)):
        return not reducers.importable(obj)
    if kind in (BuiltinFunctionType, MethodType, CodeType, Call):
        return False
    return not str(kind.__module__).startswith("numpy.dtype")


class Packer:
    def __init__(self, anchors: list[object], reducers: Reducers, writer: Writer) -> None:
        """Anchors are objects that the next process has of its own."""
        self._reducers = reducers
        self._writer = writer
        self._owners: dict[int, Any] = {}
        self._nans = _Nans()
        self._anchors = Part(None, self._owners, self._nans, reducers, writer)
        self._anchors.owned = anchors
        self._own(self._anchors)
        self._parts: list[Part] = []
        self._values: dict[str, Part] = {}

    def add(self, name: str, value: object) -> Part:
        """Pickles a value. If it raises, nothing has changed."""
        part = self._pickle(value)
        part.variable = name
        self._values[name] = part
        self._parts.append(part)
        return part

    def variable_of(self, obj: object) -> str | None:
        """Names the first value that holds an object, if any does."""
        part = self._owners.get(id(obj))
        return part.variable if part else None

    def finish(self) -> tuple[list[Packed], dict[str, int]]:
        """Returns the parts, and the number of each value's."""
        lent = self._lent()
        self._parts = [piece for part in self._parts for piece in self._split(part, lent[part])]
        lent = self._lent()
        lent[self._anchors] = self._anchors.owned
        numbers = {part: number for number, part in enumerate([self._anchors, *self._parts])}
        places = {
            id(obj): (numbers[part], place)
            for part, objects in lent.items()
            for place, obj in enumerate(objects)
        }
        packed = [p.finish([places[key] for key in p.borrowed], lent[p]) for p in self._parts]
        return packed, {name: numbers[part] for name, part in self._values.items()}

    def close(self) -> None:
        """Lets go of the values now. A buffer that is still held cannot be resized."""
        self._owners.clear()
        self._reducers.close()

    def _pickle(self, root: object) -> Part:
        """Pickles all of a value, or else what its objects cannot do without."""
        attempt = Attempt()
        cause = Exception()
        while True:
            self._reducers.begin(attempt)
            try:
                part = self._fill(root)
            except Exception as error:
                if attempt.suspect is None:
                    raise
                attempt = Attempt(attempt.without_extras | {attempt.suspect})
                cause = error.with_traceback(None)
            else:
                part.left_out = dict.fromkeys(attempt.left_out, cause)
                return part

    def _fill(self, root: object) -> Part:
        part = Part(root, self._owners, self._nans, self._reducers, self._writer)
        sections = self._writer.sections
        try:
            part.fill()
        except BaseException:
            self._disown(part)
            self._writer.rewind(sections)
            raise
        return part

    def _own(self, part: Part) -> None:
        self._owners.update(dict.fromkeys(map(id, part.owned), part))

    def _disown(self, part: Part) -> None:
        for obj in part.owned:
            self._owners.pop(id(obj), None)

    def _lent(self) -> dict[Part, list[object]]:
        wanted = {key for part in self._parts for key in part.borrowed}
        lenders = {self._owners[key] for key in wanted}
        return {
            part: [obj for obj in part.owned if id(obj) in wanted] if part in lenders else []
            for part in self._parts
        }

    def _split(self, part: Part, lent: list[object]) -> list[Part]:
        """Makes a part of each thing that a small value lends, in case the rest fails to load."""
        inner = [obj for obj in reversed(lent) if obj is not part.root]
        if isinstance(part.root, type):  # Its members and fields cannot be without it.
            inner = [obj for obj in inner if any(obj is p.root for p in self._values.values())]
        safe = part.plain and not part.borrowed
        if safe or part.large or not 0 < len(inner) <= _MAX_SPLIT:
            return [part]
        owners = {id(obj): self._owners.get(id(obj), False) for obj in part.owned}
        self._disown(part)
        pieces: list[Part] = []
        try:
            for obj in [*inner, part.root]:
                pieces.append(self._pickle(obj))
        except Exception:  # A cycle may pickle from one of its members and not from another.
            for piece in pieces:
                self._disown(piece)
            self._owners.update(owners)
            return [part]
        self._values.update({name: pieces[-1] for name, p in self._values.items() if p is part})
        return pieces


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
    nans: _Nans
    containers: _KeyedLoader

    def persistent_load(self, pid: int | bytes | Pid) -> object:
        if isinstance(pid, tuple):
            return self.containers.load(pid)
        return self.borrowed[pid] if isinstance(pid, int) else self.nans.named(pid)


class Unpacker:
    """Loads the parts that a Packer made. One that fails costs only those that borrow from it."""

    def __init__(
        self,
        parts: list[Packed],
        anchors: list[object],
        reader: Reader,
        same_python: bool,
        own: Iterable[str],
    ) -> None:
        """`own` names the agent's modules."""
        self.values: dict[int, object] = {}
        self.errors: dict[int, BaseException] = {}
        self.reordered: set[int] = set()  # the parts with a set that has lost its order
        self._own = {"builtins", "__main__", *own}
        self._parts = dict(enumerate(parts, 1))
        self._lent = {0: anchors}
        self._nans = _Nans()
        self._reader = reader
        self._same_python = same_python

    def pending(self) -> list[int]:
        """Returns the parts that have not loaded, each after those that it borrows from."""
        return [number for number in self._parts if number not in self.values]

    def load(self, number: int) -> bool:
        try:
            self.values[number], self._lent[number] = self._load(self._parts[number])
            if self._lost_an_order(number):
                self.reordered.add(number)
        except Abort:
            raise
        except BaseException as error:
            self.errors[number] = error.with_traceback(None)
            return False
        finally:
            sets.reordered.clear()
        self.errors.pop(number, None)
        return True

    def _lost_an_order(self, number: int) -> bool:
        """Passes over the sets that a library keeps of its own objects, such as a figure's."""
        for found in sets.reordered:
            kinds = map(type, sets.members_of(found))
            if found is self.values[number] or all(str(k.__module__) in self._own for k in kinds):
                return True
        return any(
            self._lent[lender][place] is self.values[lender]
            for lender, place in self._parts[number].borrows
            if lender in self.reordered and not issubclass(type(self.values[lender]), type)
        )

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
        unpickler.containers = _KeyedLoader()
        value = unpickler.load()
        unpickler.containers.finish()
        source.file = io.BytesIO(part.lends)
        return value, unpickler.load() if part.lends else []
