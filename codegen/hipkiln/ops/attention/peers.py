"""Other libraries' attention, for `hipkiln bench`. Each takes our arguments, on torch tensors."""

from collections.abc import Mapping
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from hipkiln.ops.parts import Peer

_DENSE = {"q", "k", "v", "out", "causal", "scale"}
_PAGED = {"block_table", "seqlens_k", "max_seqlen_k"}
_FLEXIBLE = {"key_spans", "mask", "variant", "variant_args"}
_DESCALES = ("q_descale", "k_descale", "v_descale")


def peers(given: Mapping[str, Any]) -> dict[str, Peer]:
    """Those that are installed and have a form of this call. They may still refuse it."""
    used = {name for name, value in given.items() if value is not False}
    found: dict[str, Peer] = {}
    queries, keys = given["q"].shape[-3], given["k"].shape[-3]
    # PyTorch aligns a causal mask to the top left.
    if used <= _DENSE | {"bias"} and (not given["causal"] or queries in (1, keys)):
        found["torch flash"] = partial(_sdpa, SDPBackend.FLASH_ATTENTION)
        found["torch efficient"] = partial(_sdpa, SDPBackend.EFFICIENT_ATTENTION)
        if not torch.version.hip:
            found["torch cuDNN"] = partial(_sdpa, SDPBackend.CUDNN_ATTENTION)
    if used <= _DENSE | {"window"}:
        for name, module in (("flash-attn", "flash_attn"), ("AITER", "aiter")):
            if find_spec(module):
                found[name] = partial(_flash_attn_func, module)
    if used & _FLEXIBLE and used <= _DENSE | _FLEXIBLE:
        found["FlexAttention"] = import_module("hipkiln.ops.attention.flex").flex(given)
    served = _DENSE | _PAGED | {"window", "softcap", "cu_seqlens_q", "max_seqlen_q", *_DESCALES}
    if used <= served and find_spec("flash_attn_interface"):
        found["FlashAttention-3"] = _flash_attention_3(given)
    is_latent = given["v"].data_ptr() == given["k"].data_ptr()
    if is_latent and _PAGED <= used <= _DENSE | _PAGED and find_spec("flash_mla"):
        found["FlashMLA"] = _flash_mla(given)
    return found


def _sdpa(backend: Any, given: Mapping[str, Any]) -> Any:
    q, k, v = (given[name].transpose(1, 2) for name in "qkv")
    with sdpa_kernel(backend):
        out = torch.nn.functional.scaled_dot_product_attention(
            q,
            k,
            v,
            attn_mask=given.get("bias"),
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


def _flash_attention_3(first: Mapping[str, Any]) -> Peer:
    """Its call for caches serves dense K and V too, and chooses its own splits in each call."""
    q, kv_heads = first["q"], first["k"].shape[-2]
    batch = len(first["cu_seqlens_q"]) - 1 if "cu_seqlens_q" in first else len(q)
    descales = {  # It takes no numbers, and making tensors of them must not be timed.
        name: torch.as_tensor(first[name], device=q.device).expand(batch, kv_heads)
        for name in _DESCALES
        if name in first
    }

    def call(given: Mapping[str, Any]) -> Any:
        return import_module("flash_attn_interface").flash_attn_with_kvcache(
            *(given[name] for name in "qkv"),
            cache_seqlens=given.get("seqlens_k"),
            page_table=given.get("block_table"),
            cu_seqlens_q=given.get("cu_seqlens_q"),
            max_seqlen_q=given.get("max_seqlen_q"),
            softmax_scale=given.get("scale"),
            causal=given["causal"],
            window_size=tuple(given.get("window", (-1, -1))),
            softcap=given.get("softcap", 0.0),
            **descales,
        )

    return call


def _flash_mla(first: Mapping[str, Any]) -> Peer:
    """Its schedule is made once and is not timed, since all the layers of a step share it."""
    (_, queries, heads, _), kv_heads = first["q"].shape, first["k"].shape[-2]

    @cache
    def schedule() -> Any:
        rows = queries * heads // kv_heads
        return import_module("flash_mla").get_mla_metadata(first["seqlens_k"], rows, kv_heads)

    def call(given: Mapping[str, Any]) -> Any:
        out, _ = import_module("flash_mla").flash_mla_with_kvcache(
            *(given[name] for name in ("q", "k", "block_table", "seqlens_k")),
            given["v"].shape[-1],
            *schedule(),
            softmax_scale=given.get("scale"),
            causal=given["causal"],
        )
        return out

    return call
