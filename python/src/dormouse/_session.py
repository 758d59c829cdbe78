"""A session: one conversation, with its variables and its files."""

from __future__ import annotations

import contextlib
import functools
import os
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from typing import Any

import pydantic
from typing_extensions import TypedDict, Unpack

from . import _loops, _transcript, _turn
from ._files import File, Files, files_of, read_uploads
from ._http import Connection, Duration, body, route
from ._loops import Stream, blocking
from ._program import ToolServer
from ._records import Schedule, SessionInfo, Token, Why
from ._turn import Hold, Result, T, Turn
from .events import Event


class Budget(TypedDict, total=False):
    """The most that may be spent, in one turn or `per` period."""

    tokens: int
    usd: float
    per: Duration


class Settings(TypedDict, total=False):
    """What a turn may set for itself, in place of its agent's."""

    context: Mapping[str, str]
    """Whom the turn is for. Tools get it, the model never does, and the session keeps it."""
    model: str
    system: str
    max_steps: int
    cell_budget: Duration
    step_timeout: Duration
    budget: Budget
    options: Mapping[str, Any]
    packages: Sequence[str]
    nudge: bool


class TurnOptions(Settings, total=False):
    files: Files
    """These are put in the workspace. The model is shown pictures and PDFs."""
    key: str
    """An idempotency key: the session takes one message with each."""


