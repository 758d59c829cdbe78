"""Requests to the HTTP API, which ride through an engine's restart."""

from __future__ import annotations

import asyncio
import contextlib
import ipaddress
import os
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from datetime import timedelta
from typing import Any
from urllib.parse import quote

import httpx

from . import _json, _local
from ._loops import on_socket_loop, per_process
from .errors import Conflict, EngineError, Invalid, NotFound, RequestError, Unauthorized

Duration = float | str | timedelta
"""Seconds, a `timedelta`, or text such as "30s" or "2d"."""

# OUTAGE_SECONDS is how long an engine that has answered before may be away.
OUTAGE_SECONDS = 120
_PAGE = 1000
_TIMEOUT = httpx.Timeout(90, connect=10)
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout)
_AWAY = (502, 503, 504)
_REFUSALS = {401: Unauthorized, 403: Unauthorized, 404: NotFound, 409: Conflict}


def _pool(*, proxies: bool) -> httpx.AsyncClient:
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
    return httpx.AsyncClient(timeout=_TIMEOUT, limits=limits, trust_env=proxies)


_direct = per_process(lambda: _pool(proxies=False))
_proxied = per_process(lambda: _pool(proxies=True))


def is_loopback(url: str) -> bool:
    host = httpx.URL(url).host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def route(*names: str) -> str:
    """Joins names into a path, in which each stays one name whatever it holds."""
    if "" in names:
        raise Invalid("a name is empty: give one")
    return "".join("/" + quote(name, safe="").replace(".", "%2E") for name in names)


def body(**fields: Any) -> dict[str, Any]:
    """Returns the fields that are set, with each `timedelta` in them as the API writes one."""
    return {key: _durations(value) for key, value in fields.items() if value is not None}


def _durations(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _durations(item) for key, item in value.items()}
    return f"{value.total_seconds():f}s" if isinstance(value, timedelta) else value


def as_json(text: str) -> tuple[str, bytes]:
    return "application/json", text.encode()


def refusal(status: int, content: bytes) -> RequestError:
    try:
        message = str(_json.loads(content)["error"])
    except (ValueError, LookupError, TypeError):  # It is a proxy's page, say.
        message = f"HTTP {status}: {content[:200].decode(errors='replace').strip()}"
    usual = Invalid if 400 <= status < 500 else RequestError
    return _REFUSALS.get(status, usual)(message, status)


class BrokenOff(EngineError):
    """An answer began, and did not arrive whole."""


class Backoff:
    """Pauses that double, up to a limit."""

    def __init__(self, longest: float) -> None:
        self._next, self._longest = 0.05, longest

    async def pause(self, unless: asyncio.Event | None = None) -> None:
        unless = unless or asyncio.Event()
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(unless.wait(), self._next)
        unless.clear()
        self._next = min(self._next * 2, self._longest)


