"""Keeps the order in which a set gives its members.

That order is the order of the slots in its hash table, which depends on the table's size and on all
that was ever added and removed. So a snapshot saves the table's layout, and a restore puts each
member back in its slot. That works if the member has the same hash again, as strings and numbers
do. An object that is hashed by its address has not, and the model is told.
"""

import operator
import sys
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

_UNUSED, _MEMBER, _REMOVED = range(3)  # A layout has one of these for each slot.
_LEAST_SLOTS = 8
_SAME_HASH = frozenset(map(id, (str, bytes, int, bool)))  # in every kernel
_FEW = 100

# An int is its own hash, so this plus a slot's number goes to that slot in a table of any size.
_FILLER = sys.hash_info.modulus // 2 + 1

# The sets that were loaded in another order than they had, until pack.py takes them.
reordered: list[Any] = []


def needs_layout(saved: Any) -> bool:
    """False if to add the members one by one, as pickle does, is sure to give their order."""
    if len(saved) > _FEW:
        return True
    members = [*saved]
    kinds = {*map(id, map(type, members))}  # by id, as a metaclass can make a class unhashable
    if kinds == {id(tuple)}:  # such as the edges of a graph
        kinds = {*map(id, map(type, chain.from_iterable(members)))}
    return not kinds <= _SAME_HASH or [*set(members)] != members


def layout_of(saved: Any) -> bytes:
    """Takes a set or a frozenset. The layout is empty where Python's memory cannot be read."""
    if not _Struct:
        return b""
    struct = _Struct.from_address(id(saved))
    # This line calls nothing, so no other thread can resize the table in the middle of it.
    table = struct.table[: (struct.mask + 1) * _SLOT_BYTES]
    words = memoryview(table).cast("l")
    keys, hashes = words[0::2], words[1::2]
    is_taken = map(bool, keys)
    if struct.fill == struct.used:
        return bytes(is_taken)
    was_removed = map((-1).__eq__, hashes)
    return bytes(map(operator.add, is_taken, was_removed))


def arrange(loaded: Any, members: Sequence[object], layout: bytes) -> None:
    """Gives a set that has these members their order."""
    if not has_order(loaded, members) and not _fill_slots(loaded, members, layout):
        set.__init__(loaded, members)
        reordered.append(loaded)


def check(loaded: Any, members: Sequence[object]) -> None:
    """Is `arrange` for a set that cannot be changed."""
    if not has_order(loaded, members):
        reordered.append(loaded)


def frozen(members: Sequence[object], layout: bytes) -> Any:
    """Makes a frozenset with this order. Stored snapshots name this function."""
    loaded = frozenset(members)
    draft: set[object] = set()
    if _Struct and not has_order(loaded, members) and _fill_slots(draft, members, layout):
        # A copy would get a table of another size. The two types have one struct, and nothing
        # else has seen this object.
        _Struct.from_address(id(draft)).type = id(frozenset)
        return draft
    check(loaded, members)
    return loaded


def members_of(loaded: Any) -> list[object]:
    base: Any = set if issubclass(type(loaded), set) else frozenset  # past a subclass's overrides
    return [*base.__iter__(loaded)]


def has_order(loaded: Any, members: Sequence[object]) -> bool:
    found = members_of(loaded)
    return len(found) == len(members) and all(map(operator.is_, found, members))


def _fill_slots(target: set[object], members: Sequence[object], layout: bytes) -> bool:
    """Says whether the set then has the members in their order.

    Every slot that was ever taken gets a filler. Each member then takes the place of its filler,
    since a set reuses the slot that was last freed on the way to an unused one.
    """
    # To add a dict makes the table just over twice as large as the dict, which sets its size.
    sizing = max(len(layout) // 4, 5) if len(layout) > _LEAST_SLOTS else 0
    fillers = [_FILLER + slot for slot, state in enumerate(layout) if state != _UNUSED]
    extra = (_FILLER + slot for slot, state in enumerate(layout) if state == _UNUSED)
    fillers += islice(extra, max(0, sizing - len(fillers)))
    set.clear(target)
    set.update(target, dict.fromkeys(fillers[:sizing]), fillers[sizing:])

    slots = (slot for slot, state in enumerate(layout) if state == _MEMBER)
    for slot, member in zip(slots, members, strict=False):
        set.discard(target, _FILLER + slot)
        set.add(target, member)
    for filler in fillers:
        set.discard(target, filler)
    return has_order(target, members)


def _find_struct() -> Any:
    """Returns the start of CPython's PySetObject, or None if this Python has another."""
    try:
        import ctypes
    except ImportError:
        return None

    class Struct(ctypes.Structure):
        _fields_ = (
            ("references", ctypes.c_char * (object.__basicsize__ - _SLOT_BYTES // 2)),
            *((name, ctypes.c_size_t) for name in ("type", "fill", "used", "mask")),
            ("table", ctypes.POINTER(ctypes.c_char)),
        )

    if sys.implementation.name != "cpython" or set.__basicsize__ != frozenset.__basicsize__:
        return None
    sample = {1, 2, 3}
    sample.remove(3)
    found = Struct.from_address(id(sample))
    is_known = (found.type, found.fill, found.used, found.mask) == (id(set), 3, 2, _LEAST_SLOTS - 1)
    return Struct if is_known else None


_SLOT_BYTES = 2 * tuple.__itemsize__  # a pointer and a hash
_Struct = _find_struct()