def new_name(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def locate_model(model: str | None, connection: Connection) -> str | None:
    """Makes the path of a script absolute, as the local engine has another working folder."""
    provider, _, name = (model or "").partition("/")
    if provider == "scripted" and connection.local is not None:
        return "scripted/" + os.path.abspath(os.path.expanduser(name))
    return model


class Session:
    """A handle on a session. The session itself begins with its first message.

    Get one from `Agent.session` or `Client.session`.
    """

    def __init__(
        self,
        connection: Connection,
        name: str,
        agent: str | None = None,
        connect: Callable[[], Awaitable[ToolServer]] | None = None,
    ) -> None:
        self.name = name
        self._connection, self._agent, self._connect = connection, agent, connect
        self._route = route("sessions", name)

    def __repr__(self) -> str:
        return f"Session({self.name!r})"

    async def arun(
        self,
        prompt: str = "",
        *,
        result_type: type[T] | None = None,
        timeout: float | None = None,
        **options: Unpack[TurnOptions],
    ) -> Result[T]:
        """Sends a prompt, and waits as `Turn.result` does. In sync code, Ctrl-C cancels the turn.

        Args:
            prompt: What the user says. With none, a turn that stopped short goes on.
            result_type: The type of `result.output`, such as a Pydantic model.
            timeout: Seconds after which to raise `Timeout`. The turn goes on.
        """
        async with self._serving():
            _loops.on_ctrl_c(self.acancel)
            turn = await self.astart(prompt, result_type=result_type, **options)
            return await turn.aresult(timeout)

    async def astart(
        self,
        prompt: str = "",
        *,
        result_type: type[T] | None = None,
        **options: Unpack[TurnOptions],
    ) -> Turn[T]:
        """Sends a prompt, and returns as soon as the engine has stored it."""
        key, files = options.pop("key", None), options.pop("files", ())
        uploads = await _loops.in_thread(lambda: read_uploads(files)) if files else []
        kind = None if result_type is None else pydantic.TypeAdapter(result_type)
        async with self._serving() as lending:
            settings = await self._input(options, result_schema=kind and kind.json_schema())
            given = {**settings, "prompt": prompt}
            message = await _turn.prompt(self._connection, self.name, given, key, uploads)
        settings.pop("context", None)  # A correction must not undo a later turn's.
        return Turn(self.name, self._connection, message, kind, settings, lending)

    def stream(
        self,
        prompt: str = "",
        *,
        result_type: type[T] | None = None,
        drafts: bool = False,
        **options: Unpack[TurnOptions],
    ) -> Stream[Event | Result[T]]:
        """Like `run`, but gives each event as it happens, and last the `Result`.

        Nothing is sent until you loop over it, with `for` or `async for`.
        """

        async def items() -> AsyncGenerator[Event | Result[T], None]:
            async with self._serving():
                _loops.on_ctrl_c(self.acancel)
                turn = await self.astart(prompt, result_type=result_type, **options)
                async with contextlib.aclosing(turn._events(drafts, until_end=False)) as events:
                    async for event in events:
                        yield event

        return Stream(items())

    async def awake(
        self, text: str, *, interrupt: bool = False, key: str | None = None
    ) -> Turn[Any]:
        """Tells the agent that something has happened. `interrupt` first stops its cell."""
        async with self._serving() as lending:
            query = {"agent": self._agent, "interrupt": interrupt or None}
            message = await _turn.wake(self._connection, self.name, text, key, **query)
        return Turn(self.name, self._connection, message, _lending=lending)

    async def acancel(self) -> None:
        """Ends the open turn and its children, and rejects the holds."""
        await self._connection.send("POST", self._route + "/cancel")

    async def afork(
        self, name: str, *, step: int | None = None, at: int | None = None, nearest: bool = False
    ) -> Session:
        """Copies the session, with its variables and files, as it is now or was after a step."""
        given = body(name=name, step=step, at=at, nearest=nearest or None)
        await self._connection.send("POST", self._route + "/fork", given, repeatable=False)
        return Session(self._connection, name, self._agent, self._connect)

    async def aremove(self) -> None:
        """Deletes the session, with its files, children and schedules."""
        await self._connection.send("DELETE", self._route, repeatable=False)

    async def ainfo(self) -> SessionInfo:
        """Returns its status, context and spend."""
        return SessionInfo.model_validate(await self._connection.get(self._route))

    async def awhy(self) -> Why:
        """Says what it waits for."""
        return Why.model_validate(await self._connection.get(self._route + "/why"))

    async def aholds(self) -> list[Hold]:
        """Returns what waits for a person."""
        found = await self._connection.items("/held", session=self.name)
        return [Hold._of(self._connection, hold) for hold in found]

    async def afiles(self) -> dict[str, File]:
        """Returns the workspace's files, by path."""
        listed = await self._connection.items(self._route + "/files")
        paths = (file["path"] for file in listed if file["type"] == "file")
        return files_of(self._connection, self._route, paths)

    async def atranscript(self, *, after: int = 0) -> list[Event]:
        """Returns the stored events that follow the one whose `seq` is given."""
        return await _transcript.stored(self._connection, self.name, after)

    def events(self, *, after: int = 0, drafts: bool = False) -> Stream[Event]:
        """Gives the events after a `seq`, and then each new one, through all later turns."""
        return Stream(_transcript.follow(self._connection, self.name, after, drafts=drafts))

    async def aschedule(
        self,
        text: str,
        *,
        every: Duration | None = None,
        cron: str | None = None,
        tz: str | None = None,
        id: str | None = None,
        **settings: Unpack[Settings],
    ) -> Schedule:
        """Wakes the session with a text, at an interval or by a cron line."""
        async with self._serving():
            given = body(id=id, session=self.name, text=text, every=every, cron=cron, tz=tz)
            given["turn_input"] = await self._input(settings)
            return Schedule.model_validate(await self._connection.send("POST", "/schedules", given))

    async def aschedules(self) -> list[Schedule]:
        """Returns the schedules that wake it."""
        found = await self._connection.items("/schedules", session=self.name)
        return [Schedule.model_validate(schedule) for schedule in found]

    async def aunschedule(self, schedule: Schedule | str) -> None:
        """Deletes a schedule, or the one with an id."""
        id = schedule if isinstance(schedule, str) else schedule.id
        await self._connection.send("DELETE", route("schedules", id), repeatable=False)

    async def atoken(
        self, ttl: Duration | None = None, *, context: Mapping[str, str] | None = None
    ) -> Token:
        """Makes a token with which a browser can talk to this session alone, as that context."""
        async with self._serving():
            given = body(session=self.name, ttl=ttl, agent=self._agent, context=context)
            return Token.model_validate(await self._connection.send("POST", "/tokens", given))

    run = blocking(arun)
    start = blocking(astart)
    wake = blocking(awake)
    cancel = blocking(acancel)
    fork = blocking(afork)
    remove = blocking(aremove)
    info = blocking(ainfo)
    why = blocking(awhy)
    holds = blocking(aholds)
    files = blocking(afiles)
    transcript = blocking(atranscript)
    schedule = blocking(aschedule)
    schedules = blocking(aschedules)
    unschedule = blocking(aunschedule)
    token = blocking(atoken)

    async def _input(self, settings: Settings, **more: object) -> dict[str, Any]:
        for key in settings.keys() - Settings.__annotations__.keys():
            known = ", ".join(TurnOptions.__annotations__)
            raise TypeError(f"a turn has no option {key!r}: the options are {known}")
        await self._connection.urls()
        model = locate_model(settings.get("model"), self._connection)
        return body(**{**settings, "model": model, "agent": self._agent, **more})

    @contextlib.asynccontextmanager
    async def _serving(self) -> AsyncGenerator[_turn.Lending, None]:
        """Connects the agent's tools, if they are ours, and lends them the caller's loop."""
        lending: _turn.Lending = contextlib.nullcontext
        if self._connect is not None:
            lending = functools.partial((await self._connect()).loops.lend, self.name)
        with lending():
            yield lending
