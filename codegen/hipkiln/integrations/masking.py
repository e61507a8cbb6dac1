"""Attention with `key_spans` and `mask`, which become a bias if no kernel takes them."""

import math
import os
from functools import cache
from typing import Any

import torch
from torch import Tensor

from hipkiln.integrations import lenient, torch_ops
from hipkiln.integrations.huge_bias import is_differentiated
from hipkiln.library.manifest import Manifest
from hipkiln.runtime.library import Library


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    key_spans: Tensor | None = None,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    **keywords: Any,
) -> Tensor:
    """`lenient.attention` for dense tensors, on any library.

    `key_spans` has rank 3. `mask` has rank 4, and its rows and its columns broadcast.
    """
    if key_spans is None and mask is None:
        return lenient.attention(q, k, v, bias=bias, **keywords)
    keys, operands = k.shape[1], (q, k, v) if bias is None else (q, k, v, bias)
    if library_serves("spans" if mask is None else "any", operands, keywords):
        mask = None if mask is None else mask.expand(-1, -1, -1, keys)
        return lenient.attention(q, k, v, key_spans=key_spans, mask=mask, bias=bias, **keywords)
    if key_spans is not None:
        mask = as_mask(key_spans, keys) if mask is None else as_mask(key_spans, keys) & mask
    return lenient.attention(q, k, v, bias=summed(as_bias(mask), bias), **keywords)


def intersection(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """Returns the spans of the keys that both show. None shows every key."""
    if first is None or second is None:
        return second if first is None else first
    begins = torch.maximum(first[..., 0], second[..., 0])
    return torch.stack([begins, torch.minimum(first[..., 1], second[..., 1])], -1)


def as_mask(spans: Tensor, keys: int) -> Tensor:
    key = torch.arange(keys, device=spans.device)
    return (spans[:, None, :, :1] <= key) & (key < spans[:, None, :, 1:])


def as_bias(visible: Tensor) -> Tensor:
    zero = torch.zeros((), dtype=torch.bfloat16, device=visible.device)
    return torch.where(visible, zero, -math.inf)


def summed(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first + second


def library_serves(masks: str, operands: tuple[Tensor, ...], keywords: dict[str, Any]) -> bool:
    """Whether the library has kernels for this call, with this value of the axis `masks`.

    It reads the manifest instead of trying the call, because an error would come too late for a
    compiled graph or for the backward pass.
    """
    drops = True if keywords.get("dropout_p") else False  # noqa: SIM210  bool() is not traced.
    return bool(_library_has(operands[0].device, masks, drops, is_differentiated(*operands)))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _library_has(device: torch.device, masks: str, drops: bool, has_gradients: bool) -> bool:
    if not os.environ.get("HIPKILN_LIBRARY") or device.type == "meta":
        return True
    library = torch_ops.library_for("q", torch.empty(0, device=device))
    return _was_built_with(library, masks, drops, has_gradients)


@cache
def _was_built_with(library: Library, masks: str, drops: bool, has_gradients: bool) -> bool:
    found = {
        (each.op, each.axes.get("dropout") == "with")
        for each in Manifest.read(library.folder).instances
        if each.arch == library.device.arch
        if each.axes.get("masks") in (masks, "any") and each.axes.get("variant", "none") == "none"
    }
    has_backward = bool(found & {("attention_backward", True), ("attention_backward", drops)})
    return ("attention", drops) in found and (has_backward or not has_gradients)
