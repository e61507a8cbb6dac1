"""Other libraries' backward passes, for `hipkiln bench`. Each takes our arguments, and gives dq."""

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from hipkiln.ops.parts import Peer

_DENSE = {"dout", "q", "k", "v", "out", "lse", "dq", "dk", "dv", "causal", "scale"}
_PACKED = {"cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k"}


def peers(given: Mapping[str, Any]) -> dict[str, Peer]:
    """Those that are installed and have a form of this call. They may still refuse it."""
    used = {name for name, value in given.items() if value is not False}
    found: dict[str, Peer] = {}
    no_seed = torch.zeros(2, dtype=torch.int64, device=given["q"].device)
    if used <= _DENSE | {"window"} or _PACKED <= used <= _DENSE | _PACKED | {"window"}:
        found["torch flash"] = partial(_torch_flash, no_seed)
    # cuDNN aligns a causal mask to the top left.
    is_square = given["q"].shape[-3] == given["k"].shape[-3]
    if used <= _DENSE and (is_square or not given["causal"]) and not torch.version.hip:
        found["torch cuDNN"] = partial(_cudnn, no_seed)
    if used <= _DENSE | {"window", "softcap", "deterministic"} and find_spec("flash_attn"):
        found["flash-attn"] = _flash_attn
    return found


def _torch_flash(no_seed: torch.Tensor, given: Mapping[str, Any]) -> Any:
    left, right = given.get("window", (None, None))
    return torch.ops.aten._flash_attention_backward(
        *(given[name] for name in ("dout", "q", "k", "v", "out", "lse")),
        given.get("cu_seqlens_q"),
        given.get("cu_seqlens_k"),
        given.get("max_seqlen_q", given["q"].shape[-3]),
        given.get("max_seqlen_k", given["k"].shape[-3]),
        dropout_p=0.0,
        is_causal=given["causal"],
        rng_state=no_seed.view(torch.uint64),
        unused=no_seed[0],
        scale=given.get("scale"),
        window_size_left=left,
        window_size_right=right,
    )[0]


def _cudnn(no_seed: torch.Tensor, given: Mapping[str, Any]) -> Any:
    dq, _, _ = torch.ops.aten._scaled_dot_product_cudnn_attention_backward(
        *(given[name].transpose(1, 2) for name in ("dout", "q", "k", "v", "out")),
        logsumexp=given["lse"][..., None],
        philox_seed=no_seed[0],
        philox_offset=no_seed[1],
        attn_bias=None,
        cum_seq_q=None,
        cum_seq_k=None,
        max_q=given["q"].shape[1],
        max_k=given["k"].shape[1],
        dropout_p=0.0,
        is_causal=given["causal"],
        scale=given.get("scale"),
    )
    return dq.transpose(1, 2)


def _flash_attn(given: Mapping[str, Any]) -> Any:
    left, right = given.get("window", (-1, -1))
    import_module("flash_attn.flash_attn_interface")._flash_attn_backward(
        *(given[name] for name in ("dout", "q", "k", "v", "out", "lse", "dq", "dk", "dv")),
        dropout_p=0.0,
        softmax_scale=given.get("scale", given["q"].shape[-1] ** -0.5),
        causal=given["causal"],
        window_size_left=left,
        window_size_right=right,
        softcap=given.get("softcap", 0.0),
        alibi_slopes=None,
        deterministic=given["deterministic"],
    )
    return given["dq"]
