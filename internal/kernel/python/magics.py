"""Does what IPython's magics do. parsing.py writes the calls."""

import importlib
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, TypeVar

from . import hints, packages
from .channel import Channel

T = TypeVar("T")

_PIP = r"(?:python3? -m )?pip3?(?= )"
_VARIABLE = r"(?<!\$)\{(?P<code>(?P<first>[A-Za-z_]\w*)[^{}]*)\}|\$(?P<name>[A-Za-z_]\w*)"
_TIMEIT_ROUNDS = 3


class Timer:
    def __init__(self) -> None:
        self._wall, self._cpu = time.perf_counter(), time.process_time()

    def report(self) -> None:
        wall, cpu = time.perf_counter() - self._wall, time.process_time() - self._cpu
        print(f"CPU time: {_duration(cpu)}, wall time: {_duration(wall)}")

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.report()


class Magics:
    def __init__(self, workspace: str, notes: list[str], channel: Channel) -> None:
        self._channel = channel
        self._workspace = workspace
        self._notes = notes
        self._cell_timer: Timer | None = None

    def end_cell(self) -> None:
        timer = self._cell_timer
        self._cell_timer = None
        if timer:
            with suppress(Exception):  # The cell may have closed its output.
                timer.report()

    def shell(self, command: str, capture: bool) -> list[str] | None:
        command = _expand(command, _callers_variables())
        if requirements := packages.in_pip_command(command):
            lines = packages.pip_install(self._channel, requirements)
            if not capture:
                print(*lines, sep="\n")
            return lines if capture else None
        done = self._run(command, capture)
        if done.returncode:
            print(f"[exit status {done.returncode}]")
        return done.stdout.decode(errors="replace").splitlines() if capture else None

    def script(self, body: str) -> None:
        status = self._run(body, capture=False).returncode
        if status:
            raise subprocess.CalledProcessError(status, "%%bash")

    def cd(self, folder: str) -> None:
        os.chdir(_path(_expand(folder, _callers_variables())) or self._workspace)
        print(os.getcwd())

    def pwd(self) -> str:
        return os.getcwd()

    def writefile(self, arguments: str, body: str) -> None:
        name, append = re.subn(r"^(-a|--append)\s+", "", arguments)
        path = _path(_expand(name, _callers_variables()))
        if not path:
            raise ValueError("%%writefile needs a file's name, on the same line")
        with open(path, "a" if append else "w", encoding="utf-8") as file:
            file.write(body.removesuffix("\n") + "\n")
        print(f"Appended to {path}" if append else f"Wrote {path}")

    def timer(self) -> Timer:
        return Timer()

    def time_cell(self) -> None:
        self._cell_timer = Timer()

    def timed(self, timer: Timer, value: T) -> T:
        timer.report()
        return value

    def timeit(self, line: str, body: str | None = None) -> None:
        import timeit

        options = {}
        while option := re.match(r"-([nr]) *(\d+) *", line):
            options[option[1]] = int(option[2])
            line = line[option.end() :]
        code, setup = (line, "") if body is None else (body, line)
        timer = timeit.Timer(code, setup, globals=_callers_variables())
        loops = options.get("n") or timer.autorange()[0]
        rounds = options.get("r") or _TIMEIT_ROUNDS
        best = min(timer.repeat(rounds, loops)) / loops
        print(f"{_duration(best)} per loop (best of {rounds} runs, {loops} loops each)")

    def _run(self, command: str, capture: bool) -> "subprocess.CompletedProcess[bytes]":
        import shlex
        import shutil

        bash = shutil.which("bash")
        environment = dict(os.environ)
        if pip := re.match(_PIP, command):  # The one on PATH may belong to another Python.
            command = f"{shlex.quote(sys.executable)} -m pip{command[pip.end() :]}"
        installs = re.search(r"\bpip3? +install\b", command)
        if installs:
            # With no network, pip would spend many seconds on retries.
            environment.update(PIP_RETRIES="0", PIP_DISABLE_PIP_VERSION_CHECK="1")
        options = ["-o", "pipefail"] if installs and bash else []  # for `pip install x | tail`
        done = subprocess.run(
            [bash or "/bin/sh", *options, "-c", command],
            env=environment,
            stdout=subprocess.PIPE if capture else None,
            stderr=subprocess.STDOUT,
        )
        importlib.invalidate_caches()
        if installs and done.returncode:
            self._notes.append(hints.failed_install())
        return done


def _callers_variables() -> dict[str, Any]:
    frame = sys._getframe(2)
    return {**frame.f_globals, **frame.f_locals}


def _expand(text: str, variables: dict[str, Any]) -> str:
    """Fills in {expression} and $name. What names no variable is the shell's, or awk's."""

    def value(match: re.Match[str]) -> str:
        quoted = match["name"] and text.count("'", 0, match.start()) % 2
        if (match["name"] or match["first"]) in variables and not quoted:
            with suppress(SyntaxError, NameError):
                return str(eval(match["name"] or match["code"], variables))
        return match[0]

    return re.sub(_VARIABLE, value, text)


def _path(text: str) -> str:
    return os.path.expanduser(text.strip("'\""))


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.4g} {unit}"
    return f"{seconds * 1e9:.4g} ns"
