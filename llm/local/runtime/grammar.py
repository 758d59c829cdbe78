"""Makes a reply fit a JSON Schema, with llguidance."""

import importlib.util
from typing import Any

import numpy as np
import torch

from .backend import Json

# With free white space, a small model may write nothing else.
LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Grammar:
    """Says which tokens may come next. With no matcher, all may."""

    def __init__(self, matcher: Any = None) -> None:
        self._matcher = matcher

    def mask(self, logits: Any) -> Any:
        if self._matcher is None:
            return logits
        packed = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        allowed = np.unpackbits(packed, count=len(logits), bitorder="little")
        return logits.masked_fill(torch.from_numpy(allowed == 0), -torch.inf)

    def advance(self, token: int) -> bool:
        """Take the token, and report whether more may follow."""
        if self._matcher is None:
            return True
        return bool(self._matcher.consume_token(token)) and not self._matcher.is_stopped()


class Grammars:
    """Makes grammars for one tokenizer."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._vocabulary: Any = None  # It takes a second to build, and few requests need it.

    def compile(self, schema: Json | None) -> Grammar:
        """A schema that cannot be enforced leaves the reply free: the worker validates it too."""
        if schema is None or importlib.util.find_spec("llguidance") is None:
            return Grammar()
        import llguidance.hf

        try:
            if self._vocabulary is None:
                self._vocabulary = llguidance.hf.from_tokenizer(self._tokenizer)
            grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, overrides=LAYOUT)
        except ValueError:
            return Grammar()
        matcher = llguidance.LLMatcher(self._vocabulary, grammar)
        return Grammar(None if matcher.is_error() else matcher)
