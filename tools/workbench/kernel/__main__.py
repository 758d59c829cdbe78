"""Starts a kernel: python -m _dormouse FOLDER IDLE_SECONDS."""

import fcntl
import os
import socket
import sys
from contextlib import suppress

from .child import Child
from .supervisor import Supervisor


def main(folder: str, idle_timeout: float) -> None:
    if os.fork():
        os._exit(0)  # The worker waits for this process, and so has no child left to reap.

    for number in map(int, os.listdir("/dev/fd")):
        if number > 2:  # Whatever the worker's own parent left open would lead out of the sandbox.
            with suppress(OSError):
                os.close(number)

    child = Child.fork()  # First, so that it inherits neither the lock nor the socket.

    os.chdir(folder)  # A socket's path must be short, and the folder's may not be.
    lock = os.open("lock", os.O_WRONLY | os.O_CREAT, 0o600)
    fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Held until exit: it means "alive".
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("socket")
    listener.listen()
    supervisor = Supervisor(folder, listener, child, idle_timeout)

    # The worker reads these until they close, which tells it that the kernel is ready.
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
    supervisor.serve()


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
