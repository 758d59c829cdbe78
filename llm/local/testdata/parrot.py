"""Stands in for an interpreter with PyTorch: the real runtime, around a model that repeats.

A token is a byte, and the reply is the last message, unless that is one of a few commands.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, ".")

from runtime.backend import Job, Json, Spec
from runtime.serve import serve


class Parrot:
    device = "perch"
    context_length = 2000

    def __init__(self) -> None:
        self.spec = Spec(**json.loads(sys.argv[4]))
        self.last = ""
        print("libraries print")
        if Path(self.spec.path, "corrupt").exists():
            raise OSError("the weights are corrupt")

    def render(self, messages: list[Json], tools: list[Json] | None, **variables: bool) -> str:
        self.last = messages[-1]["content"]
        return "".join(f"{m['role']}: {m['content']}\n" for m in messages if m["role"] != "tool")

    def encode(self, text: str) -> list[int]:
        return list(text.encode())

    def decode(self, tokens: list[int], *, special: bool) -> str:
        return bytes(tokens).decode(errors="replace")

    def generate(self, job: Job) -> Iterator[int]:
        if self.last == "crash":
            print("bus error", file=sys.stderr, flush=True)
            os._exit(7)
        if self.last == "gorge":
            raise MemoryError
        while self.last == "ramble":
            yield ord("a")
            time.sleep(0.1)
        replies = {"pid": str(os.getpid()), "env": " ".join(os.environ)}
        yield from replies.get(self.last, self.last).encode()


serve(Parrot)
