"""A turn, from the message that starts it to its result, and the holds that it leaves."""

from __future__ import annotations

import asyncio
import contextlib
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, cast

import pydantic
from typing_extensions import TypeVar

from . import _json, _transcript
from ._files import File, as_form, files_of
from ._http import Backoff, Connection, Duration, as_json, body, route
from ._loops import Stream, blocking, in_thread
from ._records import OPEN, Record, Remote, SessionInfo, Token, TurnStatus, Usage, Why
from .errors import Conflict, DormouseError, Timeout, TurnError
from .events import Event, ModelResponse, Speech, UserMessage

T = TypeVar("T", default=Any)
R = TypeVar("R")
Lending = Callable[[], contextlib.AbstractContextManager[object]]

# OUTPUT_ATTEMPTS is how many outputs a model may give before one passes the type's validators.
OUTPUT_ATTEMPTS = 3
_WAIT_SECONDS = 20
# A turn that waits for one of these does not go on by itself.
_OUTSIDERS = ("wake", "person")


@dataclass(frozen=True, repr=False)
class Result(Generic[T]):
    """What a turn has done since your message."""

    session: str
    status: TurnStatus
    """It is "completed", or "yielded" if the turn waits for a wake or for a person."""
    reason: str
    speech: list[Speech]
    """Each message that the agent said, with its files."""
    holds: list[Hold]
    """What waits for a person, in the session and its children."""
    files: dict[str, File]
    """The files that the turn wrote, by path. They are listed once it has ended."""
    notes: str
    """The model's last prose, which is a scratchpad and not speech."""
    warnings: list[str]
    usage: Usage
    turn: Turn[T]
    _output: Any = None

    @property
    def said(self) -> str:
        """All that the agent said, with a line break between two messages."""
        return "\n".join(speech.text for speech in self.speech)

    @property
    def output(self) -> T:
        """What the agent gave to `runtime.finish`, as the turn's `result_type` if it has one."""
        if self.status in OPEN:
            raise DormouseError(
                f"the turn of {self.session} has no output yet, as it waits ({self.reason}): "
                "decide its holds or wake it, and call result.turn.result(until_end=True)"
            )
        return cast(T, self._output)

    def __repr__(self) -> str:
        shown = {"session": self.session, "status": self.status, "reason": self.reason}
        more = {"said": self.said, "output": self._output, "files": list(self.files)}
        parts = {**shown, **more, "holds": self.holds}.items()
        return f"Result({', '.join(f'{k}={v!r}' for k, v in parts if v not in (None, '', []))})"


@dataclass(frozen=True)
class Message:
    """What a turn has been sent: a prompt or a wake with some text, or the verdict on a hold."""

    after: int
    run_id: str = ""
    wake_id: str = ""
    text: str = ""
    hold: str = ""
    ended_run: str = ""
    """For a verdict, the session's last run, if that had ended before it."""

    def is_shown_by(self, event: Event) -> bool:
        if not isinstance(event, UserMessage):
            return False
        if self.hold:
            return event.sender == self.hold
        return event.source in ("prompt", "signal") and event.text.strip() == self.text.strip()


async def prompt(
    connection: Connection,
    session: str,
    given: Mapping[str, Any],
    key: str | None,
    uploads: Sequence[tuple[str, bytes]] = (),
) -> Message:
    """Sends a turn's input. However often the request is repeated, the model sees it once."""
    text = _json.dumps(given)
    content = as_form(text, uploads) if uploads else as_json(text)
    return await _send(connection, session, "turns", given["prompt"], key, content=content)


async def wake(
    connection: Connection, session: str, text: str, key: str | None, **query: Any
) -> Message:
    content = as_json(_json.dumps({"text": text}))
    return await _send(connection, session, "wake", text, key, content=content, query=query)


async def _send(
    connection: Connection, session: str, kind: str, text: str, key: str | None, **request: Any
) -> Message:
    headers = {"Idempotency-Key": route(key)[1:] if key else uuid.uuid4().hex}
    path = route("sessions", session, kind)
    receipt = (await connection.request("POST", path, headers=headers, **request)).json()
    return Message(receipt["after"], receipt.get("run_id", ""), receipt["wake_id"], text)


