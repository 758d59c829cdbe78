"""Keeps fork as multiprocessing's default on Linux, where Python 3.14 has forkserver.

Only a fork has the functions that cells define, and most sandboxes refuse forkserver's socket.
"""

import sys
from types import ModuleType

from . import imports

_MODULE = "multiprocessing.context"


def prefer_fork() -> None:
    if sys.platform == "linux":
        if _MODULE in sys.modules:
            _set_default(sys.modules[_MODULE])
        else:
            imports.after({_MODULE: _set_default})


def _set_default(context: ModuleType) -> None:
    """Not by set_start_method, which can be called only once, and is the cell's to call."""
    default = context._default_context
    default._default_context = default.get_context("fork")
