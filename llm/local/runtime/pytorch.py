"""The back end for Hugging Face models: transformers' forward pass, in a loop of our own."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from .backend import Job, Json, Refusal, Spec, shared_prefix
from .grammar import Grammars
from .loading import load_model, load_tokenizer
from .sampling import Sampler

# A prompt is read in pieces, which bounds memory and the wait for a cancellation.
PIECE = 256
UNSTATED_CONTEXT = 4096
TURN_ENDS = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>")


def context_length(config: Any, asked: int) -> int:
    length: int = asked or getattr(config, "max_position_embeddings", UNSTATED_CONTEXT)
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return length
    # Past its original length such a model places tokens anew, which spoils all that is cached.
    original: int = rope.get("original_max_position_embeddings", UNSTATED_CONTEXT)
    return min(length, original)


class PyTorch:
    """A model that remembers the last conversation, and reads only what is new in the next."""

    def __init__(self, spec: Spec) -> None:
        transformers.logging.disable_progress_bar()
        try:
            self._tokenizer = load_tokenizer(spec)
            self._model = load_model(spec, len(self._tokenizer))
        except ValueError as error:
            if "trust_remote_code" not in str(error):
                raise
            raise Refusal(
                f"{spec.path} runs Python code of its own: read it, and give --trust-remote-code"
            ) from error

        config = self._model.config.get_text_config()
        self.device = f"{self._model.device.type}, {str(self._model.dtype).removeprefix('torch.')}"
        self.context_length: int = context_length(config, spec.context_length)
        ends = self._model.generation_config.eos_token_id
        ends = [self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
        # A base model that was tuned to chat still names only its old end.
        ends += map(self._tokenizer.get_added_vocab().get, TURN_ENDS)
        self._ends: set[int] = {token for token in ends if token is not None}
        self._grammars = Grammars(self._tokenizer)
        self._threads = torch.get_num_threads()

        inner = getattr(self._model, "get_base_model", lambda: self._model)()
        parameters = inspect.signature(inner.forward).parameters
        self._last_logits_only = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        self._cache: Any = None
        self._known: list[int] = []  # the tokens in the cache

    def render(self, messages: list[Json], tools: list[Json] | None, **variables: bool) -> str:
        prompt: str = self._tokenizer.apply_chat_template(
            messages, tools=tools, add_generation_prompt=True, tokenize=False, **variables
        )
        return prompt

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def decode(self, tokens: list[int], *, special: bool) -> str:
        text: str = self._tokenizer.decode(
            tokens, skip_special_tokens=not special, clean_up_tokenization_spaces=False
        )
        return text

    def generate(self, job: Job) -> Iterator[int]:
        torch.set_num_threads(job.options.get("num_thread", self._threads))
        sampler = Sampler(job, self._model.generation_config)
        grammar = self._grammars.compile(job.schema)

        job.cached = self._rewind(shared_prefix(self._known, job.prompt))
        for start in range(job.cached, len(job.prompt), PIECE):
            job.checkpoint()
            logits = self._read(job.prompt[start : start + PIECE])
        while (token := sampler.pick(grammar.mask(logits))) not in self._ends:
            yield token
            if not grammar.advance(token):
                return
            logits = self._read([token])

    def _rewind(self, length: int) -> int:
        """Forget all but the first tokens, and return how many are left."""
        if extra := len(self._known) - length:
            known, self._known = self._known, []
            try:
                self._cache.crop(-extra)
                self._known = known[:length]
            except (AttributeError, RuntimeError, ValueError):
                pass  # A sliding window or a recurrent state cannot go back.
        return len(self._known)

    def _read(self, tokens: list[int]) -> Any:
        """Feed tokens to the model, and return the logits of the one to follow."""
        known, self._known = self._known, []  # A failure leaves the cache in doubt.
        with torch.inference_mode():
            output = self._model(
                input_ids=torch.tensor([tokens], device=self._model.device),
                past_key_values=self._cache if known else None,
                use_cache=True,
                **self._last_logits_only,
            )
        self._cache = getattr(output, "past_key_values", None)
        if self._cache is None:
            raise Refusal("this kind of model keeps no key-value cache: use a GGUF file of it")
        self._known = known + tokens
        return output.logits[0, -1].to("cpu", torch.float32, copy=True)