async def within(timeout: float | None, work: Awaitable[R], handle: object) -> R:
    """Waits for work that goes on in the engine, whether or not anybody waits."""
    try:
        return await asyncio.wait_for(work, timeout)
    except Timeout:
        raise
    except asyncio.TimeoutError:
        error = Timeout(
            f"{handle!r} goes on after {timeout} s: wait for error.handle, or cancel it"
        )
        error.handle = handle
        raise error from None


@dataclass(eq=False, repr=False)
class Turn(Generic[T]):
    """A turn that has been sent a message. It goes on whether or not you wait for it."""

    session: str
    _connection: Connection
    _message: Message
    _type: pydantic.TypeAdapter[T] | None = None
    _settings: Mapping[str, Any] = field(default_factory=dict)
    # The waiter's loop is lent to async tools inside this.
    _lending: Lending = contextlib.nullcontext
    # These are the messages that have told the model of an output that failed validation.
    _corrections: dict[int, Message] = field(default_factory=dict)
    # This is the seq of its last event, if a later turn's have been seen to follow.
    _through: int | None = None

    def __repr__(self) -> str:
        return f"Turn(session={self.session!r})"

    async def aresult(self, timeout: float | None = None, *, until_end: bool = False) -> Result[T]:
        """Waits until the turn ends, or cannot go on without a wake or a person.

        It waits through timers, jobs, children and an engine's restart.

        Args:
            timeout: Seconds after which to raise `Timeout`. The turn goes on.
            until_end: Also wait while the turn waits for a wake or a person.

        Raises:
            TurnError: The turn failed, was cancelled or stopped short, or gave no valid output.
        """
        with self._lending():
            return await within(timeout, self._finish(until_end), self)

    async def acancel(self) -> None:
        """Ends the session's open turn, and rejects its holds."""
        await self._connection.send("POST", self._route("cancel"))

    result = blocking(aresult)
    cancel = blocking(acancel)

    def events(self, *, drafts: bool = False, until_end: bool = False) -> Stream[Event | Result[T]]:
        """Gives the turn's events as they happen, and then ends as `result` does.

        Args:
            drafts: Also give speech as it is written, if no reviewer could hold it.
            until_end: As for `result`.
        """
        return Stream(self._events(drafts, until_end))

    async def _events(
        self, drafts: bool, until_end: bool
    ) -> AsyncGenerator[Event | Result[T], None]:
        seen = self._message.after
        live = _transcript.follow(self._connection, self.session, seen, drafts=drafts)
        ending = asyncio.ensure_future(self.aresult(until_end=until_end))
        following = asyncio.ensure_future(anext(live))
        last: int | None = None
        open_drafts = _transcript.OpenDrafts()
        try:
            if await _Waiter(self._connection, self.session, self._message).has_ended():
                await asyncio.wait([ending])  # Later turns' events may follow its own.
            while last is None or seen < last:
                if last is None and ending.done():
                    if not isinstance(ending.exception(), TurnError | None):
                        break
                    last = self._through or (await self._info()).head
                elif following.done():
                    event = following.result()
                    seen = max(seen, event.seq)
                    open_drafts.note(event)
                    yield event
                    following = asyncio.ensure_future(anext(live))
                else:
                    awaited = [following, ending] if last is None else [following]
                    await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
            for event in open_drafts.withdraw():
                yield event
            yield await ending
        finally:
            ending.cancel()
            following.cancel()
            await asyncio.gather(ending, following, return_exceptions=True)
            await live.aclose()

    def _route(self, *names: str) -> str:
        return route("sessions", self.session, *names)

    async def _info(self) -> SessionInfo:
        return SessionInfo.model_validate(await self._connection.get(self._route()))

    async def _finish(self, until_end: bool) -> Result[T]:
        """Waits for the turn, and has the model try again while its output fails validation."""
        message, stops = self._message, []
        while True:
            stops.append(await _Waiter(self._connection, self.session, message).stop(until_end))
            answer = stops[-1].answer
            output, fault = await self._validate(answer)
            if not fault or "output" not in answer or len(stops) == OUTPUT_ATTEMPTS:
                break
            message = await self._correct(len(stops), fault)
        self._through = stops[-1].through
        result = await self._sum(stops, output)
        if fault or result.status not in ("completed", "yielded"):
            how = "gave no valid output" if fault else f"ended as {result.status}"
            cause = fault or result.reason or _CAUSES.get(result.status, "")
            error = TurnError(f"the turn of {self.session} {how}" + (cause and f": {cause}"))
            error.result = result
            raise error
        return result

    async def _validate(self, answer: Mapping[str, Any]) -> tuple[Any, str]:
        if self._type is None or answer["status"] != "completed":
            return answer.get("output"), ""
        if "output" not in answer:
            return None, "the model never called runtime.finish"
        return await in_thread(lambda: _json.validate(self._type, answer["output"]))

    async def _correct(self, attempt: int, fault: str) -> Message:
        if attempt not in self._corrections:
            text = f"Your result was refused: {fault}. Call runtime.finish with a corrected value."
            key = f"{self._message.wake_id}-{attempt}"
            given = {**self._settings, "prompt": text}
            self._corrections[attempt] = await prompt(self._connection, self.session, given, key)
        return self._corrections[attempt]

    async def _sum(self, stops: Sequence[_Stop], output: Any) -> Result[T]:
        answer = stops[-1].answer
        holds = await self._connection.items("/held", session=self.session)
        written = [path for stop in stops for path in stop.answer.get("files") or []]
        warnings = [text for stop in stops for text in stop.answer.get("warnings", [])]
        warnings += [f"not saved: {path}" for path in answer.get("unsaved", [])]
        if answer.get("files_omitted"):
            warnings.append(
                f"{answer['files_omitted']} more files were written: list the session's"
            )
        return Result(
            session=self.session,
            status=answer["status"],
            reason=answer.get("error") or answer.get("reason", ""),
            speech=[speech for stop in stops for speech in stop.speech],
            holds=[Hold._of(self._connection, hold) for hold in holds],
            files=files_of(self._connection, self._route(), written),
            notes=answer.get("notes", ""),
            warnings=warnings,
            usage=sum((stop.usage for stop in stops), Usage()),
            turn=self,
            _output=output,
        )


