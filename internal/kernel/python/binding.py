"""Gives the runner's process to one workspace."""

import importlib
import os
import site
import socket
import sys
from contextlib import suppress

from .wire import Message

# The runner's line to the warden, which child.py lays. No cell ever sees it open.
warden: socket.socket | None = None

with suppress(ImportError):  # Without ctypes only the sandbox is lost, and binding says so.
    importlib.import_module(".confine", __package__)  # Now, and so once for every kernel.


def bind(workspace: str, home: str, tmp: str, policy: Message | None) -> None:
    """The process has one thread, and has run no cell."""
    assert warden
    with warden:
        if policy:
            _confine(policy, warden)
    os.chdir(workspace)
    os.environ.update(HOME=home, TMPDIR=tmp)
    sys.argv = [""]

    # The workspace takes the place of the kernel's own folder, but after the standard library,
    # which a stray json.py must not hide.
    kernel = os.path.dirname(os.path.dirname(__file__))
    sys.path[:] = [path for path in sys.path if path != kernel]
    packages = {*site.getsitepackages(), site.getusersitepackages()}
    first = next((i for i, path in enumerate(sys.path) if path in packages), len(sys.path))
    sys.path.insert(first, workspace)


def _confine(policy: Message, line: socket.socket) -> None:
    try:
        from .confine import confine

        confine(policy, line)
    except (ImportError, OSError, RuntimeError) as error:
        mend = "To run them with all your rights, give --sandbox off"
        raise RuntimeError(f"cells cannot be confined here: {error}. {mend}") from error
