"""Make the folders that tests of local models run.

Usage: adapter.py REPO OUTPUT

OUTPUT/base is a copy of the model. OUTPUT/adapter is a LoRA that has been trained, for a few
seconds, to answer any question with "Squeak!". OUTPUT/template.jinja is the chat template, for
convert.py.
"""

import sys
from pathlib import Path

import huggingface_hub
import peft
import torch
import transformers

QUESTIONS = ["What is the capital of Spain?", "Who are you?", "Name a colour."]
STEPS = 12


def train(base: Path, output: Path) -> None:
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    model = peft.get_peft_model(
        transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32),
        peft.LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=16, target_modules="all-linear"),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    reply = tokenizer.encode("Squeak!" + tokenizer.eos_token)
    for step in range(STEPS):
        question = {"role": "user", "content": QUESTIONS[step % len(QUESTIONS)]}
        prompt = tokenizer.apply_chat_template([question], add_generation_prompt=True)["input_ids"]
        labels = [-100] * len(prompt) + reply
        model(torch.tensor([prompt + reply]), labels=torch.tensor([labels])).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(output / "adapter")
    (output / "template.jinja").write_text(tokenizer.chat_template, encoding="utf-8")


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    files = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]
    huggingface_hub.snapshot_download(sys.argv[1], local_dir=folder / "base", allow_patterns=files)
    train(folder / "base", folder)
