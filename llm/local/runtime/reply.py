"""Turns a request into a prompt, and a back end's tokens into text."""

import json
from collections.abc import Callable

from .backend import CHATML_END, Backend, Job, Json, Overflow, Refusal

THINK, END_THINK = "<think>", "</think>"


def render(backend: Backend, request: Json) -> str:
    for message in request["messages"]:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    effort = request.get("options", {}).get("reasoning_effort")
    variables = {"enable_thinking": effort != "none"} if effort else {}
    try:
        return backend.render(request["messages"], request.get("tools"), **variables)
    except Exception as error:
        raise Refusal(f"the model's chat template refuses the conversation: {error}") from error


def write_reply(
    backend: Backend, request: Json, emit: Callable[[str], None], checkpoint: Callable[[], None]
) -> Json:
    """Emit the reply piece by piece, and return how it ended."""
    prompt, options = render(backend, request), request["options"]
    job = Job(backend.encode(prompt), options, request.get("schema"), checkpoint)
    room = backend.context_length - len(job.prompt)
    if room <= 0:
        raise Overflow(
            f"the prompt has {len(job.prompt)} tokens, and the model's context holds "
            f"{backend.context_length}: shorten it, or use a model with a longer context"
        )

    text = Stopper([*options.get("stop", []), CHATML_END], emit)
    if prompt.rstrip().endswith(THINK) and job.schema is None:  # The template has opened it.
        text.add(THINK)
    # Some families mark a call with a special token.
    decoder = Decoder(backend, special=bool(request.get("tools")))
    finish = "stop"
    for token in backend.generate(job):
        checkpoint()
        if text.add(decoder.add(token)):
            break
        if len(decoder.tokens) >= min(room, options["max_tokens"]):
            finish = "length"
            break
    text.flush()
    usage = {
        "input_tokens": len(job.prompt),
        "output_tokens": len(decoder.tokens),
        "cached_tokens": job.cached,
    }
    return {"finish_reason": finish, "usage": usage}


class Decoder:
    """Decodes token by token.

    A character may take several tokens, and a token's leading space depends on the one before,
    so each piece is decoded together with the last.
    """

    def __init__(self, backend: Backend, *, special: bool) -> None:
        self.tokens: list[int] = []
        self._backend, self._special = backend, special
        self._start = self._end = 0  # of the last piece

    def add(self, token: int) -> str:
        self.tokens.append(token)
        old = self._backend.decode(self.tokens[self._start : self._end], special=self._special)
        new = self._backend.decode(self.tokens[self._start :], special=self._special)
        if len(new) <= len(old) or new.endswith("\N{REPLACEMENT CHARACTER}"):
            return ""
        self._start, self._end = self._end, len(self.tokens)
        return new[len(old) :]


class Stopper:
    """Passes text on up to the first stop string that is not in a leading <think> block."""

    def __init__(self, stops: list[str], emit: Callable[[str], None]) -> None:
        self._stops, self._emit = [stop for stop in stops if stop], emit
        self._text = ""
        self._sent = 0

    def add(self, piece: str) -> bool:
        """Take more text, and report whether the reply is over."""
        self._text += piece
        start = max(self._sent, self._end_of_thought())
        found = [at for stop in self._stops if (at := self._text.find(stop, start)) >= 0]
        if found:
            self._text = self._text[: min(found)]
            return True
        end = len(self._text)
        self._send(next((at for at in range(start, end) if self._may_stop(at)), end))
        return False

    def flush(self) -> None:
        self._send(len(self._text))

    def _end_of_thought(self) -> int:
        if not self._text.lstrip().startswith(THINK):
            return 0
        at = self._text.find(END_THINK)
        return len(self._text) if at < 0 else at + len(END_THINK)

    def _may_stop(self, at: int) -> bool:
        return any(stop.startswith(self._text[at:]) for stop in self._stops)

    def _send(self, end: int) -> None:
        if end > self._sent:
            self._emit(self._text[self._sent : end])
            self._sent = end
