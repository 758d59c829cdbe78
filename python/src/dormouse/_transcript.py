"""Reads a session's events: those that are stored, and those still to come."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from . import _json, events
from ._http import Backoff, BrokenOff, Connection, route
from .events import Draft, DraftSent, DraftWithdrawn, Event


async def stored(
    connection: Connection, session: str, after: int, types: str | None = None
) -> list[Event]:
    path = route("sessions", session, "transcript")
    found = await connection.items(path, after=after, types=types)
    return [events._read(connection, session, data) for data in found]


class OpenDrafts:
    """The drafts that a reader has on show, so that none is left there when a stream ends."""

    def __init__(self) -> None:
        self._open: dict[str, Draft] = {}

    def note(self, event: Event) -> None:
        if isinstance(event, Draft):
            self._open[event.id] = event
        elif isinstance(event, DraftSent | DraftWithdrawn):
            self._open.pop(event.id, None)

    def withdraw(self) -> list[Event]:
        drafts, self._open = self._open.values(), {}
        return [
            events._read(
                draft._connection, draft._session, {"type": "draft_withdrawn", "id": draft.id}
            )
            for draft in drafts
        ]


async def follow(
    connection: Connection, session: str, after: int, *, drafts: bool
) -> AsyncGenerator[Event, None]:
    """Gives each event once and in order, however often the stream breaks."""
    path, backoff = route("sessions", session, "events"), Backoff(2)
    open_drafts = OpenDrafts()
    while True:
        chunks = connection.chunks(path, after=after, drafts=drafts or None)
        with contextlib.suppress(BrokenOff):
            async with contextlib.aclosing(chunks):
                async for kind, data in parse(chunks):
                    if kind == "error":  # If it lasts, the next request raises it.
                        break
                    if kind == "draft_reset":  # The drafts of the last stream are withdrawn below.
                        continue
                    event = events._read(connection, session, {**_json.loads(data), "type": kind})
                    after = max(after, event.seq)
                    open_drafts.note(event)
                    yield event
        for event in open_drafts.withdraw():  # A new stream begins again any that goes on.
            yield event
        await backoff.pause()


async def parse(chunks: AsyncIterator[bytes]) -> AsyncGenerator[tuple[str, bytes], None]:
    """Gives the type and the data of each whole server-sent event, as the engine writes them."""
    pending = b""
    async for chunk in chunks:
        *blocks, pending = (pending + chunk).split(b"\n\n")
        for block in blocks:
            fields = dict(line.partition(b": ")[::2] for line in block.split(b"\n"))
            if b"data" in fields:
                yield fields[b"event"].decode(), fields[b"data"]
