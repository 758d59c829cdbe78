"""What the tests share."""

import json
import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import _dormouse_binary
import dormouse
from dormouse.events import ToolResult

T = TypeVar("T")
Programs = Callable[[str], subprocess.Popen[str]]

TOKEN = "a-token-of-the-tests"
# PATIENCE turns a hang into a failure. A busy machine never reaches it.
PATIENCE = 120


def script(*replies: str | dict[str, str], pace: str = "0s") -> str:
    """Returns a model that runs these cells, or gives these replies, and then only ends turns."""
    listed = [{"code": reply} if isinstance(reply, str) else reply for reply in replies]
    home = Path(os.environ["DORMOUSE_CONFIG"]).parent
    with tempfile.NamedTemporaryFile("w", suffix=".json", dir=home, delete=False) as file:
        json.dump({"pace": pace, "replies": listed + [END] * 5}, file)
    return "scripted/" + file.name


END = {"content": "That is all."}


def observed(session: dormouse.Session) -> str:
    """Returns all that the model has read of its cells."""
    return "\n".join(e.content for e in session.transcript() if isinstance(e, ToolResult))


def cli(*args: str) -> str:
    command = [_dormouse_binary.path(), *args]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def kill_engine() -> None:
    state = Path(os.environ["DORMOUSE_DATA_DIR"], "engine.json")
    os.kill(json.loads(state.read_text())["pid"], signal.SIGKILL)


def line(program: subprocess.Popen[str]) -> str:
    assert program.stdout is not None
    return program.stdout.readline().strip()


def until(look: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return found


_reserved: list[socket.socket] = []


def free_port() -> int:
    """Reserves a port as the Go tests do, so that it stays free while its server is down."""
    while True:
        address = ("127.0.0.1", random.randrange(10000, 32000))
        _reserved.append(socket.socket(type=socket.SOCK_DGRAM))
        with socket.socket() as tcp:
            try:
                _reserved[-1].bind(address)
                tcp.bind(address)
            except OSError:
                continue
        return address[1]
