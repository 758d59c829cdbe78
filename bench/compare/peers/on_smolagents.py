"""The CodeAgent of smolagents, with its own interpreter. It stores nothing."""

import asyncio

from protocol import MODEL, NEEDS, UNLIMITED, Peer, tell
from smolagents import ChatMessageStreamDelta, CodeAgent, LogLevel, OpenAIModel

model = OpenAIModel(model_id=MODEL)


def new_agent() -> CodeAgent:
    return CodeAgent(
        tools=[],
        model=model,
        max_steps=UNLIMITED,
        verbosity_level=LogLevel.OFF,
        additional_authorized_imports=["urllib.*"],
        stream_outputs=NEEDS == "stream",
    )


class Smolagents(Peer):
    async def run(self, agent: str, prompt: str) -> None:
        await asyncio.to_thread(lambda: new_agent().run(prompt))

    resume = run  # There is nothing to go on from.

    async def follow(self, agent: str, prompt: str) -> None:
        def stream() -> None:
            for event in new_agent().run(prompt, stream=True):
                if isinstance(event, ChatMessageStreamDelta) and event.content:
                    tell("token", agent)

        await asyncio.to_thread(stream)


asyncio.run(Smolagents().serve_on_threads())
