"""Does what the supervisor asks, one thing at a time, on the main thread."""

import os
import signal
import socket
from typing import NoReturn

from . import binding
from .notebook import Notebook


class Runner:
    def __init__(self, channel: socket.socket) -> None:
        self._notebook = Notebook(channel)
        self._host = self._notebook.host

    def serve(self) -> NoReturn:
        try:
            while True:
                request = self._host.receive()
                match request["op"]:
                    case "bind":
                        binding.bind(**request["binding"])
                        self._notebook.open(request["binding"]["workspace"])
                        self._host.send({"op": "bound"})
                    case "run":
                        self._host.send(self._notebook.run(request["code"]))
        except (EOFError, ConnectionError):
            os.killpg(os.getpid(), signal.SIGKILL)  # No supervisor is left to end the children.
            raise
