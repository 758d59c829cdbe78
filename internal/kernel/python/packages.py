"""The session's packages: asks the worker for more, and imports from the environment that has them.

An environment is a folder that the worker has made, and that never changes. More packages come as
another one. internal/agent/packages.go is the other side.
"""

import glob
import importlib
import os
import re
import shlex
import shutil
import site
import sys
from contextlib import suppress

from . import api
from .channel import Channel
from .text_files import read_lines
from .wire import Message

_ASK = 'To get it, call `await runtime.install("name")`.'
_HELD = "Your install waits for a person. Call `await runtime.wait()`: their verdict wakes you."


class _Packages:
    """What the environment in use has changed in this process."""

    def __init__(self) -> None:
        self.folder = ""
        self.path: list[str] = []  # the entries that it has added to sys.path
        self.advice = _ASK  # what the session's profile lets this cell do


current = _Packages()
_INTERPRETERS = [*site.getsitepackages(), site.getusersitepackages()]


def begin(request: Message) -> None:
    """Takes on what the request for a cell or a restore says."""
    packages = request.get("packages", {})
    current.advice = packages.get("advice") or _ASK
    _use(packages.get("environment") or current.folder)


def first_site() -> int:
    """Returns the place in sys.path where the standard library ends, and packages begin."""
    return next((i for i, path in enumerate(sys.path) if path in _INTERPRETERS), len(sys.path))


def _use(folder: str) -> None:
    if folder == current.folder:
        return
    path = os.environ.get("PATH", "")
    had_one = bool(current.folder)
    current.folder = folder
    os.environ["PATH"] = here(path) if had_one else f"{folder}/bin:{path}"
    sys.path[:] = [path for path in sys.path if path not in current.path]
    before = list(sys.path)
    os.environ["VIRTUAL_ENV"] = sys.prefix = sys.exec_prefix = folder
    sys.executable = f"{folder}/bin/python"
    if spawn := sys.modules.get("multiprocessing.spawn"):
        spawn.set_executable(sys.executable)
    for packages in glob.glob(f"{glob.escape(folder)}/lib/py*/site-packages"):
        sys.path.insert(first_site(), packages)
        site.addsitedir(packages)
    current.path = [path for path in sys.path if path not in before]
    importlib.invalidate_caches()
    _copy_font_list(folder)


def _copy_font_list(folder: str) -> None:
    """matplotlib keeps it in HOME, which each session has anew. fonts.go makes the copy."""
    cache = "~/.cache/matplotlib" if sys.platform == "linux" else "~/.matplotlib"
    with suppress(OSError):  # Most environments have none.
        shutil.copytree(f"{folder}/matplotlib-cache", os.path.expanduser(cache), dirs_exist_ok=True)


def variables(original: dict[str, str]) -> dict[str, str]:
    """Returns what the variables that a kernel began with would be now, had no cell changed any."""
    if not current.folder:
        return original
    path = f"{current.folder}/bin:{original.get('PATH', '')}"
    return original | {"PATH": path, "VIRTUAL_ENV": current.folder}


def here(text: str) -> str:
    """Moves the paths in a variable from any environment to the one in use."""
    any_folder = r"(?<![^:])/[^:]*/packages/environments/[0-9a-f]{24}"
    return re.sub(any_folder, lambda match: current.folder or match[0], text)


def advice(package: str) -> str:
    """Says how to get a package that is missing."""
    return current.advice.replace('"name"', f'"{package}"')


def install(channel: Channel, requirements: list[str]) -> dict[str, str] | api.Handle:
    channel.refuse_in_check("runtime.install")
    if present := _present(requirements):
        return present
    reply = channel.call("runtime.install", packages=requirements, imported=_imported())
    if "error" in reply:
        raise RuntimeError(f"runtime.install: {reply['error']}")
    if "handle" in reply:
        current.advice = _HELD
        return api.Handle(reply["handle"])
    _use(reply.get("environment") or current.folder)
    return dict(reply["value"])


def pip_install(channel: Channel, requirements: list[str]) -> list[str]:
    """Returns the lines that a pip command is to print."""
    installed = install(channel, requirements)
    if isinstance(installed, api.Handle):
        return [_HELD]
    return [f"{name} {version} is installed" for name, version in installed.items()]


def _present(requirements: list[str]) -> dict[str, str] | None:
    """Nobody need be asked for what is there, if any version will do."""
    from importlib import metadata

    if all(re.fullmatch(r"[\w.-]+", name) for name in requirements):
        with suppress(metadata.PackageNotFoundError):
            return {name: metadata.version(name) for name in requirements}
    return None


def _imported() -> list[str]:
    """Names the packages that have a module in this process."""
    from importlib import metadata

    names = []
    for package in metadata.distributions():
        with suppress(Exception):  # Its metadata may be broken.
            files = (
                package.read_text("RECORD") or package.read_text("top_level.txt") or ""
            ).split()
            if any(re.split(r"[/.,]", file)[0] in sys.modules for file in files):
                names.append(package.metadata["Name"])
    return [name for name in names if isinstance(name, str)]


_PIP_INSTALL = r"(?:\S*python[\d.]* -m |uv )?pip3? +install +(.*?)(?: +(?:2>&1|[2&]?> */dev/null))*"
_FILTER = r"(?: *\| *(?:tail|head|grep)\b[^|;&]*)*"
_NEEDLESS = r"-[qU]+|--(quiet|upgrade|user|system|no-cache-dir|break-system-packages)"


def in_pip_command(command: str) -> list[str] | None:
    """Returns what a shell command installs, if it does no more than ask for packages by name."""
    match = re.fullmatch(_PIP_INSTALL + _FILTER, command)
    requirements: list[str] = []
    with suppress(ValueError, OSError, StopIteration):
        words = iter(shlex.split(match[1] if match else "", comments=True))
        for word in words:
            if word in ("-r", "--requirement"):
                lines = read_lines(next(words), None, 1, sys.maxsize)[0].split("\n")
                requirements += filter(None, (line.partition("#")[0].strip() for line in lines))
            elif not re.fullmatch(_NEEDLESS, word):
                requirements.append(word)
        by_name = all(re.fullmatch(r"\w[^/&|]*(?<!;)(?<!\.whl)(?<!\.gz)", r) for r in requirements)
        return requirements if requirements and by_name else None
    return None
