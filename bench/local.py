"""Usage: local.py FOLDER TOKENS

Times plain transformers.generate, greedy and in float32. For each prompt on standard input, it
prints the tokens a second.
"""

import sys
import time

import torch
import transformers

tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
for line in sys.stdin:
    began = time.perf_counter()
    messages = [{"role": "user", "content": line.strip()}]
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    output = model.generate(**prompt, do_sample=False, max_new_tokens=int(sys.argv[2]))
    reply = output[0, prompt["input_ids"].shape[1] :]
    tokenizer.decode(reply)
    print(len(reply) / (time.perf_counter() - began), flush=True)
