"""Picks the next token."""

from typing import Any

import torch
import transformers

from .backend import Job


class Sampler:
    """Follows a request's options, and where they say nothing, the model's generation config."""

    def __init__(self, job: Job, defaults: Any) -> None:
        options = job.options
        temperature = (defaults.temperature or 1.0) if defaults.do_sample else 0
        temperature = options.get("temperature", temperature)
        self._greedy = temperature <= 0
        self._prompt, self._reply = job.prompt, list[int]()
        self._frequency = options.get("frequency_penalty", 0)
        self._presence = options.get("presence_penalty", 0)
        self._random = torch.Generator()
        self._random.manual_seed(options.get("seed", self._random.seed()))

        self._steps = []
        if (penalty := options.get("repeat_penalty", defaults.repetition_penalty) or 1) != 1:
            self._steps.append(transformers.RepetitionPenaltyLogitsProcessor(float(penalty)))
        if self._greedy:
            return
        self._steps.append(transformers.TemperatureLogitsWarper(float(temperature)))
        if (top_k := options.get("top_k", defaults.top_k) or 0) > 0:
            self._steps.append(transformers.TopKLogitsWarper(top_k))
        if (top_p := options.get("top_p", defaults.top_p)) is not None and top_p < 1:
            self._steps.append(transformers.TopPLogitsWarper(top_p))
        if 0 < (typical_p := options.get("typical_p", 1)) < 1:
            self._steps.append(transformers.TypicalLogitsWarper(typical_p))

    def pick(self, logits: Any) -> int:
        if self._reply and (self._frequency or self._presence):
            counts = torch.bincount(torch.tensor(self._reply), minlength=len(logits))
            logits = logits - counts * self._frequency - (counts > 0) * self._presence
        if self._steps:
            seen = torch.tensor([self._prompt + self._reply])
            for step in self._steps:
                logits = step(seen, logits[None])[0]
        if self._greedy:
            token = int(logits.argmax())
        else:
            token = int(torch.multinomial(logits.softmax(-1), 1, generator=self._random))
        self._reply.append(token)
        return token
