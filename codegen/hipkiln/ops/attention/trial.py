"""Random arguments for an attention problem, and the judgement of what comes back."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from hipkiln.arches import Arch
from hipkiln.ops.accuracy import Comparison, Floats, compare, dot_tolerance, saturated, tolerance
from hipkiln.ops.arrays import Arrays
from hipkiln.ops.attention import patterns, reference
from hipkiln.ops.attention.masks import Masks
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.layout import ceil_div

# These keywords change no value, but for `out_scale`, which `judge` applies itself.
_NOT_FOR_THE_REFERENCE = {
    *("out", "workspace", "stream", "return_lse", "instance"),
    *("num_splits", "batch_invariant", "out_scale"),
}
_SPARE_TOKENS = 2  # In packed tensors and caches, beyond what any sequence uses.
_FP8_WEIGHT_GAIN = 128  # The kernels move FP8 weights up by this much, before rounding them.


def arguments(problem: AttentionProblem, arrays: Arrays) -> dict[str, Any]:
    """The tensors of the call, and their bounds. Whatever no query may see is NaN."""
    p = problem
    kv_heads, kv_dtype = p.heads_of_kv, p.dtype_of_kv
    given: dict[str, Any] = {}

    rows: tuple[int, ...] = (p.sequences, p.lengths_q[0])
    if p.is_packed:
        boundaries = [0, *accumulate(p.lengths_q)]
        tokens = p.room[0] if p.room else 1
        given["cu_seqlens_q"] = arrays.holding(boundaries, "int32")
        given["max_seqlen_q"] = max(tokens, *p.lengths_q)
        rows = (max(tokens, boundaries[-1] + _SPARE_TOKENS),)
    q = arrays.normal((*rows, p.heads, p.head_dim), p.dtype)
    out_dtype = p.out_dtype or ("bf16" if p.dtype == "fp8" else p.dtype)
    if p.out_scale is not None:
        out_dtype, given["out_scale"] = "fp8", p.out_scale
    out = arrays.blank((*rows, p.heads, p.dim_of_v), out_dtype)

    given |= {name: _holding(arrays, each) for name, each in patterns.masks(p, rows).items()}
    if p.variant:
        own = patterns.variant_arguments(p).items()
        given["variant_args"] = {name: _holding(arrays, each) for name, each in own}

    slots, in_use = _lay_out_keys(p, arrays, given)
    k = arrays.blank((*slots, kv_heads, p.head_dim), kv_dtype)
    if p.v_in_k:
        v = arrays.first_columns(k, p.dim_of_v)
    else:
        v = arrays.blank((*slots, kv_heads, p.dim_of_v), kv_dtype)
    for b, where in enumerate(in_use if arrays.filled else ()):
        arrays.fill_normal(k, where)
        arrays.fill_normal(v, where)
        if p.late_peak and len(where[0]) and p.lengths_q[b]:
            last_query = q[given["cu_seqlens_q"][b + 1] - 1] if p.is_packed else q[b, -1]
            k[tuple(axis[-1] for axis in where)] = 3 * last_query[0].astype(np.float32)

    if p.dtype == "fp8":
        given["q_descale"] = 0.75
    if kv_dtype == "fp8":
        given["k_descale"] = arrays.uniform((p.sequences, kv_heads), 0.5, 1.5)
        given["v_descale"] = arrays.uniform((kv_heads,), 0.5, 1.5)
    if p.bias:
        queries = given.get("max_seqlen_q", max(1, *p.lengths_q))
        scores = (p.sequences, p.heads, queries, given.get("max_seqlen_k", max(1, *p.lengths_k)))
        given["bias"] = arrays.normal(scores, p.bias)
    if p.alibi:
        given["alibi_slopes"] = arrays.uniform((p.sequences, p.heads), 0, 0.1)
    if p.sinks:
        given["sinks"] = arrays.normal((p.heads,), "fp32", deviation=3)
    if p.dropout_p:
        given["rng_state"] = arrays.holding(arrays.random.integers(-(2**63), 2**63, 2), "int64")
    return {"q": q, "k": k, "v": v, "out": out, "return_lse": p.lse, **given}


def _holding(arrays: Arrays, pattern: patterns.Pattern | float) -> Any:
    if not isinstance(pattern, patterns.Pattern):
        return pattern
    if arrays.has_memory:
        return arrays.holding(pattern.values(), pattern.dtype)
    return arrays.blank(pattern.shape, pattern.dtype)


def _within_masks(p: AttentionProblem, given: Mapping[str, Any], b: int, keys: Any) -> Any:
    """Those of a sequence's keys that the masks allow a kernel to read."""
    if not p.has_extras:
        return keys
    sq, sk, first = p.lengths_q[b], p.lengths_k[b], sum(p.lengths_q[:b])
    rows = slice(first, first + sq) if p.is_packed else b
    if p.key_spans:
        spanned = Masks(b, rows, sq, sk, given["key_spans"]).counts(np.arange(sq), np.arange(sk))
        inside = np.flatnonzero(spanned.any(axis=0))
        keys = keys[(inside.min(initial=sk) <= keys) & (keys <= inside.max(initial=-1))]
    return keys if p.key_indices is None else keys[np.isin(keys, given["key_indices"][rows])]


