"""Attention and GEMMs as torch custom ops, for autograd, `torch.compile` and graph capture.

They take the arguments of a library's methods, except for `stream` and `workspace`: they run on the
current stream, and take their workspace from torch's allocator.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hipkiln.errors import InputError
from hipkiln.integrations import autograd, flash_backend, sdpa
from hipkiln.integrations.torch_ops import TorchOp
from hipkiln.ops.gemm.signature import out_dtype_name
from hipkiln.ops.gemm_fp8 import GEMM_FP8
from hipkiln.ops.gemm_mx import GEMM_MX

__all__ = [
    "attention",
    "attention_backward",
    "gemm_fp8",
    "gemm_mx",
    "merge_attention",
    "scaled_dot_product_attention",
]

_GEMM_FP8 = TorchOp(GEMM_FP8)
_GEMM_MX = TorchOp(GEMM_MX)

flash_backend.register()


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: tuple[int, int] | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | Tensor | None = None,
    max_seqlen_k: int | Tensor | None = None,
    seqlens_k: Tensor | None = None,
    block_table: Tensor | None = None,
    q_descale: Tensor | float | None = None,
    k_descale: Tensor | float | None = None,
    v_descale: Tensor | float | None = None,
    out: Tensor | None = None,
    return_lse: bool = False,
    instance: str | None = None,
    num_splits: int | None = None,
    batch_invariant: bool = False,
    out_scale: Tensor | float | None = None,
    dropout_p: float | None = None,
    rng_state: Tensor | None = None,
    deterministic: bool = False,
    key_spans: Tensor | None = None,
    mask: Tensor | None = None,
    key_indices: Tensor | None = None,
    variant: str | Mapping[str, Any] | None = None,
    variant_args: Mapping[str, Any] | None = None,
) -> Any:
    """Computes attention. `hipkiln.Library.attention` describes the arguments and the result.

    The result and the LSE have gradients for `q`, `k`, `v`, `bias` and `sinks`. Under autocast,
    `q`, `k` and `v` are cast if any of them is fp32.

    Args:
        rng_state: With dropout, the default is drawn from torch's generator.
        deterministic: Whether the gradients must have the same bits each time, as they also do
            after `torch.use_deterministic_algorithms(True)`.
    """
    arguments = {
        "q": q,
        "k": k,
        "v": v,
        "scale": scale,
        "causal": causal,
        "window": window,
        "softcap": softcap,
        "bias": bias,
        "alibi_slopes": alibi_slopes,
        "sinks": sinks,
        "cu_seqlens_q": cu_seqlens_q,
        "cu_seqlens_k": cu_seqlens_k,
        "max_seqlen_q": max_seqlen_q,
        "max_seqlen_k": max_seqlen_k,
        "seqlens_k": seqlens_k,
        "block_table": block_table,
        "q_descale": q_descale,
        "k_descale": k_descale,
        "v_descale": v_descale,
        "out": out,
        "return_lse": bool(return_lse),
        "instance": instance,
        "num_splits": num_splits,
        "batch_invariant": batch_invariant,
        "out_scale": out_scale,
        "dropout_p": dropout_p,
        "rng_state": rng_state,
    }
    # Each argument costs the op time, so these rare ones are left out unless one is given.
    if not (key_spans is mask is key_indices is variant is variant_args is None):
        arguments |= {"key_spans": key_spans, "mask": mask, "key_indices": key_indices}
        arguments |= autograd.variant_arguments(variant, variant_args)
    return autograd.attention(arguments, deterministic)


def attention_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: tuple[int, int] | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | Tensor | None = None,
    max_seqlen_k: int | Tensor | None = None,
    seqlens_k: Tensor | None = None,
    return_lse: bool = False,
    dropout_p: float | None = None,
    rng_state: Tensor | None = None,
    dlse: Tensor | None = None,
    deterministic: bool = False,
    bias_grad: bool = False,
    num_splits: int | None = None,
    instance: str | None = None,
    dq: Tensor | None = None,
    dk: Tensor | None = None,
    dv: Tensor | None = None,
    key_spans: Tensor | None = None,
    mask: Tensor | None = None,
    variant: str | Mapping[str, Any] | None = None,
    variant_args: Mapping[str, Any] | None = None,
) -> Any:
    """Computes attention's gradients, as `hipkiln.Library.attention_backward` describes.

    Autograd calls it for you. Pass all of `dq`, `dk` and `dv`, or none of them.
    """
    arguments = {
        "dout": dout,
        "q": q,
        "k": k,
        "v": v,
        "out": out,
        "lse": lse,
        "scale": scale,
        "causal": causal,
        "window": window,
        "softcap": softcap,
        "bias": bias,
        "alibi_slopes": alibi_slopes,
        "sinks": sinks,
        "cu_seqlens_q": cu_seqlens_q,
        "cu_seqlens_k": cu_seqlens_k,
        "max_seqlen_q": max_seqlen_q,
        "max_seqlen_k": max_seqlen_k,
        "seqlens_k": seqlens_k,
        "return_lse": bool(return_lse),
        "dropout_p": dropout_p,
        "rng_state": rng_state,
        "dlse": dlse,
        "deterministic": deterministic,
        "bias_grad": bool(bias_grad),
        "num_splits": num_splits,
        "instance": instance,
        "dq": dq,
        "dk": dk,
        "dv": dv,
    }
    if not (key_spans is mask is variant is variant_args is None):
        arguments |= {"key_spans": key_spans, "mask": mask}
        arguments |= autograd.variant_arguments(variant, variant_args)
    return autograd.attention_backward(arguments)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Stands in for the function of this name in `torch.nn.functional`, in fp16 and bf16.

    Args:
        query: `[..., heads, sq, dim]`. The axes before the last two broadcast, and may be absent.
        key: `[..., heads, sk, dim]`.
        value: `[..., heads, sk, dim_v]`.
        attn_mask: Broadcasts to `[..., heads, sq, sk]`. A bool mask is True where a key is seen,
            and a float mask is added to the scores. A query that sees no key gets zeros.
        dropout_p: The share of the weights to drop, whether or not grad mode is on.
        is_causal: Whether to hide later keys. The first query lines up with the first key.
        scale: The factor of each dot product. The default is `dim ** -0.5`.
        enable_gqa: Whether `key` and `value` may have fewer heads, each shared by a group.

    Returns:
        The result, `[..., heads, sq, dim_v]`.
    """
    return sdpa.attend(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)


