"""What the engine says of its sessions, schedules and tokens."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import Self

from ._http import Connection

TurnStatus = Literal[
    "running",
    "yielded",
    "completed",
    "exhausted",
    "timeout",
    "cut",
    "refused",
    "cancelled",
    "failed",
]
OPEN = ("running", "yielded")


class Record(BaseModel):
    """An object of the HTTP API. A key that has no field here is an attribute too."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)
    _brief: ClassVar[tuple[str, ...]] = ()
    """The fields that `repr` shows, if it would be long with all."""

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        for name in self._brief or type(self).model_fields:
            value = getattr(self, name)
            if value not in (None, "", [], {}):
                yield name, value


class Remote(Record):
    """A record whose methods ask the engine that it came from."""

    _connection: Connection

    @classmethod
    def _of(cls, connection: Connection, data: object) -> Self:
        record = cls.model_validate(data)
        record._connection = connection
        return record


class Usage(Record):
    """What some model requests used. `usd` covers only the models that have a price."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    requests: int = 0
    unreported_requests: int = 0
    estimated_tokens: int = 0
    usd: float = 0

    _brief = ("requests", "input_tokens", "output_tokens", "usd")

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            **{key: getattr(self, key) + getattr(other, key) for key in Usage.model_fields}
        )


class Spend(Record):
    """What a session and its children have used."""

    tokens: int = 0
    requests: int = 0
    usd: float = 0


class SessionInfo(Record):
    """Where a session stood when it was read."""

    name: str = Field(alias="session")
    status: TurnStatus
    reason: str = ""
    step: int = 0
    wake_at: datetime | None = None
    agent: str = ""
    model: str = ""
    parent: str = ""
    context: dict[str, str] = {}
    usage: Usage = Field(default_factory=Usage)
    spend: Spend = Field(default_factory=Spend)
    holds: int = 0
    head: int = 0
    run_id: str = ""
    created_at: datetime | None = None
    updated_at: datetime | None = None

    _brief = ("name", "status", "reason", "agent")


class Why(Record):
    """What a session waits for. It prints as `dormouse why` does."""

    waiting_for: str
    status: TurnStatus
    text: str = ""
    wake_at: datetime | None = None
    holds: list[str] = []
    child_holds: list[str] = []
    children: list[str] = []

    def __str__(self) -> str:
        return self.text


class Schedule(Record):
    """What wakes a session again and again."""

    id: str
    session: str
    text: str
    every: str = ""
    cron: str = ""
    tz: str = ""
    next: list[datetime] | None = None
    paused: bool = False

    _brief = ("id", "session", "every", "cron", "text")


class Token(Record):
    """A token for one session or one hold, which a browser may have. `link` is a hold's page."""

    token: str
    expires_at: datetime
    link: str = ""

    _brief = ("expires_at",)
