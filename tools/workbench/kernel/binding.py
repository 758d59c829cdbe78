"""Gives the runner's process to one workspace."""

import os
import site
import sys


def bind(workspace: str, home: str, tmp: str, policy: object) -> None:
    """The process has one thread, and has run no cell."""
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
