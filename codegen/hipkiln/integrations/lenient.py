"""Attention for callers that expect any tensor to do. What the kernels cannot read is copied."""

from typing import Any

import torch
from torch import Tensor

import hipkiln.torch
from hipkiln.errors import InputError, UnsupportedError

_HEAD_DIM_STEP = 8


def refuse_dropout(name: str, probability: float) -> None:
    if probability:
        raise InputError(
            f"{name} is {probability}, but hipkiln is for inference and has no dropout; "
            "pass 0, or put the model in eval mode"
        )


def refuse(**arguments: Any) -> None:
    """Raises unless each is None."""
    for name, value in arguments.items():
        if value is not None:
            raise UnsupportedError(f"hipkiln does not support {name}")


def flash_scores(causal: bool, window_size: tuple[int, int], softcap: float) -> dict[str, Any]:
    """To flash-attn, any negative number means none."""
    window = tuple(max(side, -1) for side in window_size)
    return {"causal": causal, "window": window, "softcap": max(softcap, 0.0)}


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float | None, **keywords: Any) -> Any:
    """`hipkiln.torch.attention`, at any head dim and any last stride."""
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        if not isinstance(tensor, Tensor):
            raise InputError(f"{name} must be a torch tensor, not {type(tensor).__name__}")
    head_dim, head_dim_v = q.shape[-1], v.shape[-1]
    if k.shape[-1] != head_dim:
        raise InputError(f"q has head dim {head_dim} but k has {k.shape[-1]}")
    if scale is None and head_dim % _HEAD_DIM_STEP:
        scale = head_dim**-0.5
    result = hipkiln.torch.attention(*map(_readable, (q, k, v)), scale=scale, **keywords)
    if head_dim_v % _HEAD_DIM_STEP == 0:
        return result
    if keywords.get("return_lse"):
        return result[0][..., :head_dim_v].contiguous(), result[1]
    return result[..., :head_dim_v].contiguous()


def is_readable(tensor: Tensor) -> bool:
    """Whether it is read in place."""
    return bool(tensor.shape[-1] % _HEAD_DIM_STEP == 0 and tensor.stride(-1) == 1)


def _readable(tensor: Tensor) -> Tensor:
    if padding := -tensor.shape[-1] % _HEAD_DIM_STEP:
        tensor = torch.nn.functional.pad(tensor, (0, padding))
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()
