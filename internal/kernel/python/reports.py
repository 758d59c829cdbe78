"""Checks what the runner sends. A cell can write anything there, so nothing passes on unchecked."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any, TypeVar

from . import limits, wire
from .output import SIDE, Excerpt
from .wire import Message, ProtocolError

T = TypeVar("T")

# Their arguments are whatever JSON the cell gave, and it is for the worker to judge them.
JSON_METHODS = frozenset(
    {"tools.call", "tools.describe", "tools.wait", "runtime.install", "runtime.skill"}
    | {"runtime.spawn", "runtime.chain", "runtime.result", "runtime.search", "runtime.finish"}
)


@dataclass(frozen=True)
class Call:
    seq: int
    method: str
    args: Message


@dataclass(frozen=True)
class Process:
    """One that a cell has an object for. handles.py is the other side."""

    pid: int
    command: str = ""
    awaited: bool = False
    terminated: bool = False  # whether a cell has asked it to end
    ended: bool = False
    collected: bool = False  # whether a cell has asked for its status, and so knows of its end
    status: int | None = None
    output: str = ""


@dataclass(frozen=True)
class Done:
    status: str
    value: Excerpt
    error: Excerpt
    wait: Message | None
    met: bool
    pictures: list[Message]
    notes: list[str]
    processes: list[Process]
    helpers: list[int]  # the pids of pools' workers and the like, which are no jobs


def call(report: Message) -> Call:
    seq = _field(report, "seq", int)
    method = _field(report, "method", str)
    if method == "runtime.inspect":
        return Call(seq, method, {})
    if method in JSON_METHODS:
        args = _field(report, "args", dict)
        if method == "runtime.finish":
            flag = {"validated": True} if args.get("validated") else {}
            args = {"value": _json(args.get("value"), limits.FINISH_BYTES), **flag}
        return Call(seq, method, _json(args, limits.ARGUMENT_BYTES))
    _require(method == "local.send", "method")
    text = _field(_field(report, "args", dict), "text", str)
    _require(len(text.encode(errors="surrogatepass")) <= limits.SPEECH_BYTES, "text")
    args = {"text": text}
    if "files" not in report["args"]:
        return Call(seq, method, args)
    files = _list(report["args"], "files", str)
    _require(len(files) <= limits.FILES_PER_SEND, "files")
    return Call(seq, method, args | {"files": _json(files, limits.PATHS_BYTES)})


def done(report: Message) -> Done:
    status = _field(report, "status", str)
    _require(status in ("completed", "raised", "yielded", "finished", "stopped"), "status")
    notes = _list(report, "notes", str)[: limits.NOTES]
    return Done(
        status=status,
        value=_excerpt(_field(report, "value", dict)),
        error=_excerpt(_field(report, "error", dict)),
        wait=_wait(_field(report, "wait", dict)) if status == "yielded" else None,
        met=report.get("met") is True,
        pictures=[_picture(p) for p in _list(report, "pictures", dict)[: limits.PICTURES_PER_CELL]],
        notes=[note[: limits.NOTE_CHARS] for note in notes],
        processes=[_process(p) for p in _list(report, "processes", dict)[: limits.JOBS]],
        helpers=_list(report, "helpers", int),
    )


def ended(report: Message) -> list[int]:
    return _list(report, "pids", int)


def taken(report: Message) -> Message:
    """Checks the types. The worker checks the sizes, as it is the one to read them."""
    sizes = _list(report, "sizes", int)
    _require(all(0 < size < 1 << 50 for size in sizes), "sizes")
    cells = _field(report, "cells", int)
    _require(0 <= cells < 1 << 50, "cells")
    names = _list(report, "names", str)
    inline = b64encode(_bytes(report, "inline")).decode()
    account = {"cells": cells, "names": names, "sizes": sizes, "inline": inline}
    return {"op": "taken", "taken": account}


def restored(report: Message) -> Message:
    notes = _list(report, "notes", str)[: limits.NOTES]
    return {"op": "restored", "notes": [_cut(note, limits.LOSS_NOTE_CHARS) for note in notes]}


def failed(report: Message) -> Message:
    return {"op": "failed", "why": _cut(_field(report, "why", str), limits.REASON_CHARS)}


def _cut(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[:chars]} [and more]"


def _picture(picture: Message) -> Message:
    digest = _field(picture, "digest", str)
    _require(len(digest) == 64 and digest.isalnum(), "digest")
    return {"name": _field(picture, "name", str)[: limits.PATH_CHARS], "digest": digest}


def _process(process: Message) -> Process:
    pid = _field(process, "pid", int)
    status = None if process.get("status") is None else _field(process, "status", int)
    _require(0 < pid < 1 << 31 and abs(status or 0) < 1 << 31, "processes")
    return Process(
        pid=pid,
        command=_field(process, "command", str),
        awaited=process.get("awaited") is True,
        terminated=process.get("terminated") is True,
        ended=process.get("ended") is True,
        collected=process.get("collected") is True,
        status=status,
        output=_field(process, "output", str)[-3 * limits.JOB_OUTPUT_BYTES :],
    )


def _wait(wait: Message) -> Message:
    seconds = None if wait.get("seconds") is None else _field(wait, "seconds", float)
    _require(seconds is None or 0 <= seconds <= limits.WAIT_SECONDS, "seconds")
    every = _field(wait, "every", float)
    least, most = limits.EVERY_SECONDS
    _require(every == 0 or least <= every <= most, "every")
    reason = _field(wait, "reason", str)[: limits.REASON_CHARS]
    for_jobs = wait.get("for_jobs") is True
    return {"seconds": seconds, "reason": reason, "every": every, "for_jobs": for_jobs}


def _json(value: T, max_bytes: int) -> T:
    try:
        _require(len(wire.compact(value)) <= max_bytes, "args")
    except (ValueError, RecursionError) as error:
        raise ProtocolError("a message has a bad 'args'") from error
    return value


def _excerpt(excerpt: Message) -> Excerpt:
    kept, size = _bytes(excerpt, "kept"), _field(excerpt, "size", int)
    _require(len(kept) == min(size, 2 * SIDE) and size < 1 << 50, "size")
    return Excerpt(kept, size)


def _bytes(message: Message, name: str) -> bytes:
    try:
        return b64decode(_field(message, name, str))
    except ValueError as error:
        raise ProtocolError(f"a message has a bad {name!r}") from error


def _list(message: Message, name: str, kind: type[T]) -> list[T]:
    items = _field(message, name, list)
    _require(all(type(item) is kind for item in items), name)
    return items


def _field(message: dict[Any, Any], name: str, kind: type[T]) -> T:
    value = message.get(name)
    if not isinstance(value, kind) or isinstance(value, bool):
        raise ProtocolError(f"a message has a bad {name!r}")
    return value


def _require(valid: bool, name: str) -> None:
    if not valid:
        raise ProtocolError(f"a message has a bad {name!r}")
