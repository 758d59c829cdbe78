"""`tools`: what the worker calls for a cell. Only the worker knows which names there are."""

import builtins
from collections.abc import Coroutine
from typing import Any

from . import api
from .channel import Channel
from .json_values import Converter

_MANUAL = """\
Functions that the worker calls for you.

await tools.help()               their signatures
await tools.crm.lookup(id=7)     calls one, and returns its value
await tools["my-server"]["a-b"]()    the same, for any name

Arguments go as JSON, 256 KiB at most. A tool that fails raises tools.Error.
tools.Unknown means that nobody saw the call end: it may have had its effect, so do not repeat it.
A tool that needs approval has not run yet, and returns a Handle. Its outcome wakes you, and
`await runtime.result(handle)` then gives it."""


class Error(Exception, api.Savable):
    """The tool failed."""


class Unknown(BaseException, api.Savable):
    """Nobody saw the call end. `except Exception` lets this by, so that no retry repeats it."""


class Text(str, api.Savable):
    """Shows as its lines when it is a cell's last value."""

    def __repr__(self) -> str:
        return str(self)


class _Names:
    """Takes any attribute or key as the name of a tool, or of a group of them."""

    _prefix = ""
    __iter__ = None  # or Python would iterate by __getitem__

    def __getattr__(self, name: str) -> "Tool":
        if name.startswith("_"):  # Python and its libraries probe for these.
            raise AttributeError(f"{name!r}: a tool with a leading underscore is tools[{name!r}]")
        return self[name]

    def __getitem__(self, name: str) -> "Tool":
        if not isinstance(name, str):
            raise TypeError(f"a tool's name is a str, not {type(name).__name__}: see tools.help()")
        return Tool(self._prefix + name)


class Tools(_Names, api.Builtin):
    Error = Error
    Unknown = Unknown
    Handle = api.Handle

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel, _MANUAL)

    def __repr__(self) -> str:
        return "<tools: `await tools.help()` lists them>"

    @api.watched
    async def help(self) -> Text:
        """Returns the signatures of the tools that this agent has."""
        return Text(self._channel.call("tools.describe") or "There are no tools.")

    async def _call(self, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        converter = Converter(f"tools.{name}")
        call = {
            "name": converter.convert(name, "the name"),
            "args": [converter.convert(v, f"argument {n}") for n, v in enumerate(args, 1)],
            "kwargs": {key: converter.convert(v, key) for key, v in kwargs.items()},
        }
        converter.require_fit(call)
        reply = self._channel.call("tools.call", **call)
        while reply.get("down"):  # The tool's program was sent nothing.
            self._channel.call("tools.wait")
            reply = self._channel.call("tools.call", **call)
        match reply:
            case {"error": why}:
                raise Error(why)
            case {"unknown": why}:
                raise Unknown(why)
            case {"handle": handle}:
                return api.Handle(handle)
            case _:
                return reply.get("value")


class Tool(_Names, api.Savable):
    """Only a name, so that it works in whichever kernel restores it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._prefix = f"{name}."
        self.__doc__ = _MANUAL

    def __call__(self, /, *args: object, **kwargs: object) -> Coroutine[Any, Any, Any]:
        coroutine = vars(builtins)["tools"]._call(self._name, args, kwargs)
        coroutine.__qualname__ = f"tools.{self._name}"
        return api.watch(coroutine)

    def __reduce__(self) -> tuple[object, ...]:
        return Tool, (self._name,)

    def __repr__(self) -> str:
        return f"<tools.{self._name}: `await tools.help()` has the signatures>"
