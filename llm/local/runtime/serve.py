"""The conversation with the worker: a line of JSON for each request and for each event."""

import json
import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from .backend import Backend, Json, Refusal
from .reply import render, write_reply

OUT_OF_MEMORY = (
    "the model ran out of memory: use a smaller one, a GGUF file, or --load-in-4bit on a GPU"
)


class Cancelled(Exception):
    """The worker no longer waits for this reply."""


class Line:
    """The pipes to the worker. Only the last request that came is still wanted."""

    def __init__(self) -> None:
        # Libraries print, and must not do so among the events.
        self._out = os.fdopen(os.dup(1), "w", encoding="ascii")
        os.dup2(2, 1)
        self.requests: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self.wanted = 0
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        for line in sys.stdin.buffer:
            request = json.loads(line)
            self.wanted = request["id"]
            if request["op"] != "cancel":
                self.requests.put(request)
        os._exit(0)

    def send(self, request_id: int, **event: Any) -> None:
        print(json.dumps({"id": request_id, **event}), file=self._out, flush=True)


def serve(load: Callable[[], Backend]) -> None:
    """Load the model, which is request 0, and answer the others one at a time."""
    line = Line()
    try:
        backend = load()
    except Exception as error:
        line.send(0, error=explain(error, "the model cannot be loaded"))
        os._exit(1)  # An orderly exit would wait for the thread that reads.
    line.send(0, done={"device": backend.device})

    while True:
        request = line.requests.get()
        try:
            line.send(request["id"], done=answer(backend, request, line))
        except Cancelled:
            pass
        except Exception as error:
            line.send(request["id"], error=explain(error, "the model failed"))


def answer(backend: Backend, request: Json, line: Line) -> Json:
    def checkpoint() -> None:
        if line.wanted != request["id"]:
            raise Cancelled

    if request["op"] == "render":
        return {"prompt": render(backend, request)}
    return write_reply(
        backend, request, lambda text: line.send(request["id"], text=text), checkpoint
    )


def explain(error: Exception, what: str) -> Json:
    if isinstance(error, Refusal):
        return {"kind": error.kind, "message": str(error)}
    traceback.print_exc()
    text = str(error)
    if isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text:
        return {"kind": Refusal.kind, "message": OUT_OF_MEMORY}
    # What breaks a GPU's context goes with the process, which the worker then replaces.
    kind = "transient" if "CUDA error" in text else Refusal.kind
    return {"kind": kind, "message": f"{what}: {type(error).__name__}: {text[:600]}"}
