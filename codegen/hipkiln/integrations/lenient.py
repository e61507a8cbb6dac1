"""Attention for callers that expect any tensor to do. What the kernels cannot read is copied."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hipkiln.errors import InputError, UnsupportedError
from hipkiln.integrations import autograd

_HEAD_DIM_STEP = 8


def refuse(**arguments: Any) -> None:
    """Raises an error that names the first argument that is not None."""
    for name, value in arguments.items():
        if value is not None:
            raise UnsupportedError(f"hipkiln does not support {name}")


def flash_scores(causal: bool, window_size: tuple[int, int], softcap: float) -> dict[str, Any]:
    """Translates flash-attn's options, in which any negative number means none."""
    window = tuple(max(side, -1) for side in window_size)
    return {"causal": causal, "window": window, "softcap": max(softcap, 0.0)}


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None,
    deterministic: bool = False,
    stacked: Tensor | None = None,
    **keywords: Any,
) -> Any:
    """`autograd.attention`, at any head dim and any last stride."""
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        if not isinstance(tensor, Tensor):
            raise InputError(f"{name} must be a torch tensor, not {type(tensor).__name__}")
    head_dim, head_dim_v = q.shape[-1], v.shape[-1]
    if k.shape[-1] != head_dim:
        raise InputError(f"q has head dim {head_dim} but k has {k.shape[-1]}")
    if scale is None and head_dim % _HEAD_DIM_STEP:
        scale = head_dim**-0.5
    if stacked is not None and not is_readable(stacked):
        stacked = None
    keywords.update(q=_readable(q), k=_readable(k), v=_readable(v), scale=scale)
    result = autograd.attention(keywords, deterministic, stacked)
    if head_dim_v % _HEAD_DIM_STEP == 0:
        return result
    if keywords.get("return_lse"):
        return result[0][..., :head_dim_v].contiguous(), result[1]
    return result[..., :head_dim_v].contiguous()


def flash_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    gradients: Sequence[Tensor | None],
    **keywords: Any,
) -> None:
    """Writes dq, dk and dv to those of `gradients` that are given. An LSE of +inf means no keys."""
    if keywords.get("scale") is None:
        keywords["scale"] = q.shape[-1] ** -0.5
    with torch.no_grad():
        keywords["lse"] = lse.nan_to_num(nan=math.nan, posinf=-math.inf, neginf=-math.inf)
        for name, tensor in (("dout", dout), ("q", q), ("k", k), ("v", v), ("out", out)):
            keywords[name] = _readable(tensor)
        if all(each is not None and is_readable(each) for each in gradients):
            keywords["dq"], keywords["dk"], keywords["dv"] = gradients
            autograd.attention_backward(keywords)
            return
        computed = autograd.attention_backward(keywords)
        for gradient, padded, operand in zip(gradients, computed, (q, k, v), strict=False):
            if gradient is not None:
                gradient.copy_(padded[..., : operand.shape[-1]])


def is_readable(tensor: Tensor) -> bool:
    """Whether the kernels can read it in place."""
    return bool(tensor.shape[-1] % _HEAD_DIM_STEP == 0 and tensor.stride(-1) == 1)


def _readable(tensor: Tensor) -> Tensor:
    if padding := -tensor.shape[-1] % _HEAD_DIM_STEP:
        tensor = torch.nn.functional.pad(tensor, (0, padding))
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()
