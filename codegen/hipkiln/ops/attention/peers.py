"""Other libraries' attention, for `hipkiln bench`. Each takes our arguments, on torch tensors."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

Peer = Callable[[Mapping[str, Any]], Any]

_DENSE = {"q", "k", "v", "out", "causal", "scale"}


def peers(given: Mapping[str, Any]) -> dict[str, Peer]:
    """Those that are installed and have a form of this call. They may still refuse it."""
    used = {name for name, value in given.items() if value is not False}
    found: dict[str, Peer] = {}
    queries, keys = given["q"].shape[-3], given["k"].shape[-3]
    # PyTorch aligns a causal mask to the top left.
    if used <= _DENSE and (not given["causal"] or queries in (1, keys)):
        found["torch flash"] = partial(_sdpa, SDPBackend.FLASH_ATTENTION)
        found["torch efficient"] = partial(_sdpa, SDPBackend.EFFICIENT_ATTENTION)
        if not torch.version.hip:
            found["torch cuDNN"] = partial(_sdpa, SDPBackend.CUDNN_ATTENTION)
    if used <= _DENSE | {"window"}:
        for name, module in (("flash-attn", "flash_attn"), ("AITER", "aiter")):
            if find_spec(module):
                found[name] = partial(_flash_attn_func, module)
    return found


def _sdpa(backend: Any, given: Mapping[str, Any]) -> Any:
    q, k, v = (given[name].transpose(1, 2) for name in "qkv")
    with sdpa_kernel(backend):
        out = torch.nn.functional.scaled_dot_product_attention(
            q,
            k,
            v,
            is_causal=given["causal"] and q.shape[2] > 1,
            scale=given.get("scale"),
            enable_gqa=q.shape[1] != k.shape[1],
        )
    return out.transpose(1, 2)


def _flash_attn_func(module: str, given: Mapping[str, Any]) -> Any:
    return import_module(module).flash_attn_func(
        *(given[name] for name in "qkv"),
        softmax_scale=given.get("scale"),
        causal=given["causal"],
        window_size=tuple(given.get("window", (-1, -1))),
    )
