"""Loads a Hugging Face model, its adapter and its tokenizer."""

import contextlib
import re
import warnings
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers

from .backend import CHATML, Json, Refusal, Spec

VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")
EMBEDDINGS = re.compile(r"\.(embed_tokens|wte|lm_head)\.(base_layer\.)?weight$")


def pick_device() -> tuple[str, Any]:
    """Return the best device, and the type of number that suits it."""
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return "cuda", torch.bfloat16 if native else torch.float16
    if torch.backends.mps.is_available():
        return "mps", torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.half
    return "cpu", torch.float32


def source(spec: Spec) -> Json:
    """Return the arguments that tell from_pretrained where the model is."""
    path = Path(spec.path)
    where: Json = {"pretrained_model_name_or_path": spec.path}
    if path.is_file():
        where = {"pretrained_model_name_or_path": str(path.parent), "gguf_file": path.name}
    return {**where, "trust_remote_code": spec.trust_remote_code}


def load_tokenizer(spec: Spec) -> Any:
    """Prefer the adapter's, even for the base alone: both then read the very same prompt."""
    arguments, adapter = source(spec), Path(spec.adapter)
    if spec.adapter and any((adapter / name).exists() for name in VOCABULARIES):
        arguments["pretrained_model_name_or_path"] = spec.adapter
    tokenizer = transformers.AutoTokenizer.from_pretrained(**arguments)
    if spec.adapter and (template := adapter / "chat_template.jinja").exists():
        tokenizer.chat_template = template.read_text(encoding="utf-8")
    if not tokenizer.chat_template and arguments != source(spec):
        with contextlib.suppress(OSError, ValueError):  # The base may have no tokenizer.
            base = transformers.AutoTokenizer.from_pretrained(**source(spec))
            tokenizer.chat_template = base.chat_template
    tokenizer.chat_template = tokenizer.chat_template or CHATML
    return tokenizer


def load_model(spec: Spec, vocabulary: int) -> Any:
    device, dtype = pick_device()
    arguments = {**source(spec), "dtype": dtype, "device_map": device, "output_loading_info": True}
    if spec.load_in_4bit:
        if device != "cuda":
            raise Refusal("4-bit loading needs a CUDA GPU, and PyTorch finds none: drop it")
        arguments["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    model, report = transformers.AutoModelForCausalLM.from_pretrained(**arguments)
    if missing := sorted(report["missing_keys"]):  # They would be left random.
        raise Refusal(f"{spec.path} lacks weights, such as {missing[0]}: name a whole model")

    if spec.adapter:  # Training may have added tokens.
        rows = model.get_input_embeddings().num_embeddings
        if (wanted := saved_rows(spec.adapter) or max(rows, vocabulary)) != rows:
            torch.manual_seed(0)
            model.resize_token_embeddings(wanted)
        if not spec.base_only:
            model = apply_adapter(model, spec)
    return model.eval()


def saved_rows(adapter: str) -> int:
    """Return how many tokens the embeddings in an adapter are for, or 0 if it has none."""
    path = Path(adapter, "adapter_model.safetensors")
    if not path.exists():
        return 0
    with safetensors.safe_open(path, "pt") as file:
        names = filter(EMBEDDINGS.search, file.keys())
        return next((int(file.get_slice(name).get_shape()[0]) for name in names), 0)


def apply_adapter(base: Any, spec: Spec) -> Any:
    """Apply all of the adapter or fail. Left to itself, PEFT only warns of what does not fit."""
    import peft

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*missing adapter keys")  # in older versions
            model = peft.PeftModel.from_pretrained(base, spec.adapter, strict_adapter_check="error")
    except (RuntimeError, ValueError, UserWarning) as error:
        if "memory" in str(error):
            raise
        reason = " ".join(str(error).split())[:300]
        raise Refusal(
            f"the adapter {spec.adapter} does not fit {spec.path} ({reason}): "
            "name the model that it was trained on"
        ) from error

    # Merging is faster, but rounds a small change away in fewer than 32 bits, and changes both
    # ends of a tied weight.
    ends = (base.get_input_embeddings(), base.get_output_embeddings())
    exact = base.dtype == torch.float32 and not getattr(base, "is_quantized", False)
    if not exact or any(hasattr(end, "base_layer") for end in ends):
        return model
    return model.merge_and_unload()
