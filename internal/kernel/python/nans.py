"""Gives each NaN a name, as pickle would make a new one wherever it is held.

A NaN equals nothing, so a dict or a list finds it only by its identity.
"""

import importlib
import marshal
import sys

_CONSTANTS = ("math", "numpy")  # the modules that have a `nan`
_SERIAL_BYTES = 4


class Nans:
    """Serves one snapshot or one restore."""

    def __init__(self) -> None:
        self._names: dict[int, bytes] = {}
        self._values: dict[bytes, object] = {}
        for module in _CONSTANTS:
            if type(nan := getattr(sys.modules.get(module), "nan", None)) is float:
                self._names[id(nan)] = module.encode()

    def name(self, nan: complex) -> bytes:
        if (name := self._names.get(id(nan))) is None:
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
