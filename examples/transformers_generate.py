"""Greedy generation from a Hugging Face model, on a left-padded batch.

Without a GPU: HIPKILN_DEVICE=emulator:gfx942 python examples/transformers_generate.py
"""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hipkiln.transformers  # noqa: F401

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
model = AutoModelForCausalLM.from_pretrained(
    name, dtype=torch.bfloat16, attn_implementation="hipkiln"
).to(device)

prompts = [
    "The capital of France is",
    "The days of the week, in their order, are Monday, Tuesday, Wednesday, Thursday,",
]
batch = tokenizer(prompts, padding=True, return_tensors="pt").to(device)
generated = model.generate(**batch, max_new_tokens=4, do_sample=False)
print(*tokenizer.batch_decode(generated, skip_special_tokens=True), sep="\n")
