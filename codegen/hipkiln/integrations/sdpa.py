"""Translates a call of torch's `scaled_dot_product_attention` into a call of our attention."""

import math
from typing import Any

import torch
from torch import Tensor

from hipkiln.errors import InputError, UnsupportedError
from hipkiln.integrations import huge_bias, masking
from hipkiln.integrations.autograd import autocast

Shape = tuple[int, ...]


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    q, k, v = _operand("query", query), _operand("key", key), _operand("value", value)
    _require_alike(q, k, v)
    batch, (heads, kv_heads) = _batch(q, k, v), _heads(q, k, v, enable_gqa)
    queries, keys = q.shape[-2], k.shape[-2]
    rows = (*batch, heads, queries) if max(q.ndim, k.ndim, v.ndim) > 2 else (queries,)

    reach = 0 if is_causal else None  # Query i sees the keys up to i + reach.
    if type(mask).__name__ == "CausalBias":  # Of torch.nn.attention.bias. It holds no values.
        if is_causal:
            raise InputError("attn_mask is a CausalBias, so is_causal must be False")
        if (sizes := (mask.seq_len_q, mask.seq_len_kv)) != (queries, keys):
            raise InputError(
                f"attn_mask is a CausalBias for {sizes[0]} queries and {sizes[1]} keys, "
                f"but there are {queries} and {keys}"
            )
        reach = keys - queries if mask.variant.name == "LOWER_RIGHT" else 0
        mask = None
    mask = None if mask is None else _mask(mask, (*rows, keys), batch)
    operands = (q, k, v) if mask is None else (q, k, v, mask)
    if 0 in rows:  # The kernels need a head. The sum gives each operand a gradient of zeros.
        return q.new_empty(*rows, v.shape[-1]) + sum(each.sum() for each in operands)
    if reach is not None and queries + reach < keys:  # No query sees the last keys.
        keys = queries + reach
        k, v, mask = k[..., :keys, :], v[..., :keys, :], None if mask is None else mask[..., :keys]
    window = None if reach is None else (-1, queries + reach - keys)

    q, k, v = (
        _heads_last(q, batch, heads),
        _heads_last(k, batch, kv_heads),
        _heads_last(v, batch, kv_heads),
    )
    bias, mask = (None, mask) if mask is None or mask.dtype == torch.bool else (mask, None)
    if bias is not None and huge_bias.is_differentiated(*operands):
        if is_causal:
            is_later = torch.ones(queries, keys, dtype=torch.bool, device=q.device).triu(1)
            bias = torch.where(is_later, -math.inf, bias)
        q, bias = huge_bias.levelled(q, bias)
    scores = {"scale": scale, "window": window, "dropout_p": dropout_p}
    out = masking.attention(q, k, v, mask=mask, bias=bias, **scores).transpose(1, 2)
    return out if len(batch) == 1 else out.view(*rows, out.shape[-1])


def _operand(name: str, tensor: Any) -> Tensor:
    _require_plain(name, tensor)
    tensor = autocast(tensor)
    if tensor.dtype not in (torch.float16, torch.bfloat16):
        raise UnsupportedError(
            f"{name} is {tensor.dtype}, and hipkiln computes attention in 16 bits; "
            "pass torch.bfloat16 or torch.float16, or use torch.autocast"
        )
    if tensor.ndim < 2:
        raise InputError(f"{name} has rank {tensor.ndim}; it must be [..., length, dim]")
    return tensor


def _require_plain(name: str, tensor: Any) -> None:
    if not isinstance(tensor, Tensor):
        raise InputError(f"{name} must be a torch tensor, not {type(tensor).__name__}")
    if tensor.is_nested:
        raise UnsupportedError(
            f"{name} is a nested tensor; pass its values and offsets to hipkiln.torch.attention"
        )


def _require_alike(q: Tensor, k: Tensor, v: Tensor) -> None:
    if not q.dtype == k.dtype == v.dtype:
        raise InputError(f"query, key and value are {q.dtype}, {k.dtype} and {v.dtype}")
    if k.shape[-2] != v.shape[-2]:
        raise InputError(f"key has length {k.shape[-2]} but value has {v.shape[-2]}")


def _batch(q: Tensor, k: Tensor, v: Tensor) -> Shape:
    """The axes before the heads, broadcast."""
    if (batch := _broadcast(q.shape[:-3], k.shape[:-3], v.shape[:-3])) is None:
        raise InputError(f"{_shapes(q, k, v)}, whose first axes do not broadcast")
    return batch


def _heads(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> tuple[int, int]:
    """Returns `heads` and `kv_heads`. A single KV head that broadcasts is treated as a group."""
    of_q, of_k, of_v = (x.shape[-3] if x.ndim > 2 else 1 for x in (q, k, v))
    if enable_gqa:
        if not of_k or not of_v or of_q % of_k or of_q % of_v:
            raise InputError(f"{_shapes(q, k, v)}; the heads of the last two must divide query's")
        return of_q, of_k if of_k == of_v else of_q
    if (heads := _broadcast((of_q,), (of_k,), (of_v,))) is None:
        raise InputError(f"{_shapes(q, k, v)}; for grouped heads, pass enable_gqa=True")
    return heads[0], of_k if of_k == of_v else heads[0]


def _shapes(q: Tensor, k: Tensor, v: Tensor) -> str:
    return f"query, key and value are {list(q.shape)}, {list(k.shape)} and {list(v.shape)}"


def _broadcast(first: Shape, *others: Shape) -> Shape | None:
    """Returns None if they do not broadcast. torch's function is too slow for a small call."""
    sizes = [*first]
    for shape in others:
        sizes = [*shape[: max(len(shape) - len(sizes), 0)], *sizes]
        for axis in range(-len(shape), 0):
            if sizes[axis] == 1:
                sizes[axis] = shape[axis]
            elif shape[axis] != 1 and shape[axis] != sizes[axis]:
                return None
    return (*sizes,)


def _heads_last(tensor: Tensor, batch: Shape, heads: int) -> Tensor:
    """Returns it as `[batch, length, heads, dim]`.

    It is copied only to join several batch axes, or if k and v differ in their number of heads.
    """
    if tensor.ndim > 2 and tensor.shape[-3] != 1 and tensor.shape[-3] != heads:
        tensor = tensor.repeat_interleave(heads // tensor.shape[-3], -3)
    if tensor.shape[:-2] != (*batch, heads):
        tensor = tensor.expand(*batch, heads, -1, -1)
    if len(batch) != 1:
        tensor = tensor.reshape(math.prod(batch), *tensor.shape[-3:])
    return tensor.transpose(1, 2)


def _mask(mask: Any, scores: Shape, batch: Shape) -> Tensor:
    """Gives it rank 4. Broadcast axes keep size 1, so that neither it nor its gradient grows."""
    _require_plain("attn_mask", mask)
    if _broadcast(scores, mask.shape) != scores:
        raise InputError(
            f"attn_mask is {list(mask.shape)}, which does not broadcast to {list(scores)}"
        )
    if not mask.requires_grad:
        mask = mask[tuple(slice(None if step else 1) for step in mask.stride())]
    mask = autocast(mask)
    if mask.dtype not in (torch.bool, torch.float16, torch.bfloat16, torch.float32):
        raise InputError(f"attn_mask is {mask.dtype}; it must be bool, fp16, bf16 or fp32")
    last = (1, 1, 1, *mask.shape)[-3:]
    if math.prod(mask.shape[:-3]) == 1:
        return mask.reshape(1, *last)
    return mask.expand(*batch, *last).reshape(math.prod(batch), *last)
