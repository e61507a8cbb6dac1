"""Builds just the kernels that one model needs, then runs it with nothing left to compile.

Without a GPU: HIPKILN_DEVICE=emulator:gfx942 python examples/model_library.py
"""

import json
import os
import subprocess
import sys
from tempfile import TemporaryDirectory

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

import hipkiln.transformers

device = "cuda" if torch.cuda.is_available() else "cpu"
arch = "native" if device == "cuda" else "gfx942"
sizes = {"hidden_size": 128, "intermediate_size": 256, "vocab_size": 100, "num_hidden_layers": 1}
config = LlamaConfig(**sizes, num_attention_heads=2, dtype="bfloat16", pad_token_id=0)

with TemporaryDirectory() as folder:
    config.save_pretrained(folder)
    for command in (f"init --model config.json --arch {arch}", "build -o lib"):
        subprocess.run([sys.executable, "-m", "hipkiln", *command.split()], cwd=folder, check=True)
    os.environ["HIPKILN_LIBRARY"] = f"{folder}/lib"

    model = AutoModelForCausalLM.from_config(config, attn_implementation="hipkiln").to(device)
    prompts = torch.arange(40, device=device).view(2, 20)  # The first begins with padding.
    for ids in (prompts, prompts[1:]):
        model.generate(ids, attention_mask=ids > 0, min_new_tokens=2, max_new_tokens=2)
    manifest = json.loads((hipkiln.load().folder / "manifest.json").read_text())
    print("the model ran on", *(each["name"] for each in manifest["instances"]))
