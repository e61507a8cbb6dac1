"""Attention in float64 NumPy, as docs/attention.md defines it. Shares no code with the kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hipkiln.ops.accuracy import Floats
from hipkiln.ops.attention import dropout
from hipkiln.ops.attention.masks import Masks
from hipkiln.ops.attention.variants import definition_of
from hipkiln.ops.attention.variants.evaluation import Varied, vary

Rounding = Callable[[Floats], Floats]

_QUERIES_AT_ONCE = 512
_SAMPLED_SEQUENCES = 3
_SAMPLED_QUERIES = 37


def exactly(values: Floats) -> Floats:
    return values


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: tuple[int, int] | None = None,
    softcap: float | None = None,
    bias: Any = None,
    alibi_slopes: Any = None,
    sinks: Any = None,
    cu_seqlens_q: Any = None,
    cu_seqlens_k: Any = None,
    max_seqlen_q: int | None = None,  # Upper bounds change no result.
    max_seqlen_k: int | None = None,
    seqlens_k: Any = None,
    block_table: Any = None,
    q_descale: Any = 1.0,
    k_descale: Any = 1.0,
    v_descale: Any = 1.0,
    dropout_p: float = 0,
    rng_state: Any = None,
    key_spans: Any = None,
    mask: Any = None,
    key_indices: Any = None,
    variant: Any = None,
    variant_args: Any = None,
    round_scores: Rounding = exactly,
    round_weights: Rounding = exactly,
    dot_error: Callable[[Floats, Floats], Floats] | None = None,
    sampled: bool = False,
) -> tuple[Floats, Floats]:
    """The output and the LSE. Packed rows that belong to no sequence are NaN.

    With the two roundings it is plain attention in a narrower type, whose error sets the tolerance.
    Given the `dot_error(queries, keys)` of each dot product, it returns how far both may move.
    If `sampled`, only some queries of some sequences are computed, and the others are NaN too.
    """
    packed = cu_seqlens_q is not None
    batch = len(cu_seqlens_q) - 1 if packed else len(q)
    heads, kv_heads = q.shape[-2], k.shape[-2]
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    q_descale, k_descale, v_descale = (
        np.broadcast_to(wide(each), (batch, kv_heads)) for each in (q_descale, k_descale, v_descale)
    )
    slopes = np.broadcast_to(wide(0 if alibi_slopes is None else alibi_slopes), (batch, heads))
    sinks = np.full(heads, -np.inf) if sinks is None else wide(sinks)

    # Queries with their own lists have few keys in common.
    at_once = 1 if sampled and key_indices is not None else _QUERIES_AT_ONCE
    out = np.full((*q.shape[:-1], v.shape[-1]), np.nan)
    lse = np.full(q.shape[:-1], np.nan)
    for b in spread(batch, _SAMPLED_SEQUENCES if sampled else batch):
        rows = slice(cu_seqlens_q[b], cu_seqlens_q[b + 1]) if packed else b
        sq = len(q[rows])
        sk, locate = keys_of(b, k, cu_seqlens_k, seqlens_k, block_table)
        masks = Masks(b, rows, sq, sk, key_spans, mask, key_indices)
        queries = spread(sq, _SAMPLED_QUERIES if sampled else sq)
        for first in range(0, len(queries), at_once):
            i = queries[first : first + at_once]
            j, distance, times = visible_among(masks, i, np.arange(sk), causal, window)
            keys, values = (wide(cache[locate(j)].swapaxes(0, 1)) for cache in (k, v))
            for h in range(heads):
                g = h // (heads // kv_heads)
                scores = wide(q[rows][i, h]) @ keys[g].T
                scores = round_scores(scores * q_descale[b, g] * k_descale[b, g] * scale)
                if softcap:
                    scores = softcap * np.tanh(scores / softcap)
                if bias is not None:
                    scores = scores + wide(bias[broadcast_index(bias, b, h, i[:, None], j)])
                if alibi_slopes is not None:
                    scores = scores - slopes[b, h] * np.abs(distance)
                scores = np.where(times * masks.is_open(h, i, j), round_scores(scores), -np.inf)
                scores, slope = varied(variant, variant_args, scores, masks, h, i, j)
                scores = round_scores(scores)
                if key_indices is not None:
                    scores = scores + np.log(np.maximum(times, 1))
                if dot_error:
                    factor = abs(q_descale[b, g] * k_descale[b, g] * scale)
                    errors = dot_error(wide(q[rows][i, h]), keys[g]) * factor * np.abs(slope)
                    moves, lse[rows][i, h] = _drift(scores, errors, sinks[h])
                    walk = np.sqrt(moves**2 @ values[g] ** 2) * abs(v_descale[b, g])
                    out[rows][i, h] = 2 * walk  # Different keys' errors add up as a random walk.
                    continue
                weights, total, lse[rows][i, h] = _softmax(scores, sinks[h])
                gains = dropout_gains(dropout_p, rng_state, b, h, i, j)
                out[rows][i, h] = (
                    (round_weights(weights) * gains) @ values[g] * v_descale[b, g] / total
                )
    return out, np.swapaxes(lse, -1, -2)


def spread(size: int, count: int) -> NDArray[np.int64]:
    """Up to `count` evenly spaced indices below `size`."""
    return np.unique(np.linspace(0, size - 1, min(size, count)).round().astype(np.int64))


def wide(values: Any) -> Floats:
    return np.asarray(values).astype(np.float64, order="C")


def keys_of(
    b: int, k: Any, cu_seqlens_k: Any, seqlens_k: Any, block_table: Any
) -> tuple[int, Callable[[Any], Any]]:
    """A sequence's number of keys, and a function from their positions to an index into K or V."""

    def used(capacity: int) -> int:
        return int(capacity if seqlens_k is None else min(capacity, seqlens_k[b]))

    if block_table is not None:
        pages, size = block_table[b], k.shape[1]
        return used(len(pages) * size), lambda j: (pages[j // size], j % size)
    if cu_seqlens_k is not None:
        return used(cu_seqlens_k[b + 1] - cu_seqlens_k[b]), lambda j: cu_seqlens_k[b] + j
    return used(k.shape[1]), lambda j: (b, j)


def visible_among(
    masks: Masks, i: Any, keys: Any, causal: bool, window: tuple[int, ...] | None
) -> tuple[Any, Any, Any]:
    """The keys that some query sees; how far each is behind each query; and how often they meet.

    It leaves out `mask`, which may differ from head to head.
    """
    left, right = (np.inf if side < 0 else side for side in window or (-1, -1))
    distance = (i + masks.sk - masks.sq)[:, None] - keys
    times = ((distance <= left) & (-distance <= (0 if causal else right))) * masks.counts(i, keys)
    seen = times.any(axis=0)
    return keys[seen], distance[:, seen], times[:, seen]


def varied(
    variant: Any, arguments: Any, scores: Floats, of: Masks, h: int, i: Any, j: Any
) -> Varied:
    if variant is None:
        return Varied(scores, 1.0)
    places = {"batch": of.b, "head": h, "query": i[:, None] + of.sk - of.sq, "key": j}
    return vary(definition_of(variant), arguments or {}, scores, **places)


def dropout_gains(p: float, rng_state: Any, b: int, h: int, queries: Any, keys: Any) -> Any:
    """The factor of each weight: 0 if it is dropped, or else 1 / (1 - p)."""
    if not p:
        return 1.0
    words = dropout.row_words(rng_state[0], rng_state[1], b, h, queries[:, None])
    return dropout.kept(words, keys, dropout.threshold(p)) / (1 - float(np.float32(p)) or 1)


def broadcast_index(array: Any, *index: Any) -> tuple[Any, ...]:
    """Where to read an array that is broadcast to as many axes as `index` has."""
    pairs = zip(index[len(index) - array.ndim :], array.shape, strict=True)
    return tuple(at * (size > 1) for at, size in pairs)


def _softmax(scores: Floats, sink: float) -> tuple[Floats, Floats, Floats]:
    """Weights relative to each row's largest, what to divide them by, and the LSE."""
    top = np.max(scores, axis=1, keepdims=True, initial=-np.inf)
    top = np.where(top == -np.inf, sink if np.isfinite(sink) else 0, top)
    weights = np.exp(scores - top)
    with np.errstate(divide="ignore", over="ignore"):
        total = weights.sum(axis=1, keepdims=True)
        lse = np.logaddexp(top + np.log(total), sink)
        total = total + np.exp(sink - top)
    return weights, np.where(total == 0, 1, total), lse[:, 0]


def _drift(scores: Floats, errors: Floats, sink: float) -> tuple[Floats, Floats]:
    """How far each normalised weight and the LSE may move, if the scores have these errors."""
    low, exact, high = (_softmax(scores + sign * errors, sink)[2][:, None] for sign in (-1, 0, 1))
    with np.errstate(invalid="ignore"):
        most = np.exp(np.minimum(scores + errors - low, 0))
        least = np.exp(scores - errors - high)
        return np.nan_to_num(most - least) / 2, np.nan_to_num(high - exact)[:, 0]
