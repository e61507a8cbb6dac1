"""The functions of flash-attn's module of this name."""

import math
from typing import Any

import torch
from torch import Tensor

from hipkiln.errors import InputError
from hipkiln.flash_attn import _dropout_mask
from hipkiln.flash_attn._kv_cache import (
    cache_lengths,
    cache_of,
    positions_from,
    require_below,
    require_per_sequence,
    require_rank,
    rotate,
)
from hipkiln.integrations import autograd, lenient
from hipkiln.integrations.torch_ops import refuse_gradients
from hipkiln.ops.attention.problem import MOST_DECODE_QUERIES

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Computes attention on tensors of `[batch, seq, heads, dim]`. k and v may have fewer heads."""
    scores = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _attend(q, k, v, dropout_p, return_attn_probs, deterministic, **scores)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Like `flash_attn_func`, with k and v in one tensor of `[batch, seq, 2, kv_heads, dim]`."""
    k, v = _unpack("kv", kv, rank=5)
    scores = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _attend(q, k, v, dropout_p, return_attn_probs, deterministic, kv, **scores)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Like `flash_attn_func`, with q, k and v in one tensor of `[batch, seq, 3, heads, dim]`."""
    q, k, v = _unpack("qkv", qkv, rank=5)
    scores = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _attend(q, k, v, dropout_p, return_attn_probs, deterministic, qkv, **scores)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """Computes attention on sequences that lie end to end, in tensors of `[tokens, heads, dim]`.

    With `block_table`, k and v are instead `[pages, page_size, kv_heads, dim]`.
    """
    layout = _varlen(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, block_table)
    scores = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _attend(q, k, v, dropout_p, return_attn_probs, deterministic, **scores, **layout)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Like `flash_attn_varlen_func`, with k and v in one tensor of `[tokens, 2, kv_heads, dim]`."""
    k, v = _unpack("kv", kv, rank=4)
    layout = _varlen(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    scores = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _attend(q, k, v, dropout_p, return_attn_probs, deterministic, kv, **scores, **layout)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Like `flash_attn_varlen_func`, with q, k and v in one tensor of `[tokens, 3, heads, dim]`."""
    q, k, v = _unpack("qkv", qkv, rank=4)
    layout = _varlen(cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)
    scores = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _attend(q, k, v, dropout_p, return_attn_probs, deterministic, qkv, **scores, **layout)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes any k and v into the cache at `cache_seqlens`, then attends to the cache.

    `cache_seqlens` and rotary positions include `cache_leftpad`. Without `causal` or a window,
    all of a sequence's queries are rotated as its first one is. If sequences have more than 16
    queries, any `num_splits` other than 1 lets hipkiln choose.
    """
    operands = {"q": q, "k_cache": k_cache, "v_cache": v_cache, "k": k, "v": v}
    refuse_gradients("flash_attn_with_kvcache", operands)
    _require_with("k", k, v=v, cache_seqlens=cache_seqlens)
    _require_with("v", v, k=k)
    _require_with("rotary_cos", rotary_cos, rotary_sin=rotary_sin, k=k)
    _require_with("rotary_sin", rotary_sin, rotary_cos=rotary_cos)
    for name, tensor in (("q", q), ("k_cache", k_cache), ("v_cache", v_cache), ("k", k)):
        require_rank(name, tensor, 4)
    batch = q.shape[0]
    cache = cache_of(k_cache, v_cache, batch, cache_batch_idx, block_table)
    if cache_seqlens is None and cache_leftpad is not None:
        cache_seqlens = cache.capacity
    ends = None if cache_seqlens is None else cache_lengths(cache_seqlens, batch, q.device)
    if cache_leftpad is not None:
        require_per_sequence("cache_leftpad", cache_leftpad, batch)
        require_below("cache_leftpad", cache_leftpad, cache.capacity + 1)

    if k is not None and ends is not None:
        positions = positions_from(ends, k.shape[1])
        if rotary_cos is not None:
            is_ordered = causal or max(window_size) >= 0
            positions_q = positions_from(ends, q.shape[1] if is_ordered else 1)
            q = rotate(q, rotary_cos, rotary_sin, positions_q, rotary_interleaved)
            k = rotate(k, rotary_cos, rotary_sin, positions, rotary_interleaved)
        cache.append(k, v, positions)
        ends = ends + k.shape[1]
    if cache_leftpad is not None:
        require_below("cache_seqlens", ends, cache.capacity + 1)
        cache, ends = cache.from_positions(cache_leftpad), ends - cache_leftpad

    keywords = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    keywords.update(seqlens_k=ends, block_table=cache.table)
    keywords["num_splits"] = _splits(num_splits, q.shape[1])
    if return_softmax_lse:
        return _with_lse(q, cache.k, cache.v, **keywords)
    return lenient.attention(q, cache.k, cache.v, **keywords)


# The next four functions are private in flash-attn too, but projects such as ring attention import
# them, with or without the prefix `_wrapped`.


def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    return_softmax: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    window_size = window_size_left, window_size_right
    scores = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _forward(q, k, v, dropout_p, return_softmax, **scores)


def _flash_attn_varlen_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    return_softmax: bool = False,
    block_table: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    zero_tensors: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    lenient.refuse(leftpad_k=leftpad_k, zero_tensors=zero_tensors or None)
    layout = _varlen(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, block_table)
    if seqused_k is not None:
        layout["seqlens_k"] = seqused_k
    window_size = window_size_left, window_size_right
    scores = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _forward(q, k, v, dropout_p, return_softmax, **scores, **layout)


def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
) -> Tensor:
    window_size = window_size_left, window_size_right
    keywords = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    keywords.update(_dropout(dropout_p, rng_state), deterministic=deterministic)
    lenient.flash_backward(dout, q, k, v, out, softmax_lse, (dq, dk, dv), **keywords)
    return _row_products(dout, out)


