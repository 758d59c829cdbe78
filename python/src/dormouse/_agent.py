"""An agent that this program defines."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import shutil
import signal
import site
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from typing_extensions import Self, TypedDict, Unpack

from . import _loops
from ._client import Client
from ._files import StrPath
from ._http import Duration, body, route
from ._loops import Stream, blocking
from ._program import ToolServer
from ._records import SessionInfo
from ._session import Budget, Session, TurnOptions, locate_model, new_name
from ._tools import Tool
from ._turn import Result, T, Turn
from .events import Event

logger = logging.getLogger("dormouse")


class Profile(TypedDict, total=False):
    """An agent's other settings, as under `agents.NAME` in the config file."""

    review: Literal["none", "person"] | Mapping[str, Any]
    budget: Budget
    options: Mapping[str, Any]
    packages: Sequence[str]
    max_steps: int
    cell_budget: Duration
    nudge: bool
    spawn: Sequence[str]
    max_children: int
    max_depth: int
    # These reach the engine's machine, so only the local engine takes them.
    python: StrPath
    network: str | Sequence[str]
    install: Literal["ask", "allow", "deny"] | Sequence[str]
    skills: Sequence[StrPath]
    allow_read: Sequence[StrPath]
    allow_write: Sequence[StrPath]


class Agent:
    """An agent whose tools are functions of this program.

    Making one does nothing yet. Its first turn stores it in the engine and connects its tools,
    which stay connected until `close` or the program's end. While they are not, its turns wait.

    Args:
        name: What the engine knows it by. A later Agent of the same name replaces it.
        model: Such as "openai/gpt-6.2-sol". It defaults to DORMOUSE_MODEL, or else the engine's.
        system: Its instructions.
        tools: Functions, and the names of entries under `mcp` or `http` in the config file.
        url: As for `Client`.
        token: As for `Client`.
    """

    def __init__(
        self,
        name: str,
        *,
        model: str | None = None,
        system: str | None = None,
        tools: Iterable[Callable[..., Any] | str | Mapping[str, Any]] = (),
        url: str | Sequence[str] | None = None,
        token: str | None = None,
        **profile: Unpack[Profile],
    ) -> None:
        for key in profile.keys() - Profile.__annotations__.keys():
            known = ", ".join(["model", "system", "tools", *Profile.__annotations__])
            raise TypeError(f"an Agent has no setting {key!r}: the settings are {known}")
        if isinstance(tools, str | Mapping) or callable(tools):
            raise TypeError("tools takes a list: put the one tool in brackets")
        self.name = name
        self.client = Client(url, token)
        """The engine that it runs on."""
        self._connection = self.client._connection
        self._tools: dict[str, Tool] = {}
        entries = []
        for given in tools:
            if not callable(given):
                entries.append(given)
                continue
            tool = Tool(given)
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"two tools are named {tool.name}: give one another name=")
        self._profile = body(
            model=model, system=system, tools=entries or None, **_with_paths(profile)
        )
        self._definition: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return (
            f"Agent({self.name!r}, model={self._profile.get('model')!r}, tools={list(self._tools)})"
        )

    def session(self, name: str | None = None) -> Session:
        """Returns a handle on one of its sessions. With no name, that is a new one."""
        name = new_name(self.name) if name is None else name
        return Session(self._connection, name, self.name, self._open)

    async def arun(
        self,
        prompt: str = "",
        *,
        session: str | None = None,
        result_type: type[T] | None = None,
        timeout: float | None = None,
        **options: Unpack[TurnOptions],
    ) -> Result[T]:
        """Sends a prompt, and waits until the turn ends, or needs a wake or a person to go on.

        In sync code, Ctrl-C cancels the turn.

        Args:
            prompt: What the user says.
            session: The conversation to go on with. By default it is a new one.
            result_type: The type of `result.output`, such as a Pydantic model.
            timeout: Seconds after which to raise `Timeout`. The turn goes on.
            options: `context`, `files`, an idempotency `key`, and settings for this turn.

        Raises:
            TurnError: The turn failed, was cancelled or stopped short, or gave no valid output.
        """
        return await self._session_for(session, options).arun(
            prompt, result_type=result_type, timeout=timeout, **options
        )

    async def astart(
        self,
        prompt: str = "",
        *,
        session: str | None = None,
        result_type: type[T] | None = None,
        **options: Unpack[TurnOptions],
    ) -> Turn[T]:
        """Like `run`, but returns as soon as the engine has stored the prompt."""
        return await self._session_for(session, options).astart(
            prompt, result_type=result_type, **options
        )

    def stream(
        self,
        prompt: str = "",
        *,
        session: str | None = None,
        result_type: type[T] | None = None,
        drafts: bool = False,
        **options: Unpack[TurnOptions],
    ) -> Stream[Event | Result[T]]:
        """Like `run`, but gives each event as it happens, and last the `Result`.

        Loop over it with `for` or `async for`. `drafts` adds speech as it is written.
        """
        handle = self._session_for(session, options)
        return handle.stream(prompt, result_type=result_type, drafts=drafts, **options)

    async def asessions(
        self, search: str | None = None, *, limit: int | None = None
    ) -> list[SessionInfo]:
        """Lists its sessions, the newest first."""
        return await self.client.asessions(search, agent=self.name, limit=limit)

    async def aconnect(self) -> None:
        """Connects its tools now, so that its sleeping sessions can go on. Call it at start-up.

        From then on, the program starts the local engine again whenever that goes.
        """
        server = await self._open()
        server.keeps_engine = True
        server.loops.home = _loops.callers_loop() or server.loops.home

    async def aclose(self) -> None:
        """Lets the calls under way finish, and disconnects its tools."""
        await _loops.on_socket_loop(ToolServer.close(self._tools))

    async def aremove(self) -> None:
        """Deletes the agent from the engine. Its sessions stay."""
        await self.aclose()
        await self._connection.send("DELETE", route("agents", self.name), repeatable=False)

    async def aserve(self) -> None:
        """Serves its tools until it is cancelled."""
        async with self:
            await asyncio.Event().wait()

    def serve(self) -> None:
        """Serves its tools until Ctrl-C or SIGTERM, for a program that has nothing else to do."""
        is_main = threading.current_thread() is threading.main_thread()
        takes_sigterm = is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        if takes_sigterm:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with self, contextlib.suppress(KeyboardInterrupt):
                threading.Event().wait()
        finally:
            if takes_sigterm:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

    run = blocking(arun)
    start = blocking(astart)
    sessions = blocking(asessions)
    connect = blocking(aconnect)
    close = blocking(aclose)
    remove = blocking(aremove)

    def __enter__(self) -> Self:
        self.connect()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await self.aconnect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _session_for(self, name: str | None, options: TurnOptions) -> Session:
        if name is None and options.get("key"):
            raise TypeError("a key holds within one session: give session= too")
        return self.session(name)

    async def _open(self) -> ToolServer:
        if self._definition is None:
            await self._connection.urls()
            self._definition = self._define()
        opening = ToolServer.open(self._connection, self.name, self._definition, self._tools)
        return await _loops.on_socket_loop(opening)

    def _define(self) -> dict[str, Any]:
        local = self._connection.local
        model = self._profile.get("model") or os.environ.get("DORMOUSE_MODEL") or None
        definition = {**self._profile, "model": locate_model(model, self._connection)}
        if local is not None and local.owner_token and not local.python:
            definition.setdefault("python", _python_for_cells())
        return {**body(**definition), "functions": [t.definition for t in self._tools.values()]}


