"""What a way of running a model must provide."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

Json = dict[str, Any]

# For a model that has no chat template. llama.cpp falls back on the same.
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
CHATML_END = "<|im_end|>"


class Refusal(Exception):
    """A failure that no retry can fix. Its text ends with what to do."""

    kind = "permanent"


class Overflow(Refusal):
    """A prompt that the model has no room for."""

    kind = "overflow"


@dataclass(frozen=True)
class Spec:
    """The model to load. Its paths are on this machine."""

    path: str
    adapter: str = ""
    base_only: bool = False
    load_in_4bit: bool = False
    trust_remote_code: bool = False
    context_length: int = 0


@dataclass
class Job:
    """One reply to write."""

    prompt: list[int]
    options: Json
    schema: Json | None
    # Raises if the reply is no longer wanted.
    checkpoint: Callable[[], None]
    # The back end sets how many of the prompt's tokens it did not have to read again.
    cached: int = 0


class Backend(Protocol):
    """A loaded model."""

    device: str
    context_length: int

    def render(self, messages: list[Json], tools: list[Json] | None, **variables: bool) -> str:
        """Apply the chat template."""

    def encode(self, text: str) -> list[int]:
        """Tokenize a rendered prompt."""

    def decode(self, tokens: list[int], *, special: bool) -> str:
        """Detokenize, with or without the special tokens."""

    def generate(self, job: Job) -> Iterator[int]:
        """Yield tokens until the model ends its turn."""


def shared_prefix(known: list[int], prompt: list[int]) -> int:
    """Count the tokens that need no reading. The prompt's last always does, for its logits."""
    limit = min(len(known), len(prompt) - 1)
    return next((i for i in range(limit) if known[i] != prompt[i]), limit)
