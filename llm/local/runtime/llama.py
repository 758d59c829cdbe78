"""The back end for GGUF files where there is no llama-server: llama-cpp-python."""

import json
import secrets
from collections.abc import Iterator
from datetime import datetime
from typing import NoReturn

import llama_cpp
from jinja2.sandbox import ImmutableSandboxedEnvironment

from .backend import CHATML, Job, Json, Spec, shared_prefix

# llama.cpp's name for each option, and its default.
OPTIONS = {
    "temperature": ("temp", 0.8),
    "top_k": ("top_k", 40),
    "top_p": ("top_p", 0.95),
    "typical_p": ("typical_p", 1.0),
    "repeat_penalty": ("repeat_penalty", 1.0),
    "frequency_penalty": ("frequency_penalty", 0.0),
    "presence_penalty": ("presence_penalty", 0.0),
}


def refuse(message: str) -> NoReturn:
    raise ValueError(message)


class Llama:
    """A GGUF model. The library itself reads only what is new in a conversation."""

    def __init__(self, spec: Spec) -> None:
        self._model = llama_cpp.Llama(
            spec.path,
            lora_path=spec.adapter if spec.adapter and not spec.base_only else None,
            n_ctx=spec.context_length,
            n_gpu_layers=-1,
            verbose=False,
        )
        self.device = "llama.cpp, " + ("GPU" if llama_cpp.llama_supports_gpu_offload() else "CPU")
        self.context_length: int = self._model.n_ctx()
        self._vocabulary = llama_cpp.llama_model_get_vocab(self._model.model)

        # Chat templates are written for the environment that transformers gives them.
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda value, **how: json.dumps(
            value, **{"ensure_ascii": False, **how}
        )
        bos, eos = (
            self.decode([token], special=True) if token >= 0 else ""
            for token in (self._model.token_bos(), self._model.token_eos())
        )
        self._template = jinja.from_string(
            self._model.metadata.get("tokenizer.chat_template", CHATML),
            globals={
                "bos_token": bos,
                "eos_token": eos,
                "raise_exception": refuse,
                "strftime_now": lambda layout: datetime.now().strftime(layout),
            },
        )

    def render(self, messages: list[Json], tools: list[Json] | None, **variables: bool) -> str:
        prompt: str = self._template.render(
            messages=messages, tools=tools, add_generation_prompt=True, **variables
        )
        return prompt

    def encode(self, text: str) -> list[int]:
        tokens = list(self._model.tokenize(text.encode(), add_bos=True, special=True))
        doubled = tokens[:2] == [self._model.token_bos()] * 2  # The template wrote one too.
        return tokens[1:] if doubled else tokens

    def decode(self, tokens: list[int], *, special: bool) -> str:
        return bytes(self._model.detokenize(tokens, special=special)).decode(errors="replace")

    def generate(self, job: Job) -> Iterator[int]:
        model = self._model
        job.cached = shared_prefix(model.input_ids[: model.n_tokens].tolist(), job.prompt)
        model.set_seed(job.options.get("seed", secrets.randbits(31)))
        threads = job.options.get("num_thread")
        llama_cpp.llama_set_n_threads(
            model.ctx, threads or model.n_threads, threads or model.n_threads_batch
        )
        sampling = {name: job.options.get(key, usual) for key, (name, usual) in OPTIONS.items()}
        if job.schema is not None:
            schema = json.dumps(job.schema)
            sampling["grammar"] = llama_cpp.LlamaGrammar.from_json_schema(schema, verbose=False)
        for token in model.generate(job.prompt, **sampling):
            if llama_cpp.llama_vocab_is_eog(self._vocabulary, token):
                return
            yield token