def _flash_attn_varlen_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
    zero_tensors: bool = False,
) -> Tensor:
    """Rows outside every sequence get zeros, whatever `zero_tensors` says."""
    window_size = window_size_left, window_size_right
    keywords = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    keywords.update(_varlen(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k))
    keywords.update(_dropout(dropout_p, rng_state), deterministic=deterministic)
    lenient.flash_backward(dout, q, k, v, out, softmax_lse, (dq, dk, dv), **keywords)
    return _row_products(dout, out)


_wrapped_flash_attn_forward = _flash_attn_forward
_wrapped_flash_attn_varlen_forward = _flash_attn_varlen_forward
_wrapped_flash_attn_backward = _flash_attn_backward
_wrapped_flash_attn_varlen_backward = _flash_attn_varlen_backward


def _scores(
    softmax_scale: float | None,
    causal: bool,
    window_size: tuple[int, int],
    softcap: float,
    alibi_slopes: Tensor | None,
) -> dict[str, Any]:
    scores = lenient.flash_scores(causal, window_size, softcap)
    scores.update(scale=softmax_scale, alibi_slopes=alibi_slopes)
    return scores


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    return_attn_probs: bool,
    deterministic: bool,
    stacked: Tensor | None = None,
    **keywords: Any,
) -> Any:
    """`stacked` is the tensor that k and v, and perhaps q, were unpacked from."""
    keywords.update(deterministic=deterministic, stacked=stacked)
    if return_attn_probs:
        return _forward(q, k, v, dropout_p, True, **keywords)[:3]
    return lenient.attention(q, k, v, **keywords, **_dropout(dropout_p, None))


def _forward(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float, return_mask: bool, **keywords: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The result, the LSE, dropout's mask, and the state that gives that mask again."""
    state = autograd.new_rng_state(q) if dropout_p else None
    out, lse = _with_lse(q, k, v, **keywords, **_dropout(dropout_p, state))
    if state is None:
        return out, lse, out.new_empty(0), out.new_zeros(2, dtype=torch.int64)
    if not return_mask:
        return out, lse, out.new_empty(0), state
    if (starts := keywords.get("cu_seqlens_q")) is None:
        shape = *lse.shape, k.shape[1]
    else:
        longest = int(keywords["max_seqlen_q"]), int(keywords["max_seqlen_k"])
        shape = len(starts) - 1, q.shape[1], *longest
    return out, lse, _dropout_mask.signs(shape, dropout_p, state, out), state


def _with_lse(q: Tensor, k: Tensor, v: Tensor, **keywords: Any) -> tuple[Tensor, Tensor]:
    out, lse = lenient.attention(q, k, v, return_lse=True, **keywords)
    return out, lse.masked_fill(lse == -math.inf, math.inf)  # flash-attn's mark of no keys.


def _dropout(dropout_p: float, rng_state: Tensor | None) -> dict[str, Any]:
    if isinstance(dropout_p, (int, float)) and dropout_p >= 1:
        hint = "; pass causal by its name" if dropout_p is True else ""
        raise InputError(f"dropout_p is {dropout_p}, and must be a number below 1{hint}")
    return {"dropout_p": dropout_p, "rng_state": rng_state} if dropout_p else {}


def _row_products(dout: Tensor, out: Tensor) -> Tensor:
    """What flash-attn's backward forms return, with the shape of the LSE."""
    return (dout.detach().float() * out.detach()).sum(-1).mT


def _varlen(
    starts_q: Tensor,
    starts_k: Tensor,
    longest_q: int,
    longest_k: int,
    block_table: Tensor | None = None,
) -> dict[str, Any]:
    layout = {"cu_seqlens_q": starts_q, "max_seqlen_q": longest_q, "max_seqlen_k": longest_k}
    if block_table is None:
        return layout | {"cu_seqlens_k": starts_k}
    return layout | {"seqlens_k": starts_k.diff(), "block_table": block_table}


def _splits(num_splits: int, queries: int) -> int | None:
    """Only decode takes a number above 1. Otherwise None lets the planner choose."""
    is_decode = queries <= MOST_DECODE_QUERIES
    return num_splits if num_splits == 1 or (num_splits > 1 and is_decode) else None


def _unpack(name: str, packed: Tensor, rank: int) -> Any:
    """Returns one tensor for each letter of `name`, which is "kv" or "qkv"."""
    require_rank(name, packed, rank)
    if packed.shape[-3] != len(name):
        raise InputError(
            f"{name} is {list(packed.shape)}; it must be [..., {len(name)}, heads, dim]"
        )
    return packed.unbind(-3)


def _require_with(name: str, value: object, **others: object) -> None:
    for other, given in others.items():
        if value is not None and given is None:
            raise InputError(f"{name} needs {other}")
