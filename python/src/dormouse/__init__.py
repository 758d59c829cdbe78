"""Durable LLM agents that think in Python, with your functions as their tools.

    import dormouse

    @dormouse.tool
    def owner(order: int, context: dormouse.Context) -> str:
        "Who owns an order."
        return f"{context['customer']} owns {order}"

    agent = dormouse.Agent("shop", model="openai/gpt-6.2-sol", tools=[owner])
    print(agent.run("Who owns order 7?", session="a", context={"customer": "ana"}).said)

Each method that asks the engine has an async twin, whose name begins with `a`: `agent.arun`.
"""

from . import events
from ._agent import Agent
from ._chains import Batch, BatchResult, Chain, Row, Run, RunResult, Task
from ._client import Client
from ._files import File
from ._loops import Stream
from ._records import Schedule, SessionInfo, Token, Usage, Why
from ._session import Session
from ._tools import Context, tool
from ._turn import Hold, Result, Turn
from .errors import (
    Conflict,
    DormouseError,
    EngineError,
    EngineWarning,
    Invalid,
    MissingContext,
    NotFound,
    RequestError,
    RunError,
    Timeout,
    ToolError,
    TurnError,
    Unauthorized,
)

__all__ = [
    "Agent", "Batch", "BatchResult", "Chain", "Client", "Conflict", "Context", "DormouseError",
    "EngineError", "EngineWarning", "File", "Hold", "Invalid", "MissingContext", "NotFound",
    "RequestError", "Result", "Row", "Run", "RunError", "RunResult", "Schedule", "Session",
    "SessionInfo", "Stream", "Task", "Timeout", "Token", "ToolError", "Turn", "TurnError",
    "Unauthorized", "Usage", "Why", "events", "tool",
]  # fmt: skip
