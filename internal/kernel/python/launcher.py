"""Forks kernels, so that many share the cost of starting Python and of its imports.

It never sees a cell or a workspace, so no kernel inherits anything of another. launch.go is the
other side of its socket.
"""

import fcntl
import gc
import importlib
import json
import os
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from . import handles, patches, pickler
from .runner_process import RunnerProcess
from .supervisor import Supervisor


def serve(worker: socket.socket, live: str, idle_timeout: float) -> None:
    """Answers each kernel's id with what that kernel printed before it was ready, or ended."""
    for number in map(int, os.listdir("/dev/fd")):
        # Whatever the worker's own parent left open would lead out of the sandbox.
        if number > 2 and number != worker.fileno():
            with suppress(OSError):
                os.close(number)
    _preload()

    requests = worker.makefile(encoding="utf-8")
    for line in requests:
        read, write = os.pipe()
        middle = os.fork()
        if middle == 0:
            requests.close()
            worker.close()
            os.close(read)
            _become_supervisor(os.path.join(live, json.loads(line)), idle_timeout, write)
        os.close(write)
        with open(read, encoding="utf-8", errors="replace") as output:
            printed = output.read()
        os.waitpid(middle, 0)
        worker.sendall(f"{json.dumps(printed)}\n".encode())


def _preload() -> None:
    pickler.preload()
    with suppress(ImportError):  # Without ctypes only the sandbox is lost, and binding says so.
        importlib.import_module(".sandbox", __package__)
        importlib.import_module(".broker", __package__)
    handles.install_hooks()
    patches.originals()
    gc.freeze()  # A collection in a fork would copy every page that has one of these objects.


def _become_supervisor(folder: str, idle_timeout: float, output: int) -> NoReturn:
    try:
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        os.setsid()
        if os.fork() == 0:  # As an orphan, it outlives the launcher and the worker alike.
            _supervise(folder, idle_timeout)
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
    finally:
        os._exit(0)  # Never back into the launcher's loop.


def _supervise(folder: str, idle_timeout: float) -> None:
    process = RunnerProcess.fork()  # First, so that it inherits neither the lock nor the socket.

    os.chdir(folder)  # A socket's path must be short, and the folder's may not be.
    lock = os.open("lock", os.O_WRONLY | os.O_CREAT, 0o600)
    fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Held until exit: it means "alive".
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("socket")
    listener.listen()
    supervisor = Supervisor(folder, listener, process, idle_timeout)

    # The launcher reads these until they close, which tells it that the kernel is ready.
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
    supervisor.serve()
