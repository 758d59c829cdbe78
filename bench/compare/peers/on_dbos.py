"""Pydantic AI on DBOS, with SQLite in WAL mode as its system database."""

import asyncio
import sqlite3
from collections.abc import AsyncIterable
from contextlib import closing

from dbos import DBOS, SetWorkflowID
from protocol import DAY, MODEL, NEEDS, POLL, SLEEPS, Peer, run_python, tell
from pydantic_ai import Agent, RunContext
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.messages import AgentStreamEvent, PartStartEvent
from pydantic_ai.usage import UsageLimits

with closing(sqlite3.connect("dbos.db")) as database:  # Fewer syncs, and readers block nobody.
    database.execute("PRAGMA journal_mode=wal")

config: dict[str, object] = {"name": "compare", "system_database_url": "sqlite:///dbos.db"}
if NEEDS in ("wake", "stream"):  # Not for many sleepers, as each poll asks after each of them.
    config["notification_listener_polling_interval_sec"] = POLL
DBOS(config=config)


async def publish(_: RunContext[None], events: AsyncIterable[AgentStreamEvent]) -> None:
    async for event in events:
        if isinstance(event, PartStartEvent):
            await DBOS.write_stream_async("text", event.part.content)


durability = DBOSDurability(event_stream_handler=publish if NEEDS == "stream" else None)
assistant = Agent(f"openai-chat:{MODEL}", name="assistant", capabilities=[durability])


@assistant.tool_plain
@DBOS.step()
async def python(code: str) -> str:
    """Run Python."""
    return run_python(DBOS.workflow_id, code)


if SLEEPS:

    @assistant.tool_plain
    async def wait() -> str:
        """Sleep until woken."""
        return str(await DBOS.recv_async(timeout_seconds=DAY))


@DBOS.workflow()
async def turn(prompt: str) -> str:
    result = await assistant.run(prompt, usage_limits=UsageLimits(request_limit=None))
    return str(result.output)


class OnDBOS(Peer):
    async def run(self, agent: str, prompt: str) -> None:
        with SetWorkflowID(agent):
            await turn(prompt)

    async def start(self, agent: str, prompt: str) -> None:
        with SetWorkflowID(agent):
            await DBOS.start_workflow_async(turn, prompt)

    async def wake(self, agent: str, prompt: str) -> None:
        await DBOS.send_async(agent, prompt)

    async def follow(self, agent: str, prompt: str) -> None:
        await self.start(agent, prompt)
        async for _ in DBOS.read_stream_async(agent, "text"):
            tell("token", agent)

    async def resume(self, agent: str, prompt: str) -> None:
        handle = await DBOS.retrieve_workflow_async(agent)  # The launch has recovered it.
        await handle.get_result()


async def main() -> None:
    DBOS.launch()
    await OnDBOS().serve()


asyncio.run(main())
