"""This program as its agents' tool server: MCP over a WebSocket that it opens to each worker."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import json
import logging
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from . import _json, _loops
from ._calls import Call, CutShort, Loops
from ._http import Backoff, Connection, is_loopback, refusal, route
from ._tools import Tool
from .errors import EngineError, NotFound, RequestError

logger = logging.getLogger("dormouse")

# DRAIN_SECONDS is how long a program that is ending lets the calls under way finish.
DRAIN_SECONDS = 30
_CONNECT_SECONDS = 15
_NO_SUCH_METHOD = json.dumps({"code": -32601, "message": "the program has no such method"})
_CLOSING = json.dumps({"code": -32000, "message": "the program is ending"})
_FAILURES = (OSError, asyncio.TimeoutError, WebSocketException, RequestError)

_servers: Callable[[], list[ToolServer]] = _loops.per_process(list)
_opening = _loops.per_process(asyncio.Lock)
_sockets: weakref.WeakSet[ClientConnection] = weakref.WeakSet()


class ToolServer:
    """Serves one agent's tools, on the sockets' loop. A later agent of that name takes it over."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self._name = connection, name
        self._definition: Mapping[str, Any] = {}
        self._tools: Mapping[str, Tool] = {}
        self._keepers: list[asyncio.Task[None]] = []
        self._calls: dict[tuple[ClientConnection, object], tuple[Call, asyncio.Task[None]]] = {}
        # A socket is ready once its worker has listed the tools.
        self._ready: set[ClientConnection] = set()
        self._any_ready, self._hurry = asyncio.Event(), asyncio.Event()
        self._failure: Exception | None = None
        self._closing = False
        self.loops = Loops()
        self.keeps_engine = False
        """Whether to start the local engine again even when nobody waits on it."""

    @classmethod
    async def open(
        cls,
        connection: Connection,
        name: str,
        definition: Mapping[str, Any],
        tools: Mapping[str, Tool],
    ) -> ToolServer:
        """Stores the agent's definition if it is new, and returns once a worker has its tools."""
        async with _opening():
            await connection.urls()
            same = (s for s in _servers() if s._name == name and s._connection.is_like(connection))
            server = next(same, None) or cls(connection, name)
            if server._definition != definition or not server._ready:
                await connection.send("PUT", route("agents", name), definition)
            if server._tools.keys() != tools.keys():  # A worker lists a socket's tools once.
                await server._hang_up()
            server._connection, server._definition, server._tools = connection, definition, tools
            if server not in _servers():
                _servers().append(server)
            if not server._keepers:
                urls = [None] if connection.local else list(await connection.urls())
                server._keepers = [asyncio.create_task(server._keep(url)) for url in urls]
        await server._await_ready()
        return server

    @classmethod
    async def close(cls, tools: Mapping[str, Tool]) -> None:
        """Ends the server that has these very tools, unless another agent has taken it over."""
        async with _opening():
            closing = [server for server in _servers() if server._tools is tools]
            _servers()[:] = [server for server in _servers() if server not in closing]
        await asyncio.gather(*(server._hang_up() for server in closing))

    async def _await_ready(self) -> None:
        if self._ready:
            return
        self._hurry.set()
        try:
            await asyncio.wait_for(self._any_ready.wait(), _CONNECT_SECONDS)
        except asyncio.TimeoutError:
            raise EngineError(
                f"the tools of {self._name} could not be connected ({self._failure}): give the URL "
                "of a worker, and let any proxy in between pass WebSockets"
            ) from self._failure

    async def _hang_up(self) -> None:
        """Lets the calls under way finish first. Later ones go to another process, or wait."""
        self._closing = True
        try:
            if self._calls:
                logger.warning("%s is letting its tools' calls finish", self._name)
                await asyncio.wait([t for _, t in self._calls.values()], timeout=DRAIN_SECONDS)
        finally:
            keepers, self._keepers = self._keepers, []
            for keeper in keepers:
                keeper.cancel()
            await asyncio.gather(*keepers, return_exceptions=True)
            self._closing = False

    async def _keep(self, url: str | None) -> None:
        """Keeps a socket open to one worker, or with no URL to wherever the local engine is."""
        backoff = Backoff(2)
        while True:
            local = self._connection.local
            if local is not None and local.is_gone() and not self.keeps_engine:
                await backoff.pause(unless=self._hurry)  # The next request will start one.
                continue
            try:
                async with self._dial(url or (await self._connection.urls())[0]) as socket:
                    backoff = Backoff(2)
                    await self._serve(socket)
            except _FAILURES as error:
                with contextlib.suppress(*_FAILURES):  # The next round tries again.
                    await self._mend(error)
            await backoff.pause(unless=self._hurry)

    def _dial(self, url: str) -> connect:
        return connect(
            "ws" + url.removeprefix("http") + "/v1" + route("agents", self._name, "functions"),
            additional_headers=self._connection.headers(),
            proxy=None if is_loopback(url) else True,
            compression=None,
            max_size=None,
            ping_timeout=120,  # A tool that holds the interpreter's lock delays the answer.
            close_timeout=1,
        )

    async def _mend(self, error: Exception) -> None:
        if isinstance(error, InvalidStatus):
            error = refusal(error.response.status_code, bytes(error.response.body or b""))
        if str(error) != str(self._failure):
            level = logging.WARNING if isinstance(error, RequestError) else logging.INFO
            logger.log(level, "the tools of %s are not connected: %s", self._name, error)
        self._failure = error
        if isinstance(error, NotFound):  # The engine has a new store, or the agent was removed.
            await self._connection.send("PUT", route("agents", self._name), self._definition)

    async def _serve(self, socket: ClientConnection) -> None:
        _sockets.add(socket)
        try:
            async for frame in socket:
                await self._receive(socket, _json.loads(frame))
        finally:
            self._ready.discard(socket)
            if not self._ready:
                self._any_ready.clear()

    async def _receive(self, socket: ClientConnection, message: Mapping[str, Any]) -> None:
        request, params = message.get("id"), message.get("params") or {}
        match message.get("method"):
            case "initialize":
                about = {"name": self._name, "version": "1"}
                hello = {"protocolVersion": params["protocolVersion"], "serverInfo": about}
                await _reply(socket, request, json.dumps({**hello, "capabilities": {"tools": {}}}))
            case "tools/list":  # The worker takes all but the names from the agent's definition.
                tools = [{"name": name, "inputSchema": {"type": "object"}} for name in self._tools]
                await _reply(socket, request, json.dumps({"tools": tools}))
                self._failure = None
                self._ready.add(socket)
                self._any_ready.set()
            case "ping" if self._closing:  # A worker pings before each call, so it now sends none.
                await _reply(socket, request, _CLOSING, key="error")
            case "ping":
                await _reply(socket, request, "{}")
            case "tools/call":
                call = Call(params, self._tools, self.loops)
                answering = asyncio.create_task(self._answer(socket, request, call))
                self._calls[socket, request] = (call, answering)
            case "notifications/cancelled" if (socket, params["requestId"]) in self._calls:
                self._calls[socket, params["requestId"]][0].cancel()
            case str() if request is not None:
                await _reply(socket, request, _NO_SUCH_METHOD, key="error")

    async def _answer(self, socket: ClientConnection, request: object, call: Call) -> None:
        try:
            await _reply(socket, request, await call.answer())
        except CutShort:
            await socket.close()  # Only this tells the worker that the outcome is unknown.
        except WebSocketException:
            pass  # The socket has closed, so the worker has taken it for unknown.
        finally:
            del self._calls[socket, request]


async def _reply(
    socket: ClientConnection, request: object, value: str, key: str = "result"
) -> None:
    await socket.send(f'{{"jsonrpc":"2.0","id":{json.dumps(request)},"{key}":{value}}}')


@atexit.register
def _close_all() -> None:
    async def close() -> None:
        await asyncio.gather(*(server._hang_up() for server in _servers()))

    if _servers():
        _loops.block_on(close())


def _let_go() -> None:
    """Drops a forked child's copy of each socket, so that it closes when the parent dies."""
    with open(os.devnull) as nothing:
        for socket in list(_sockets):
            descriptor = socket.transport.get_extra_info("socket")
            if descriptor is not None and descriptor.fileno() >= 0:
                os.dup2(nothing.fileno(), descriptor.fileno(), inheritable=False)
    _sockets.clear()


os.register_at_fork(after_in_child=_let_go)