_CAUSES = {
    "exhausted": "its max_steps are spent: raise them, or run the session again to go on",
    "timeout": "a model call outran step_timeout",
}


@dataclass(frozen=True)
class _Stop:
    """Where a turn stood after one message. The answer is its result, or why it waits."""

    answer: Mapping[str, Any]
    speech: list[Speech]
    usage: Usage
    through: int | None


class _Waiter:
    """Follows one message to its turn's next stop. It holds no stream, as an engine has few."""

    def __init__(self, connection: Connection, session: str, message: Message) -> None:
        self._connection, self._session, self._message = connection, session, message
        self._events: list[Event] = []

    async def _get(self, *names: str, **query: Any) -> Any:
        return await self._connection.get(route("sessions", self._session, *names), **query)

    async def stop(self, until_end: bool) -> _Stop:
        if self._message.hold:
            await self._await_outcome()
        nap = 1
        answer = await self._result(_WAIT_SECONDS, until_asleep=not until_end)
        while answer["status"] in OPEN:
            if answer["status"] == "yielded" and not until_end:
                answer = await self._get("why")
                why = Why.model_validate(answer)
                if why.status == "yielded" and (why.child_holds or why.waiting_for in _OUTSIDERS):
                    break
                await self._result(nap)  # This sleep will end by itself.
                nap = min(nap * 2, 8)
            answer = await self._result(_WAIT_SECONDS, until_asleep=not until_end)
        await self._catch_up()
        return self._sum(answer)

    async def has_ended(self) -> bool:
        return bool(self._message.run_id) and (await self._result(0))["status"] not in OPEN

    async def _result(self, wait: int, *, until_asleep: bool = False) -> Any:
        run = self._message.run_id or None
        return await self._get("result", run_id=run, wait=wait, until_asleep=until_asleep)

    async def _await_outcome(self) -> None:
        """Waits until the agent has heard of a verdict. An approved call is made before that."""
        backoff = Backoff(1)
        while not any(map(self._message.is_shown_by, await self._catch_up())):
            now = SessionInfo.model_validate(await self._get())
            if now.status not in (*OPEN, "completed") and now.run_id != self._message.ended_run:
                return  # A turn has stopped short of reading it.
            await backoff.pause()

    async def _catch_up(self) -> list[Event]:
        after = self._events[-1].seq if self._events else self._message.after
        types = "user_message,model_response,request_usage,speech"
        self._events += await _transcript.stored(self._connection, self._session, after, types)
        return self._events

    def _sum(self, answer: Mapping[str, Any]) -> _Stop:
        """Counts from the message on, as the turn's own result has what came before it too."""
        shown = (i for i, event in enumerate(self._events) if self._message.is_shown_by(event))
        first = next(shown, 0)
        hold = self._message.hold
        earlier = self._events[:first] if hold else []
        speech = [e for e in earlier if isinstance(e, Speech) and e.hold_id == hold]
        own = self._events[first:]
        end = _find_next_turn(own, answer.get("steps"))
        speech += [event for event in own[:end] if isinstance(event, Speech)]
        usage = sum((_usage_of(e) for e in own[:end] if e.type == "request_usage"), Usage())
        return _Stop(answer, speech, usage, None if end is None else own[end].seq - 1)


