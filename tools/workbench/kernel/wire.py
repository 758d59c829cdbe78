"""How processes talk: one JSON object a line, and one signal."""

import json
import signal
from typing import Any

Message = dict[str, Any]

# Asks the runner to stop its cell. Not SIGINT, which asyncio.run and many libraries take over.
STOP_SIGNAL = signal.SIGUSR1


class ProtocolError(Exception):
    """The other side sent what it never should."""


def compact(value: object) -> bytes:
    """Returns the JSON that is sent, and so the JSON that limits count."""
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return text.encode(errors="backslashreplace")  # For a lone surrogate that is JSON's own escape.


def encode(message: Message) -> bytes:
    return compact(message) + b"\n"


def decode(line: bytes) -> Message:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ProtocolError("a message is not JSON") from error
    if not isinstance(message, dict) or "op" not in message:
        raise ProtocolError("a message has no op")
    return message
