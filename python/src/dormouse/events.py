"""The events of a session, as classes to `match` on.

Only `Speech` and the drafts are meant for your user. The rest is the agent's scratchpad.
"""

from __future__ import annotations

import json
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from ._files import File, files_of
from ._http import Connection, route
from ._records import Record, Remote, TurnStatus


class Event(Remote):
    """The base of every event, and the class of those that have none of their own."""

    type: str
    id: str = ""
    seq: int = 0
    """Its place in the transcript, from 1. It is 0 for what is only streamed."""
    at: datetime | None = None

    _session: str = ""


class UserMessage(Event):
    """A prompt or a wake, as the model got it."""

    text: str
    source: str
    sender: str = Field("", alias="from")
    """The id of the hold, the child or the schedule that it came from."""

    _brief = ("seq", "source", "text")


class ToolCall(Record):
    id: str
    name: str
    arguments: str


class ModelResponse(Event):
    """A reply of the model's, before its cells run."""

    step: int
    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] | None = None

    _brief = ("seq", "content", "cells")

    @property
    def cells(self) -> list[str]:
        """The code of each cell, or what the model wrote in its place."""
        return [_code(call.arguments) for call in self.tool_calls or []]


def _code(arguments: str) -> str:
    try:
        return str(json.loads(arguments)["code"])
    except (ValueError, LookupError, TypeError):
        return arguments


class ToolResult(Event):
    """How a cell ended. `content` is what the model reads of it."""

    content: str
    status: Literal["completed", "yielded", "skipped", "error", "interrupted", "unknown"]

    _brief = ("seq", "status", "content")


class HostCall(Event):
    """A cell's call of a tool. `arguments` and `result` are JSON, cut past 4 KiB."""

    name: str
    arguments: str
    status: Literal["completed", "error", "unknown", "held", "started", "rejected"]
    result: str = ""
    hold_id: str = ""

    _brief = ("seq", "name", "arguments", "status")


class _Message(Event):
    text: str
    status: Literal["confirmed", "held", "rejected"]
    reason: str = ""
    hold_id: str = ""
    by: str = ""
    listed: list[dict[str, Any]] = Field([], alias="files")

    _brief = ("seq", "status", "text")

    @property
    def files(self) -> dict[str, File]:
        """The files that go with it, as they were when it was said."""
        owner = route("sessions", self._session, "speech", self.id)
        return files_of(self._connection, owner, (file["path"] for file in self.listed))


class Speech(_Message):
    """What the agent has said, once review has confirmed it."""


class UnconfirmedSpeech(_Message):
    """What the agent tried to say, and review has held or rejected."""


class Draft(Event):
    """More of a message that is being written. Add `text` to the draft that has this `id`."""

    text: str

    _brief = ("id", "text")


class DraftWithdrawn(Event):
    """The draft that has this `id` was not said. Take it off the screen."""

    _brief = ("id",)


class DraftSent(Event):
    """The draft that has this `id` gives way to the `Speech` that follows."""

    speech_id: str

    _brief = ("id", "speech_id")


class Status(Event):
    """Where the session now stands. One that lasts a moment may be missed."""

    status: TurnStatus
    reason: str = ""
    wake_at: datetime | None = None

    _brief = ("status", "reason", "wake_at")


_CLASSES: dict[str, type[Event]] = {
    "user_message": UserMessage,
    "model_response": ModelResponse,
    "tool_result": ToolResult,
    "host_call": HostCall,
    "speech": Speech,
    "draft": Draft,
    "draft_withdrawn": DraftWithdrawn,
    "draft_sent": DraftSent,
    "status": Status,
}


def _read(connection: Connection, session: str, data: dict[str, Any]) -> Event:
    kind = _CLASSES.get(data["type"], Event)
    if kind is Speech and data["status"] != "confirmed":
        kind = UnconfirmedSpeech
    event = kind._of(connection, data)
    event._session = session
    return event
