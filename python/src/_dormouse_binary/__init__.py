"""The binary that the wheel carries, and the `dormouse` command.

This is apart from the package `dormouse`, so that a command does not wait for Pydantic's import.
"""

import os
import signal
import sys

_MISSING = (
    "this copy of the package has no dormouse binary: install it with pip, "
    "or name a binary in DORMOUSE_BINARY"
)


def path() -> str:
    """Returns the binary that DORMOUSE_BINARY names, or else the wheel's."""
    named = os.environ.get("DORMOUSE_BINARY")
    binary = named or os.path.join(os.path.dirname(__file__), "dormouse")
    if not os.path.isfile(binary):
        raise FileNotFoundError(f"DORMOUSE_BINARY names no file: {named}" if named else _MISSING)
    return binary


def main() -> None:
    """Replaces this process with the binary."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        binary = path()
        os.execv(binary, [binary, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"dormouse: {error}")
