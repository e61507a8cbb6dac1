"""How the dispatcher finds attention's instances and tuned shapes. See attention/tuned.c."""

from hipkiln.ops.attention.instance import AttentionInstance
from hipkiln.ops.attention.problem import MOST_DECODE_QUERIES, AttentionProblem
from hipkiln.ops.base import DTYPE_BYTES

SPLITS = "num_splits"
MOST_RANKED = 6  # Of one series and size. It bounds the time of a plan.

_DTYPES = list(DTYPE_BYTES)


def series(instance: AttentionInstance) -> tuple[str, ...]:
    v = instance.variant
    order = "invariant" if instance.is_invariant else "even" if instance.shares_keys else "tiles"
    features = v.scores, v.loads, v.dropout, *v.extra_words
    return v.dtype, v.kv_dtype, v.kv_layout, *features, v.pipeline, order


def size(instance: AttentionInstance) -> tuple[int, ...]:
    return instance.padded_head_dim + instance.padded_head_dim_v, instance.padded_head_dim


def keeps_splits(p: AttentionProblem) -> bool:
    """Whether the dispatcher uses a table's split count. Other calls are cut by their lengths."""
    return _decodes(p) and not p.lengths_may_vary


def kind_of(p: AttentionProblem) -> tuple[int, ...]:
    element_bytes = DTYPE_BYTES[p.dtype_of_kv]
    has_odd_rows = any(dim * element_bytes % 16 for dim in (p.head_dim, p.dim_of_v))
    needs_narrow_loads = p.views == "unaligned" or has_odd_rows
    return (
        _DTYPES.index(p.dtype),
        _DTYPES.index(p.dtype_of_kv),
        p.head_dim,
        p.dim_of_v,
        2 if p.layout_of_kv == "paged" else p.lengths_may_vary,
        _decodes(p),
        p.hides_later_keys and not _decodes(p),
        bool(p.softcap or p.bias or p.alibi),
        needs_narrow_loads + 2 * bool(p.dropout_p),
    )


def sizes_of(p: AttentionProblem) -> tuple[int, ...]:
    queries, keys = max(p.lengths_q), max(p.lengths_k)
    if p.window_left is not None:
        keys = min(keys, p.window_left + queries)
    unevenness = queries // max(1, sum(p.lengths_q) // p.sequences)
    return p.sequences * p.heads_of_kv, keys, queries, p.heads // p.heads_of_kv, unevenness


def _decodes(p: AttentionProblem) -> bool:
    return max(p.lengths_q) <= MOST_DECODE_QUERIES
