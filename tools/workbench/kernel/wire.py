"""How processes talk: one JSON object a line, and one signal."""

import json
import signal
from typing import Any

Message = dict[str, Any]

# Asks the runner to stop its cell. Not SIGINT, which asyncio.run and many libraries take over.
STOP_SIGNAL = signal.SIGUSR1


class ProtocolError(Exception):
    """The other side sent what it never should."""


def encode(message: Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def decode(line: bytes) -> Message:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ProtocolError("a message is not JSON") from error
    if not isinstance(message, dict) or "op" not in message:
        raise ProtocolError("a message has no op")
    return message