def _lay_out_keys(
    p: AttentionProblem, arrays: Arrays, given: dict[str, Any]
) -> tuple[tuple[int, ...], Iterator[tuple[Any, ...]]]:
    """The leading axes of K and V, and each sequence's index into them. Adds to `given`."""
    lengths, longest = p.lengths_k, max(p.lengths_k)
    reach = longest if p.window_left is None else p.window_left
    spans = [(max(0, sk - sq - reach), sk) for sq, sk in zip(p.lengths_q, lengths, strict=True)]
    # These are generators, so that a caller which fills no keys does not pay for them.
    seen = ((b, _within_masks(p, given, b, np.arange(*span))) for b, span in enumerate(spans))
    in_rows = ((np.full_like(j, b), j) for b, j in seen)
    if p.layout_of_kv == "dense":
        return (p.sequences, longest), in_rows

    longest = max(longest, p.room[1] if p.room else 0)
    given["max_seqlen_k"] = max(longest, 1)
    if p.layout_of_kv == "packed":
        boundaries = [0, *accumulate(lengths)]
        given["cu_seqlens_k"] = arrays.holding(boundaries, "int32")
        return (boundaries[-1] + _SPARE_TOKENS,), ((boundaries[b] + j,) for b, j in seen)

    given["seqlens_k"] = arrays.holding(lengths, "int32")
    if p.layout_of_kv == "cache":
        return (p.sequences, longest + _SPARE_TOKENS), in_rows

    size = p.page_size or 16
    columns = ceil_div(max(longest, 1), size)
    table = given["block_table"] = arrays.blank((p.sequences, columns), "int32")
    # Only the entries that a query may read get a page. The others stay far out of range.
    entries = [
        range(first // size, ceil_div(end, size) if first < end else 0) for first, end in spans
    ]
    ends = list(accumulate(map(len, entries)))
    if arrays.has_memory:
        pages = arrays.random.permutation(ends[-1] + 1)
        for b, (entry, end) in enumerate(zip(entries, ends, strict=True)):
            table[b, entry.start : entry.start + len(entry)] = pages[end - len(entry) : end]
    return (ends[-1] + 1, size), ((table[b, j // size], j % size) for b, j in seen)


def written(given: Mapping[str, Any]) -> dict[str, Any]:
    """Packed rows that belong to no sequence are left alone."""
    if "cu_seqlens_q" not in given:
        return {}
    tokens, boundaries = np.arange(len(given["q"])), given["cu_seqlens_q"]
    in_a_sequence = (boundaries[0] <= tokens) & (tokens < boundaries[-1])
    return {"out": in_a_sequence[:, None, None], "lse": in_a_sequence}


def judge(
    given: Mapping[str, Any], result: Any, sampled: bool = False, arch: Arch | None = None
) -> list[Comparison]:
    """Compares what `attention(**given)` returned, as NumPy arrays, with the reference.

    If `sampled`, only some rows are compared, which is quick at any size. Every `arch` is
    held to the same tolerance, unless its matrix unit cuts the sums of FP8 products short.
    """
    out, lse = result if given.get("return_lse") else (result, None)
    inputs = {name: value for name, value in given.items() if name not in _NOT_FOR_THE_REFERENCE}
    inputs["sampled"] = sampled
    exact, exact_lse = reference.attention(**inputs)
    dtype = given["q"].dtype

    def rounded(values: Floats, to: Any = dtype) -> Floats:
        return values.astype(to).astype(np.float64)

    roundings: dict[str, Any]
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.itemsize == 1:
            roundings = {
                "round_weights": lambda w: rounded(w * _FP8_WEIGHT_GAIN) / _FP8_WEIGHT_GAIN
            }
        else:
            roundings = {"round_weights": rounded, "round_scores": rounded}
        plain, _ = reference.attention(**inputs, **roundings)

    rows, lse_rows = _compared_rows(given, exact, exact_lse, sampled)
    exact, exact_lse = exact[rows], exact_lse[lse_rows]

    out_scale = given.get("out_scale")
    with np.errstate(over="ignore"):
        plain = plain[rows] if out_scale is not None else rounded(plain[rows], out.dtype)
        allowed = tolerance(exact, plain, dtype)
    allowed_lse = tolerance(exact_lse, None, np.float32)
    if dtype.itemsize == 1 and arch and arch.fp8_sum_bits < Arch.fp8_sum_bits:
        dot_error = partial(dot_tolerance, bits=arch.fp8_sum_bits)
        drift, drift_lse = reference.attention(**inputs, dot_error=dot_error)
        allowed = allowed + np.nan_to_num(drift[rows])
        allowed_lse = allowed_lse + np.nan_to_num(drift_lse[lse_rows])

    if out_scale is not None:
        divisor = float(np.ravel(out_scale)[0])
        exact, allowed = saturated(exact / divisor, allowed / abs(divisor), out.dtype)

    name = "out" if out_scale is None else "scaled out"
    comparisons = [compare(name, out[rows], exact, allowed)]
    if lse is not None:
        comparisons.append(compare("lse", lse[lse_rows], exact_lse, allowed_lse))
    return comparisons


def _compared_rows(
    given: Mapping[str, Any], exact: Floats, exact_lse: Floats, sampled: bool
) -> tuple[Any, Any]:
    """An index into the output, and one into the LSE."""
    if sampled:
        return ~np.isnan(exact[..., 0]), ~np.isnan(exact_lse)
    if "cu_seqlens_q" not in given:
        return ..., ...
    # Rows of no sequence must stay NaN in a caller's `out`. Elsewhere they are unspecified.
    tokens = slice(given["cu_seqlens_q"][0], given["cu_seqlens_q"][-1])
    return (... if "out" in given else tokens), (slice(None), tokens)
