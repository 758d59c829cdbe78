"""Finds or starts the engine on this machine, by asking the CLI."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import json
import os
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import _dormouse_binary

from ._loops import in_thread, per_process
from .errors import EngineError, EngineWarning

_NOTE = "dormouse: "
_WARNING = "warning: "


@dataclass(frozen=True, eq=False)
class Engine:
    url: str
    # The owner's token lets an agent's settings reach the host, as `python` and `network` do.
    owner_token: str = field(repr=False)
    pid: int
    python: str
    """Its interpreter for cells, if the user has named one."""
    state_file: str
    """Where it says that it is stopping. With an outside Temporal there is none."""

    def is_gone(self) -> bool:
        """Reports whether its port may be free for anybody, and so must be sent nothing."""
        return self._has_stopped() or self._has_exited()

    def _has_stopped(self) -> bool:
        if not self.state_file:
            return False
        try:
            state = json.loads(Path(self.state_file).read_bytes())
        except FileNotFoundError:
            return True
        except PermissionError:  # It is another user's, so there is no owner's token to lose.
            return False
        return (state["pid"], state["phase"]) != (self.pid, "ready")

    def _has_exited(self) -> bool:
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:  # Another user has the pid now, or runs an engine that allows us.
            return bool(self.owner_token)
        with contextlib.suppress(OSError):  # Nobody has collected it, as is common in containers.
            return Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b") ")[2][:1] == b"Z"
        return False


_lock = per_process(asyncio.Lock)
# Engines are kept by the variables that led to them, as other variables may lead to another.
_found: Callable[[], dict[int, Engine]] = per_process(dict)


async def find(gone: Engine | None = None) -> Engine:
    """Returns an engine other than one that has stopped answering. It runs on the sockets' loop."""
    async with _lock():
        variables = hash(frozenset(os.environ.items()))
        engine = _found().get(variables, gone)
        if engine is None or engine is gone or engine.is_gone():
            engine = await in_thread(_ask)
            _found()[variables] = engine
        return engine


def _ask() -> Engine:
    with tempfile.TemporaryFile("w+", errors="replace") as stderr:
        try:
            command = subprocess.Popen(
                [_dormouse_binary.path(), "console", "--json"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )
        except OSError as error:
            raise EngineError(f"no engine could be started: {error}") from None
        answer = _read_answer(command)
        stderr.seek(0)
        notes = [note.strip() for note in ("\n" + stderr.read()).split("\n" + _NOTE)]
    if "url" not in answer:
        cause = notes[-1] or f"dormouse ended with status {command.returncode}"
        raise EngineError(f"no engine could be started: {cause}")
    for note in notes:
        if note.startswith(_WARNING):
            warnings.warn(note.removeprefix(_WARNING), EngineWarning, stacklevel=1)
    return Engine(
        answer["url"].rstrip("/"),
        answer["owner_token"],
        answer["pid"],
        answer.get("python", ""),
        answer.get("state_file", ""),
    )


def _read_answer(command: subprocess.Popen[str]) -> dict[str, Any]:
    assert command.stdout is not None
    printed, answer = "", {}
    with command.stdout:
        for line in command.stdout:
            printed += line
            with contextlib.suppress(ValueError):
                answer = json.loads(printed)
                break
    try:
        command.wait(timeout=1 if "url" in answer else None)
    except subprocess.TimeoutExpired:  # With an outside Temporal, the command itself serves.
        atexit.register(_stop, command, os.getpid())
    return answer


def _stop(command: subprocess.Popen[str], parent: int) -> None:
    if os.getpid() == parent:
        command.terminate()
        command.wait()
