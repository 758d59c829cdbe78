"""LangGraph's prebuilt agent, with a checkpoint synced to SQLite before each next node runs."""

import asyncio
import sqlite3
from typing import Annotated, Any

from langchain.agents import AgentState, create_agent
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Command, interrupt
from protocol import MODEL, SLEEPS, UNLIMITED, Peer, run_python, tell


class State(AgentState):
    """For long threads: a checkpoint holds the new messages, not all of them again."""

    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]


def python(code: str, config: RunnableConfig) -> str:
    """Run Python."""
    return run_python(config["configurable"]["thread_id"], code)


def wait() -> str:
    """Sleep until woken."""
    return str(interrupt("asleep"))


graph = create_agent(
    ChatOpenAI(model=MODEL, use_responses_api=False),
    tools=[python, wait] if SLEEPS else [python],
    state_schema=State,
    checkpointer=SqliteSaver(sqlite3.connect("checkpoints.db", check_same_thread=False)),
)


def settings(agent: str) -> dict[str, Any]:
    config = {"configurable": {"thread_id": agent}, "recursion_limit": UNLIMITED}
    return {"config": config, "durability": "sync"}


def asking(prompt: str) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": prompt}]}


class LangGraph(Peer):
    async def run(self, agent: str, prompt: str) -> None:
        await asyncio.to_thread(graph.invoke, asking(prompt), **settings(agent))

    start = run  # An interrupt ends the call.

    async def wake(self, agent: str, prompt: str) -> None:
        await asyncio.to_thread(graph.invoke, Command(resume=prompt), **settings(agent))

    async def follow(self, agent: str, prompt: str) -> None:
        def stream() -> None:
            for chunk, _ in graph.stream(asking(prompt), stream_mode="messages", **settings(agent)):
                if chunk.content:
                    tell("token", agent)

        await asyncio.to_thread(stream)

    async def resume(self, agent: str, prompt: str) -> None:
        await asyncio.to_thread(graph.invoke, None, **settings(agent))


asyncio.run(LangGraph().serve_on_threads())