def _find_next_turn(events: Sequence[Event], steps: int | None) -> int | None:
    """Returns where a later turn begins, among events that begin in one of so many steps."""
    step = None
    for i, event in enumerate(events):
        if isinstance(event, UserMessage) and step is not None and step == steps:
            return i
        if isinstance(event, ModelResponse):
            if event.step <= (step or 0) or (steps is not None and event.step > steps):
                return i
            step = event.step
    return None


def _usage_of(request: Event) -> Usage:
    fields = request.model_extra or {}
    return Usage(
        **(fields.get("usage") or {"unreported_requests": 1}),
        requests=1,
        estimated_tokens=fields.get("estimated_tokens", 0),
        usd=fields.get("usd", 0),
    )


class Call(Record):
    """A call of a tool, as it would be made."""

    name: str
    arguments: Any


class Verdict(Record):
    approved: bool
    by: str = ""
    reason: str = ""
    text: str = ""
    at: datetime
    token: str = ""

    _brief = ("approved", "by", "reason")


class Hold(Remote):
    """Speech or a call that waits for a person, as it was when it was read."""

    id: str
    session: str
    kind: Literal["speech", "call"]
    text: str = ""
    call: Call | None = None
    reason: str = ""
    context: dict[str, str] = pydantic.Field({})
    created_at: datetime
    expires_at: datetime | None = None
    verdict: Verdict | None = None
    listed: list[dict[str, Any]] = pydantic.Field([], alias="files")

    _brief = ("id", "session", "text", "call", "verdict")

    @property
    def files(self) -> dict[str, File]:
        """The files that would go with the speech."""
        paths = (file["path"] for file in self.listed)
        return files_of(self._connection, route("held", self.id), paths)

    async def aapprove(
        self,
        *,
        text: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> Turn[Any]:
        """Approves it, and returns the turn in which the agent hears so.

        Args:
            text: Replaces the speech.
            arguments: Replace those of the call's arguments that they name.
            by: Who decided.
            reason: For the agent to read.

        Raises:
            Conflict: It has been decided already.
        """
        if (text if self.call else arguments) is not None:
            raise TypeError("edit speech with text=, and a call with arguments=")
        if text == "":  # The API would take it for no edit, and send the original.
            raise ValueError("text is empty: give the new text, or reject the hold")
        if self.call and arguments is not None:
            text = _json.dumps({**self.call.arguments, **arguments})
        return await self._decide("approve", text=text, by=by, reason=reason)

    async def areject(self, reason: str | None = None, *, by: str | None = None) -> Turn[Any]:
        """Rejects it, and returns the turn in which the agent hears so."""
        return await self._decide("reject", by=by, reason=reason)

    async def atoken(self, ttl: Duration | None = None) -> Token:
        """Makes a token for this hold alone. Its `link` is a page on which a person can decide."""
        given = body(hold=self.id, ttl=ttl)
        return Token.model_validate(await self._connection.send("POST", "/tokens", given))

    approve = blocking(aapprove)
    reject = blocking(areject)
    token = blocking(atoken)

    async def _decide(self, verb: str, **verdict: str | None) -> Turn[Any]:
        connection, mine = self._connection, uuid.uuid4().hex
        before = SessionInfo.model_validate(await connection.get(route("sessions", self.session)))
        try:
            await connection.send("POST", route("held", self.id, verb), body(**verdict, token=mine))
        except Conflict:  # The winner may be this very verdict, whose answer was lost.
            now = Hold._of(connection, await connection.get(route("held", self.id)))
            if now.verdict is None or now.verdict.token != mine:
                raise
        ended_run = "" if before.status in OPEN else before.run_id
        return Turn(
            self.session, connection, Message(before.head, hold=self.id, ended_run=ended_run)
        )
