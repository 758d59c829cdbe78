"""The exceptions and the warning of this package."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._turn import Result


class DormouseError(Exception):
    """The base of every exception here."""


class EngineError(DormouseError, ConnectionError):
    """No engine could be started or reached."""


class RequestError(DormouseError):
    """The engine refused a request. `status` is the HTTP status."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Invalid(RequestError, ValueError):
    """A name, a setting or an input cannot be used."""


class Unauthorized(RequestError):
    """The token is missing, wrong or too narrow."""


class NotFound(RequestError, LookupError):
    """There is no such session, hold, file, schedule, chain or run."""


class Conflict(RequestError):
    """It is too late: the hold is decided, say, or the name is taken."""


class TurnError(DormouseError):
    """A turn did not complete. `result` has its status, and what it had said and spent."""

    result: Result[Any]


class RunError(DormouseError):
    """A chain's run or a batch did not complete. `result` has what it had done."""

    result: Any


class Timeout(DormouseError, TimeoutError):
    """The time to wait is up. The work goes on, and `handle` is its Turn, Run or Batch."""

    handle: Any


class ToolError(DormouseError):
    """Raise this in a tool to give the model a message, with no traceback in your log."""


class MissingContext(DormouseError, KeyError):
    """A tool asked its context for a key that the caller did not give."""

    def __str__(self) -> str:
        return Exception.__str__(self)  # KeyError's would put the sentence in quotes.


class EngineWarning(UserWarning):
    """What the CLI would have printed as a warning, such as that an engine has another key."""
