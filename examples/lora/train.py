"""Train a LoRA adapter on ReAct trajectories, on a CPU or a GPU.

It reads what make_data.py writes, and what `dormouse export --format replay` does.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

ROLES = {"human": "user", "assistant": "assistant", "tool": "tool"}
RECORDS_A_STEP = 2


def encode(tokenizer: Any, record: dict[str, Any]) -> tuple[list[int], list[int]]:
    """Return a trajectory's tokens, and the positions of those that the model is to learn.

    Those are the assistant's alone. A model that learnt the observations would make them up.
    """
    messages = [{"role": "system", "content": record["system_prompt"]}]
    messages += [{"role": ROLES[t["from"]], "content": t["value"]} for t in record["conversations"]]

    def tokens(count: int, prompt: bool = False) -> list[int]:
        text = tokenizer.apply_chat_template(
            messages[:count], tokenize=False, add_generation_prompt=prompt
        )
        return list(tokenizer.encode(text, add_special_tokens=False))

    learnt: list[int] = []
    for i, message in enumerate(messages):
        if message["role"] == "assistant":
            learnt += range(len(tokens(i, prompt=True)), len(tokens(i + 1)))
    return tokens(len(messages)), learnt


def loss_of(model: Any, ids: list[int], learnt: list[int]) -> Any:
    """Return the loss, with logits only where they count: they are the dearest part on a CPU."""
    tokens = torch.tensor(ids, device=model.device)
    positions = torch.tensor(learnt, device=model.device)
    logits = model(tokens[None], logits_to_keep=positions - 1, use_cache=False).logits[0]
    return torch.nn.functional.cross_entropy(logits, tokens[positions])


def main() -> None:
    """Go through the records once, and save the adapter."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, default=Path("data/train.jsonl"))
    parser.add_argument("--out", type=Path, default=Path("adapter"))
    args = parser.parse_args()

    torch.manual_seed(1)
    tokenizer = AutoTokenizer.from_pretrained(args.base)
    with args.data.open(encoding="utf-8") as lines:
        examples = [encode(tokenizer, json.loads(line)) for line in lines]
    base = AutoModelForCausalLM.from_pretrained(args.base, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    model.to("cuda" if torch.cuda.is_available() else "cpu").train()

    batches = [examples[i : i + RECORDS_A_STEP] for i in range(0, len(examples), RECORDS_A_STEP)]
    weights = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=1e-3)
    schedule = get_linear_schedule_with_warmup(optimizer, 4, len(batches))
    began = time.monotonic()
    for step, batch in enumerate(batches, 1):
        loss = torch.stack([loss_of(model, *example) for example in batch]).mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        seconds = time.monotonic() - began
        print(f"step {step}/{len(batches)}: loss {loss.item():.3f}, {seconds:.0f} s", flush=True)
    model.save_pretrained(args.out)


if __name__ == "__main__":
    main()
