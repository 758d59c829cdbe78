"""Does what the supervisor asks, one thing at a time, on the main thread."""

import os
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from . import isolation, losses, output, packages, pickler, tracebacks
from .notebook import Notebook
from .sections import Abort
from .snapshot import Snapshots
from .wire import Message

_TEND_SECONDS = 0.1


class Runner:
    _snapshots: Snapshots  # once it is bound

    def __init__(self, channel: socket.socket, broker: socket.socket) -> None:
        self._broker = broker  # Binding closes it, so no cell sees it open.
        self._notebook = Notebook(channel)
        self._channel = self._notebook.channel
        self._cells = 0  # how many have run, in this kernel and in those that it continues

    def serve(self) -> NoReturn:
        try:
            while True:
                self._tend_processes()
                request = self._channel.receive()
                self._channel.send(self._notebook.patches.without(partial(self._do, request)))
        except (EOFError, ConnectionError):
            os.killpg(os.getpid(), signal.SIGKILL)  # No supervisor is left to end the children.
            raise

    def _tend_processes(self) -> None:
        """Returns when a request has come, or the last process has ended."""
        handles = self._notebook.handles
        while handles.any_running() and not self._channel.wait(_TEND_SECONDS):
            if ended := handles.tend():
                self._channel.send({"op": "ended", "pids": ended})

    def _do(self, request: Message) -> Message:
        match request["op"]:
            case "bind":
                return self._bind(request["binding"])
            case "run":
                self._cells += 1
                packages.begin(request)
                return self._notebook.run(request["code"], request["budget"])
            case "check":
                return self._notebook.check(request["budget"], "jobs_only" in request)
            case "snapshot":
                return _attempt(self._snapshot, request)
            case _:
                return _attempt(self._restore, request)

    def _bind(self, to: Message) -> Message:
        _enter(self._broker, **to)
        self._notebook.open(to["workspace"])
        # Not `tools`, which came after the format was fixed, and pickles by its name.
        api: list[object] = [self._notebook.api["local"], self._notebook.api["runtime"]]
        self._snapshots = Snapshots(self._notebook.namespace, self._notebook.patches, api, to)
        return {"op": "bound", "needs_pickler": pickler.module() is None}

    def _snapshot(self, request: Message) -> Message:
        running = losses.running(self._notebook.loop.unfinished())
        with isolation.stoppable(f"saving the variables took over {request['budget']:g} seconds"):
            output.flush_files()
            return self._snapshots.take(request, running) | {"op": "taken", "cells": self._cells}

    def _restore(self, request: Message) -> Message:
        self._cells = request["restoring"]["cells"]
        tracebacks.resume(self._cells)
        packages.begin(request)
        return {"op": "restored", "notes": self._snapshots.restore(request)}


def _attempt(work: Callable[[Message], Message], request: Message) -> Message:
    try:
        with isolation.silenced():
            return work(request)
    except Abort as abort:
        return {"op": "failed", "why": str(abort)}
    except BaseException as error:  # The variables matter more than their snapshot.
        return {"op": "failed", "why": f"the kernel met {error!r}"}


def _enter(
    broker: socket.socket, workspace: str, home: str, tmp: str, policy: Message | None
) -> None:
    """Gives the process to one workspace. It has one thread, and has run no cell."""
    with broker:
        if policy:
            _confine(policy, broker)
    os.chdir(workspace)
    os.environ.update(HOME=home, TMPDIR=tmp)
    sys.argv = [""]

    # The workspace takes the place of the kernel's own folder, but after the standard library,
    # which an agent's json.py must not hide.
    kernel = os.path.dirname(os.path.dirname(__file__))
    sys.path[:] = [path for path in sys.path if path != kernel]
    sys.path.insert(packages.first_site(), workspace)


def _confine(policy: Message, broker: socket.socket) -> None:
    try:
        from .sandbox import confine

        confine(policy, broker)
    except (ImportError, OSError, RuntimeError) as error:
        fix = "To run them with all your rights, give --sandbox off"
        raise RuntimeError(f"cells cannot be confined here: {error}. {fix}") from error
