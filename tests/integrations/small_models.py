"""Models of transformers with random weights, and their inputs."""

import torch
import transformers

import hipkiln.transformers  # noqa: F401

VOCABULARY = 96
SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "initializer_range": 0.1,  # At the usual 0.02, attention hardly moves the logits.
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}


def small(kind, device, **changes):
    config = transformers.AutoConfig.for_model(kind, **SMALL | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="hipkiln")
    return model.to(device, torch.bfloat16).eval()


def batch(device, padding=(0, 0), side="left", tokens=24):
    mask = torch.arange(tokens) >= torch.tensor(padding)[:, None]
    mask = mask.long() if side == "left" else mask.long().flip(1)
    ids = torch.randint(1, VOCABULARY, mask.shape) * mask
    return {"input_ids": ids.to(device), "attention_mask": mask.to(device)}
