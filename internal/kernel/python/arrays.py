"""Keeps NumPy arrays that share memory from coming back as copies.

Such arrays are saved as views of one flat array, which has all the memory of their owner. Which
arrays overlap is known only once every variable has been pickled. So a snapshot follows a plan,
which is usually the last snapshot's, and starts again if it finds that it needs another.

With copy-on-write, pandas shares memory between its objects only until one of them is written to,
and would not know after a restore that they still do. So their arrays are then copied.
"""

import array as standard_array
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from . import rebuild
from .instances import Attempt, Shape

_BUFFERS = (bytearray, standard_array.array)
_PANDAS_DEPTH = 4  # how deep pandas puts an array in what its __reduce__ returns


class Sharing(NamedTuple):
    """Says what shares the memory of one owner, besides its plain arrays."""

    pandas: bool  # the arrays inside pandas objects
    buffer: bool  # the owner itself, which is a bytearray or the like, and is saved too


class _Storage(NamedTuple):
    """The memory of one or more PyTorch tensors."""

    holder: object
    start: int
    end: int


Plan = dict[int, Sharing]  # by the id of the owner


class Arrays:
    """Serves one snapshot, in a kernel that has imported NumPy."""

    def __init__(self, numpy: Any, variables: Iterable[object], plan: Plan) -> None:
        self.ndarray = numpy.ndarray
        self._numpy = numpy
        self._met: dict[int, Any] = {}
        self._in_pandas: dict[int, Any] = {}
        self._storages: dict[int, _Storage] = {}  # by id
        self._copied: set[int] = set()  # against the plan
        self._memories: dict[int, Any] = {}  # by the id of the owner
        self._flat: set[int] = set()  # the ids of those memories
        # The views that variables hold are easy to find, and most often that saves a new start.
        named = {id(v): v for v in variables if issubclass(type(v), self.ndarray)}
        self._plan = self._make_plan(named.values(), lambda _: None)[0] | plan
        self._followed: Plan = {}

    def close(self) -> None:
        for held in self._met, self._in_pandas, self._memories, self._storages:
            held.clear()

    def reduce(self, shape: Shape | None, array: Any, attempt: Attempt) -> Any:
        """`shape` is that of a subclass."""
        if id(array) in self._flat:
            return self._reduce_memory(array)
        self._met[id(array)] = array
        owner = self._owner(array)
        sharing = self._plan.get(id(owner))
        if sharing is not None:
            self._followed[id(owner)] = sharing
        if sharing is not None and (sharing.pandas or id(array) not in self._in_pandas):
            if (shape is None or shape.can_be_view) and attempt.saves_extra(array):
                view = self._as_view(array, self._memory(owner, sharing))
                self._copied.discard(id(array))
                return shape.view(array, view) if shape else (rebuild.array_view, view)
            self._copied.add(id(array))
        return shape.reduce(array, attempt) if shape else NotImplemented

    def reduce_pandas(self, shape: Shape, obj: Any, attempt: Attempt) -> Any:
        """Notes which arrays an object of pandas holds."""
        reduced = shape.reduce(obj, attempt)
        if reduced is NotImplemented:
            reduced = obj.__reduce_ex__(5)
        self._note_pandas(reduced, _PANDAS_DEPTH)
        return reduced

    def note_storage(self, storage: object, address: int, size: int) -> None:
        """Notes the memory of a tensor. What else lies in it comes back as a copy."""
        if size and address:
            self._storages[id(storage)] = _Storage(storage, address, address + size)

    def review(self, variable_of: Callable[[object], str | None]) -> tuple[Plan, bool, list[str]]:
        """Returns the plan that the saved arrays need, and whether it was the one followed.

        It also names the variables with an array that was copied, though it shared its memory.
        """
        saved = [array for array in self._met.values() if variable_of(array)]
        plan, cut_off = self._make_plan(saved, variable_of)
        cut_off += [a for a in saved if id(a) in self._copied and id(self._owner(a)) in plan]
        cut_off += self._cut_off_from_tensors(saved, variable_of)
        return plan, plan == self._followed, sorted({variable_of(a) or "" for a in cut_off})

    def _cut_off_from_tensors(
        self, arrays: list[Any], variable_of: Callable[[object], str | None]
    ) -> list[Any]:
        """Returns the arrays and storages that have a byte in common with another saved storage."""
        storages = sorted(
            (span for span in self._storages.values() if variable_of(span.holder)),
            key=lambda span: span.start,
        )
        if not storages:
            return []
        starts = [span.start for span in storages]
        furthest = list(accumulate((span.end for span in storages), max))

        def overlaps(array: Any) -> bool:
            start, end = _span(self._plain(array))
            before = bisect_left(starts, end)
            return before > 0 and furthest[before - 1] > start

        later = zip(storages[1:], furthest, strict=False)
        cut_off = [span.holder for span, reached in later if reached > span.start]
        return cut_off + [array for array in arrays if self._plain(array).size and overlaps(array)]

    def _make_plan(
        self, arrays: Iterable[Any], variable_of: Callable[[object], str | None]
    ) -> tuple[Plan, list[Any]]:
        """Also returns the writable arrays that must part from the pandas objects around them."""
        groups: defaultdict[int, list[Any]] = defaultdict(list)
        buffers = set()
        for array in arrays:
            owner = self._owner(array)
            groups[id(owner)].append(array)
            if type(owner) in _BUFFERS and variable_of(owner):
                buffers.add(id(owner))

        plan: Plan = {}
        cut_off: list[Any] = []
        for key, group in groups.items():
            if len(group) == 1 and key not in buffers:
                continue
            in_pandas = [array for array in group if id(array) in self._in_pandas]
            if self._overlap(in_pandas) and _pandas_copies_on_write():
                group = [array for array in group if id(array) not in self._in_pandas]
                cut_off += filter(self._is_writable, group)
                in_pandas = []
            if key in buffers or (any(map(self._is_writable, group)) and self._overlap(group)):
                plan[key] = Sharing(pandas=bool(in_pandas), buffer=key in buffers)
        return plan, cut_off

    def _owner(self, array: Any) -> Any:
        """Returns the buffer that has an array's memory, or else the last array on the way."""
        if type(array) is self.ndarray and array.base is None:
            return array
        last = holder = array
        while True:
            if issubclass(type(holder), self.ndarray):
                last = holder
                holder = self.ndarray.base.__get__(holder)
            elif type(holder) is memoryview:
                holder = holder.obj
            elif type(holder).__name__ == "DummyArray":  # as_strided puts one in between.
                holder = holder.base
            else:
                return holder if type(holder) in _BUFFERS else last

    def _memory(self, owner: Any, sharing: Sharing) -> Any:
        """Returns what stands for all of an owner's memory in the pickles."""
        if sharing.buffer and type(owner) in _BUFFERS:
            return owner
        if id(owner) not in self._memories:
            if type(owner) in _BUFFERS:
                flat = self._numpy.frombuffer(owner, "u1")
            else:
                flat = self._plain(owner).ravel("K")
                flat = flat if flat.dtype.hasobject else flat.view("u1")
            self._memories[id(owner)] = flat
            self._flat.add(id(flat))
        return self._memories[id(owner)]

    def _reduce_memory(self, flat: Any) -> Any:
        """An array of objects is made before it is filled, as an object may hold a view of it."""
        if not flat.dtype.hasobject:
            return NotImplemented
        made = (len(flat), flat.dtype)
        return self._numpy.empty, made, flat.tolist(), None, None, rebuild.fill_array

    def _as_view(self, array: Any, memory: Any) -> tuple[Any, ...]:
        """Returns the arguments of rebuild.array_view, or raises if they would not give it."""
        plain = self._plain(array)
        flat = self._numpy.frombuffer(memory, "u1") if type(memory) in _BUFFERS else memory
        offset = _address(plain) - _address(flat)
        view = (memory, offset, plain.shape, plain.dtype, plain.strides, plain.flags.writeable)
        has_own_storage = plain.dtype.hasobject and plain.dtype.kind not in "OV"  # StringDType
        if has_own_storage or rebuild.array_view(*view).flags.writeable != plain.flags.writeable:
            raise ValueError("the array cannot be saved as a view")
        return view

    def _note_pandas(self, part: Any, depth: int) -> None:
        if issubclass(type(part), self.ndarray):
            self._in_pandas[id(part)] = part
        elif depth and type(part) in (tuple, list, dict):
            for item in part.values() if type(part) is dict else part:
                self._note_pandas(item, depth - 1)

    def _overlap(self, arrays: list[Any]) -> bool:
        """Whether two of the arrays may have a byte in common."""
        spans = sorted(_span(plain) for plain in map(self._plain, arrays) if plain.size)
        return any(start < end for (_, end), (start, _) in pairwise(spans))

    def _is_writable(self, array: Any) -> bool:
        return bool(self._plain(array).flags.writeable)

    def _plain(self, array: Any) -> Any:
        """Returns a view that has none of a subclass's code."""
        return array if type(array) is self.ndarray else self.ndarray.view(array, self.ndarray)


def find(variables: Iterable[object], plan: Plan) -> Arrays | None:
    numpy = sys.modules.get("numpy")
    return Arrays(numpy, variables, plan) if hasattr(numpy, "ndarray") else None


def _pandas_copies_on_write() -> bool:
    """It always does from pandas 3, and in pandas 2 if it is told to."""
    pandas: Any = sys.modules["pandas"]
    if int(pandas.__version__.partition(".")[0]) >= 3:
        return True
    return getattr(pandas.options.mode, "copy_on_write", False) is True


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _span(array: Any) -> tuple[int, int]:
    """Returns the address of an array's first byte, and the one after its last."""
    steps = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = _address(array) + sum(step for step in steps if step < 0)
    return start, start + sum(map(abs, steps)) + array.itemsize
