"""What the peers share: the orders that the driver gives, and the Python that a step runs.

An order is a line of standard input, `VERB AGENT PROMPT`, and names a method of `Peer`. Orders run
at once. The answer is a line of standard output: `done AGENT`, or `failed AGENT REASON`.
"""

import asyncio
import io
import os
import sys
import traceback
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

MODEL = "instant"
# What the measure needs: "run", "sleep", "wake", "stream", "recover" or "chain". A peer sets up
# only that, so that no other measure pays for it.
NEEDS = os.environ["COMPARE_NEEDS"]
SLEEPS = NEEDS in ("sleep", "wake")
# How often, in seconds, a peer that polls or batches does so when a delay is being measured. Their
# defaults are 0.1 and 1. This is the rate of dormouse's own follower.
POLL = 0.01
UNLIMITED = 1_000_000
DAY = 86_400

_answers, sys.stdout = sys.stdout, sys.stderr  # What a library prints is not an answer.
_variables: defaultdict[str, dict[str, Any]] = defaultdict(dict)


def run_python(agent: str, code: str) -> str:
    """Runs a step's code in this process, with no sandbox and no snapshot: the cheapest way."""
    output = io.StringIO()
    _variables[agent]["print"] = partial(print, file=output)
    try:
        exec(code, _variables[agent])
    except Exception as error:
        output.write(repr(error))
    return output.getvalue()


def tell(*words: str) -> None:
    _answers.write(" ".join(words) + "\n")
    _answers.flush()


class Peer:
    """One way of running agents."""

    async def run(self, agent: str, prompt: str) -> None:
        """Runs an agent to its end."""
        raise NotImplementedError

    async def start(self, agent: str, prompt: str) -> None:
        """Starts an agent that is going to sleep."""
        raise NotImplementedError

    async def wake(self, agent: str, prompt: str) -> None:
        """Ends an agent's sleep."""
        raise NotImplementedError

    async def follow(self, agent: str, prompt: str) -> None:
        """Runs an agent to its end, and calls `tell("token", agent)` as its text streams in."""
        raise NotImplementedError

    async def resume(self, agent: str, prompt: str) -> None:
        """Takes an agent to its end, after the process that ran it was killed."""
        raise NotImplementedError

    async def chain(self, agent: str, prompt: str) -> None:
        """Runs a chain of typed tasks, one for each of the prompt's sentences."""
        raise NotImplementedError

    async def serve(self) -> None:
        """Obeys orders until there are no more."""
        orders = asyncio.StreamReader()
        await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(orders), sys.stdin
        )
        under_way: set[asyncio.Task[None]] = set()
        async for line in orders:
            task = asyncio.create_task(self._obey(*line.decode().strip().split(" ", 2)))
            under_way.add(task)
            task.add_done_callback(under_way.discard)

    async def serve_on_threads(self) -> None:
        """Is `serve` with a thread for each agent, for a library whose calls block."""
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(UNLIMITED))
        await self.serve()

    async def _obey(self, verb: str, agent: str, prompt: str) -> None:
        try:
            await getattr(self, verb)(agent, prompt)
        except Exception as error:
            traceback.print_exc()
            tell("failed", agent, repr(error.__cause__ or error).replace("\n", " "))
        else:
            tell("done", agent)
