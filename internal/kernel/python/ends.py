"""Keeps the start and the end of a stream of any length, in constant memory."""

from base64 import b64encode
from dataclasses import dataclass

from . import limits
from .wire import Message

# A character more than the worker shows of each end, so that it can cut between characters.
SIDE = limits.OUTPUT_BYTES // 2 + 4


@dataclass
class Ends:
    kept: bytes = b""  # all of a short stream, or else its first and last SIDE bytes
    size: int = 0  # of the whole stream

    @classmethod
    def of(cls, text: str) -> "Ends":
        ends = cls()
        ends.write(text.encode(errors="backslashreplace"))
        return ends

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self.kept += data
        if len(self.kept) > 2 * SIDE:
            self.kept = self.kept[:SIDE] + self.kept[-SIDE:]

    def append_line(self, other: "Ends") -> None:
        """Goes on with another stream, from the start of a line."""
        if other.size and self.size and not self.kept.endswith(b"\n"):
            self.write(b"\n")
        self.write(other.kept)
        self.size += other.size - len(other.kept)

    def to_wire(self) -> Message:
        return {"kept": b64encode(self.kept).decode(), "size": self.size}
