"""Keeps PyTorch tensors that share memory from coming back as copies.

A tensor pickles its storage in a new wrapper each time, and each wrapper has a copy of the bytes.
Here the wrappers hold the one storage, which pickle then saves once, like any shared object.
"""

import sys
from typing import Any

from . import rebuild
from .arrays import Arrays
from .classes import Call
from .instances import Attempt

_STORAGES = ("TypedStorage", "UntypedStorage")


def is_storage(kind: type) -> bool:
    return kind.__module__ == "torch.storage" and kind.__name__ in _STORAGES


def reduce_storage(arrays: Arrays | None, storage: Any, _: Attempt) -> Any:
    torch = sys.modules["torch"]
    if type(storage) is torch.TypedStorage:
        return rebuild.typed_storage, (storage._untyped_storage, storage.dtype)
    if arrays:
        arrays.note_storage(storage, storage.data_ptr(), storage.nbytes())
    # PyTorch cannot load a storage that was pickled with no wrapper.
    load, arguments = rebuild.typed_storage(storage, torch.uint8).__reduce__()
    return getattr, (Call(load, *arguments), "_untyped_storage")
