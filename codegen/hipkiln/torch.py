"""Attention and FP8 GEMM as torch custom ops, which work under `torch.compile` and graph capture.

They take the arguments of a library's methods, except for `stream` and `workspace`: they run on the
current stream, and take their workspace from torch's allocator.
"""

from typing import Any

import torch
from torch import Tensor

from hipkiln.errors import InputError
from hipkiln.integrations.torch_ops import TorchOp
from hipkiln.ops.attention import ATTENTION
from hipkiln.ops.gemm_fp8 import GEMM_FP8
from hipkiln.ops.gemm_fp8.signature import out_dtype_name
from hipkiln.ops.merge_attention import MERGE_ATTENTION

__all__ = ["attention", "gemm_fp8", "merge_attention"]

_ATTENTION = TorchOp(ATTENTION)
_GEMM_FP8 = TorchOp(GEMM_FP8)
_MERGE_ATTENTION = TorchOp(MERGE_ATTENTION)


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
) -> Any:
    """Computes attention. `hipkiln.Library.attention` describes the arguments and the result."""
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
        "max_seqlen_q": _bound(max_seqlen_q, bias, -2),
        "max_seqlen_k": _bound(max_seqlen_k, bias, -1),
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
    }
    return _ATTENTION.call(arguments)


def merge_attention(
    outs: Tensor, lses: Tensor, *, out: Tensor | None = None, instance: str | None = None
) -> Any:
    """Joins results over disjoint keys, as `hipkiln.Library.merge_attention` describes."""
    if not isinstance(outs, Tensor) or not isinstance(lses, Tensor):
        raise InputError("outs and lses must each be one tensor; join the parts with torch.stack")
    return _MERGE_ATTENTION.call({"outs": outs, "lses": lses, "out": out, "instance": instance})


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
    }
    return _GEMM_FP8.call(arguments)


def _bound(bound: Any, bias: Tensor | None, axis: int) -> Any:
    """A graph cannot read a tensor's value, so it takes a looser bound: any bias must reach it."""
    if bound is None or not isinstance(bound, Tensor) or not torch.compiler.is_compiling():
        return bound
    if bias is None or bias.ndim < -axis or bias.shape[axis] == 1:
        return None
    return bias.shape[axis]
