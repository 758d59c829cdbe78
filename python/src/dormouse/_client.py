"""An engine as a whole."""

from __future__ import annotations

from collections.abc import Sequence

from ._chains import Batch, Run
from ._http import Connection, route
from ._loops import blocking
from ._records import Schedule, SessionInfo, TurnStatus
from ._session import Session, new_name
from ._turn import Hold


class Client:
    """An engine's sessions, holds, schedules and runs, whichever agent they are of.

    Args:
        url: A remote engine's, or those of a cluster's workers. It defaults to DORMOUSE_URL.
            With neither, the local engine is used, and started if need be.
        token: That engine's token. It defaults to DORMOUSE_TOKEN.
    """

    def __init__(self, url: str | Sequence[str] | None = None, token: str | None = None) -> None:
        self._connection = Connection(url, token)

    def __repr__(self) -> str:
        return f"Client({self._connection!r})"

    def session(self, name: str | None = None, *, agent: str | None = None) -> Session:
        """Returns a handle on a session. `agent` names a profile, as in the config file."""
        return Session(self._connection, new_name("s") if name is None else name, agent)

    async def asessions(
        self,
        search: str | None = None,
        *,
        status: TurnStatus | None = None,
        agent: str | None = None,
        parent: str | None = None,
        limit: int | None = None,
    ) -> list[SessionInfo]:
        """Lists sessions, the newest first. `search` is part of a name or a context value."""
        found = await self._connection.items(
            "/sessions", limit, q=search, status=status, agent=agent, parent=parent
        )
        return [SessionInfo.model_validate(session) for session in found]

    async def aholds(self) -> list[Hold]:
        """Returns all that waits for a person."""
        return [Hold._of(self._connection, hold) for hold in await self._connection.items("/held")]

    async def ahold(self, id: str) -> Hold:
        """Returns a hold, decided or not."""
        return Hold._of(self._connection, await self._connection.get(route("held", id)))

    async def aschedules(self) -> list[Schedule]:
        """Returns every session's schedules."""
        return [Schedule.model_validate(s) for s in await self._connection.items("/schedules")]

    def run(self, id: str) -> Run:
        """Returns a handle on a run of a chain."""
        return Run(self._connection, id)

    def batch(self, id: str) -> Batch:
        """Returns a handle on a batch."""
        return Batch(self._connection, id)

    async def aurl(self) -> str:
        """Returns the engine's address. For the local engine, that is also the console's."""
        await self._connection.get("/info")
        return (await self._connection.urls())[0]

    sessions = blocking(asessions)
    holds = blocking(aholds)
    hold = blocking(ahold)
    schedules = blocking(aschedules)
    url = blocking(aurl)