def merge_attention(
    outs: Tensor, lses: Tensor, *, out: Tensor | None = None, instance: str | None = None
) -> Any:
    """Joins results over disjoint keys, as `hipkiln.Library.merge_attention` describes."""
    if not isinstance(outs, Tensor) or not isinstance(lses, Tensor):
        raise InputError("outs and lses must each be one tensor; join the parts with torch.stack")
    return autograd.merge_attention({"outs": outs, "lses": lses, "out": out, "instance": instance})


def gemm_fp8(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | float,
    b_scale: Tensor | float,
    *,
    bias: Tensor | None = None,
    out_dtype: str | torch.dtype | None = None,
    out: Tensor | None = None,
    instance: str | None = None,
    split_k: int | None = None,
    group_ends: Tensor | None = None,
    a_rows: Tensor | None = None,
) -> Tensor:
    """Computes `a @ b.T` for FP8 matrices. `hipkiln.Library.gemm_fp8` describes the arguments."""
    arguments = {
        "a": a,
        "b": b,
        "a_scale": a_scale,
        "b_scale": b_scale,
        "bias": bias,
        "out_dtype": None if out_dtype is None else out_dtype_name("out_dtype", out_dtype),
        "out": out,
        "instance": instance,
        "split_k": split_k,
        "group_ends": group_ends,
        "a_rows": a_rows,
    }
    return _GEMM_FP8.call(arguments)


def gemm_mx(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor,
    *,
    bias: Tensor | None = None,
    out_dtype: str | torch.dtype | None = None,
    out: Tensor | None = None,
    instance: str | None = None,
    split_k: int | None = None,
    group_ends: Tensor | None = None,
    a_rows: Tensor | None = None,
) -> Tensor:
    """Computes `a @ b.T` for MX weights. `hipkiln.Library.gemm_mx` describes the arguments."""
    arguments = {
        "a": a,
        "b": b,
        "a_scale": a_scale,
        "b_scale": b_scale,
        "bias": bias,
        "out_dtype": None if out_dtype is None else out_dtype_name("out_dtype", out_dtype),
        "out": out,
        "instance": instance,
        "split_k": split_k,
        "group_ends": group_ends,
        "a_rows": a_rows,
    }
    return _GEMM_MX.call(arguments)