def _with_paths(profile: Profile) -> dict[str, Any]:
    """Makes a profile's paths absolute, as the engine has another working folder."""

    def absolute(path: StrPath) -> str:
        return os.path.abspath(os.path.expanduser(path))

    settings: dict[str, Any] = dict(profile)
    for key in settings.keys() & {"skills", "allow_read", "allow_write"}:
        given = settings[key]
        paths = [given] if isinstance(given, str | os.PathLike) else given or []
        settings[key] = [absolute(path) for path in paths]
    if settings.get("python"):
        settings["python"] = absolute(shutil.which(settings["python"]) or settings["python"])
    return settings


def _python_for_cells() -> str:
    """Returns this program's Python, unless cells could then read the program's own folder.

    Cells may read whatever their Python imports from. A project that is installed as editable
    is such a place, and may hold its database or its keys.
    """
    hooks = (hook for folder in site.getsitepackages() for hook in Path(folder).glob("*.pth"))
    hook = next(filter(_leads_outside, hooks), None)
    if hook is None:
        return sys.executable
    if sys.prefix == sys.base_prefix:
        logger.warning("cells can read the folder that %s names: give Agent another python", hook)
        return sys.executable
    logger.info("cells do not get this environment, as %s leads out of it", hook)
    return str(Path(sys.base_prefix, "bin", f"python3.{sys.version_info.minor}"))


def _leads_outside(hook: Path) -> bool:
    lines = hook.read_text(errors="replace").splitlines()
    folders = [(hook.parent / line).resolve() for line in lines if line.startswith(("/", "."))]
    inside = all(folder.is_relative_to(Path(sys.prefix).resolve()) for folder in folders)
    return hook.name.startswith("__editable__") or not inside
