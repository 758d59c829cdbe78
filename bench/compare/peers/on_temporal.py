"""Pydantic AI on the Temporal at TEMPORAL_ADDRESS, continuing as new when that is suggested."""

import asyncio
import os
from contextlib import nullcontext
from datetime import timedelta
from typing import Any

from protocol import MODEL, NEEDS, POLL, SLEEPS, Peer, run_python, tell
from pydantic_ai import Agent, RunContext
from pydantic_ai.durable_exec.temporal import (
    AgentEventStream,
    PydanticAIPlugin,
    PydanticAIWorkflow,
    TemporalDurability,
    WorkflowStreamTopic,
)
from pydantic_ai.messages import ModelMessage, PartStartEvent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.usage import UsageLimits
from temporalio import activity, workflow
from temporalio.client import Client, GrpcCompression
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

QUEUE = "pydantic"
OFTEN = timedelta(seconds=POLL)

# In a crowd, a request is held for longer than the default minute.
extras: dict[str, Any] = {"activity_config": {"start_to_close_timeout": timedelta(minutes=10)}}
if NEEDS == "stream":
    extras["event_stream_topic"] = WorkflowStreamTopic("events", batch_interval=OFTEN)
if NEEDS == "recover":  # Or a dead worker's tool call is retried only after that time.
    extras["activity_config"]["heartbeat_timeout"] = timedelta(seconds=5)


def continue_as_new(ctx: RunContext[None]) -> None:
    workflow.continue_as_new(args=[None, ctx.messages])


durability = TemporalDurability(continue_as_new=continue_as_new, **extras)
# A model given by name is imported in the workflow, which a busy machine takes for a deadlock.
assistant = Agent(OpenAIChatModel(MODEL), name="assistant", capabilities=[durability])


@assistant.tool_plain
async def python(code: str) -> str:
    """Run Python."""
    return run_python(activity.info().workflow_id, code)


if SLEEPS:

    @assistant.tool_plain(metadata={"temporal": False})
    async def wait() -> str:
        """Sleep until woken."""
        return str(await workflow.instance().wakes.get())


@workflow.defn
class Turn(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (assistant,)

    def __init__(self) -> None:
        self.wakes: asyncio.Queue[str] = asyncio.Queue()
        self.events = AgentEventStream() if NEEDS == "stream" else nullcontext()

    @workflow.run
    async def run(self, prompt: str | None, history: list[ModelMessage]) -> str:
        async with self.events:
            limits = UsageLimits(request_limit=None)
            result = await assistant.run(prompt, message_history=history, usage_limits=limits)
        return str(result.output)

    @workflow.signal
    def wake(self, text: str) -> None:
        self.wakes.put_nowait(text)


class OnTemporal(Peer):
    def __init__(self, client: Client) -> None:
        self.client = client

    async def run(self, agent: str, prompt: str) -> None:
        await self.client.execute_workflow(Turn.run, args=[prompt, []], id=agent, task_queue=QUEUE)

    async def start(self, agent: str, prompt: str) -> None:
        await self.client.start_workflow(Turn.run, args=[prompt, []], id=agent, task_queue=QUEUE)

    async def wake(self, agent: str, prompt: str) -> None:
        await self.client.get_workflow_handle(agent).signal(Turn.wake, prompt)

    async def follow(self, agent: str, prompt: str) -> None:
        await self.start(agent, prompt)
        handle = self.client.get_workflow_handle(agent)
        async for event in durability.stream_agent_events(self.client, handle, poll_cooldown=OFTEN):
            if isinstance(event, PartStartEvent):
                tell("token", agent)

    async def resume(self, agent: str, prompt: str) -> None:
        await self.client.get_workflow_handle(agent).result()


async def main() -> None:
    client = await Client.connect(
        os.environ["TEMPORAL_ADDRESS"],
        plugins=[PydanticAIPlugin()],
        grpc_compression=GrpcCompression.NONE,  # It only costs time on loopback.
    )
    async with Worker(
        client,
        task_queue=QUEUE,
        workflows=[Turn],
        workflow_runner=UnsandboxedWorkflowRunner(),  # The sandbox imports this file for each run.
        max_concurrent_activities=200,
    ):
        await OnTemporal(client).serve()


asyncio.run(main())