class Connection:
    """The way to an engine: the local one, or any of a list of URLs.

    It reads the environment at its first use, so a program may load a `.env` after making it.
    """

    def __init__(self, url: str | Sequence[str] | None, token: str | None) -> None:
        self._urls = _parse(url) if url is not None else []
        self._token = token
        self._answered = False
        self.local: _local.Engine | None = None

    def __repr__(self) -> str:
        shown = (str(httpx.URL(url).copy_with(userinfo=b"")) for url in self._urls)
        return ", ".join(shown) or "the local engine"

    def is_like(self, other: Connection) -> bool:
        """Reports whether two connections that have been used lead to one engine."""
        if self.local is not None and other.local is not None and self.local.owner_token:
            return self.local.owner_token == other.local.owner_token
        return set(self._urls) == set(other._urls)

    async def urls(self) -> list[str]:
        """Returns where to send a request. It starts the local engine if that is not running."""
        if not self._urls and os.environ.get("DORMOUSE_URL"):
            self._urls = _parse(os.environ["DORMOUSE_URL"])
        elif not self._urls or (self.local is not None and self.local.is_gone()):
            await self.find_local()
        return self._urls

    async def find_local(self) -> None:
        """Finds the local engine, or starts one. Called again, it replaces one that has gone."""
        self.local = await on_socket_loop(_local.find(gone=self.local))
        self._urls = [self.local.url]
        self._answered = True

    def headers(self) -> dict[str, str]:
        if self.local is not None:
            return {"Dormouse-Owner": self.local.owner_token} if self.local.owner_token else {}
        token = (self._token or os.environ.get("DORMOUSE_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise Unauthorized("the token has a line break, or a character that is not ASCII")
        return {"Authorization": f"Bearer {token}"} if token else {}

    async def get(self, path: str, **query: Any) -> Any:
        return _json.loads((await self.request("GET", path, query=query)).content)

    async def send(
        self, method: str, path: str, value: object = None, *, repeatable: bool = True
    ) -> Any:
        content = None if value is None else as_json(_json.dumps(value))
        response = await self.request(method, path, content=content, repeatable=repeatable)
        return _json.loads(response.content or b"null")

    async def items(self, path: str, limit: int | None = None, **query: Any) -> list[Any]:
        """Reads a list, through as many pages as it takes."""
        items: list[Any] = []
        while limit is None or len(items) < limit:
            query["limit"] = _PAGE if limit is None else min(_PAGE, limit - len(items))
            response = await self.request("GET", path, query=query)
            items += _json.loads(response.content)
            if "next" not in response.links:
                break
            query = dict(httpx.URL(response.links["next"]["url"]).params)
        return items

    async def chunks(self, path: str, **query: Any) -> AsyncGenerator[bytes, None]:
        """Reads an answer as it arrives. It may raise BrokenOff."""
        response = await self.request("GET", path, query=query, stream=True)
        arriving = response.aiter_bytes()

        async def read() -> bytes:
            return await anext(arriving, b"")

        try:
            while chunk := await on_socket_loop(read()):
                yield chunk
        except httpx.TransportError as error:
            raise BrokenOff(f"the answer from {self!r} broke off: {_cause(error)}") from error
        finally:
            await on_socket_loop(response.aclose())

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        content: tuple[str, bytes] | None = None,
        repeatable: bool = True,
        stream: bool = False,
    ) -> httpx.Response:
        """Returns a good answer. A request that is not repeatable arrives at most once."""

        async def attempt(url: str) -> httpx.Response:
            pool = _direct() if is_loopback(url) else _proxied()
            kind = {"Content-Type": content[0]} if content else {}
            request = pool.build_request(
                method,
                url + "/v1" + path,
                params=body(**(query or {})),
                headers={**self.headers(), **kind, **(headers or {})},
                content=content[1] if content else None,
            )
            response = await pool.send(request, stream=stream)
            if not response.is_success:
                raise refusal(response.status_code, await response.aread())
            return response

        async def persist() -> httpx.Response:
            backoff, failed_at = Backoff(2), None
            while True:
                for url in await self.urls():
                    try:
                        response = await attempt(url)
                    except httpx.TransportError as error:
                        failure: Exception = error
                    except RequestError as error:
                        if error.status not in _AWAY:
                            raise
                        failure = error
                    else:
                        self._answered = True
                        self._urls = sorted(self._urls, key=lambda other: other != url)
                        return response
                    if not repeatable and not isinstance(failure, _NOT_SENT):
                        raise self._lost(failure, "the request may or may not have been made")
                failed_at = failed_at or time.monotonic()
                if not self._answered and isinstance(failure, _NOT_SENT):
                    raise self._lost(failure, "check the URL, and that the engine runs")
                if time.monotonic() - failed_at > OUTAGE_SECONDS:
                    raise self._lost(failure, "what it had accepted goes on once it is back")
                await backoff.pause()
                if self.local is not None and isinstance(failure, _NOT_SENT):
                    await self.find_local()

        return await on_socket_loop(persist())

    def _lost(self, failure: Exception, advice: str) -> EngineError:
        return EngineError(f"{self!r} did not answer ({_cause(failure)}): {advice}")


def _cause(error: Exception) -> str:
    return str(error) or type(error).__name__


def _parse(given: str | Sequence[str]) -> list[str]:
    urls = given.split(",") if isinstance(given, str) else list(given)
    for url in urls or [""]:
        with contextlib.suppress(httpx.InvalidURL):
            parsed = httpx.URL(url.strip())
            if parsed.scheme in ("http", "https") and parsed.host:
                continue
        raise Invalid(f"url: got {url!r}, want one such as 'http://localhost:8080'")
    return [url.strip().rstrip("/").removesuffix("/v1") for url in urls]
