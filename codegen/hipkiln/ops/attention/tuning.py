"""How the dispatcher finds attention's instances and tuned shapes. See attention/tuned.c."""

from hipkiln.ops.attention.instance import AttentionInstance
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.base import DTYPE_BYTES

SPLITS = "num_splits"
MOST_RANKED = 6  # Of one series and size. It bounds the time of a plan.

_MAX_DECODE_QUERIES = 16
_DTYPES = list(DTYPE_BYTES)


def series(instance: AttentionInstance) -> tuple[str, ...]:
    v, order = instance.variant, "even" if instance.shares_keys else "tiles"
    order = "invariant" if instance.is_invariant else order
    features = v.scores, v.loads, v.dropout, *v.extra_words
    return v.dtype, v.kv_dtype, v.kv_layout, *features, v.pipeline, order


def size(instance: AttentionInstance) -> tuple[int, ...]:
    return instance.padded_head_dim + instance.padded_head_dim_v, instance.padded_head_dim


def keeps_splits(p: AttentionProblem) -> bool:
    """Whether the dispatcher uses a table's split count. Other calls are cut by their lengths."""
    return max(p.lengths_q) <= _MAX_DECODE_QUERIES and not p.is_packed and p.layout_of_kv == "dense"


def kind_of(p: AttentionProblem) -> tuple[int, ...]:
    kv_dtype, head_dim_v = p.kv_dtype or p.dtype, p.head_dim_v or p.head_dim
    decodes = max(p.lengths_q) <= _MAX_DECODE_QUERIES
    row_bytes = (p.head_dim | head_dim_v) * DTYPE_BYTES[kv_dtype]
    return (
        _DTYPES.index(p.dtype),
        _DTYPES.index(kv_dtype),
        p.head_dim,
        head_dim_v,
        2 if p.layout_of_kv == "paged" else p.is_packed or p.layout_of_kv != "dense",
        decodes,
        (p.causal or (p.window or ())[1:] == (0,)) and not decodes,
        bool(p.softcap or p.bias or p.alibi),
        (p.views == "unaligned" or row_bytes % 16 != 0) + 2 * bool(p.dropout_p),
    )


def sizes_of(p: AttentionProblem) -> tuple[int, ...]:
    kv_heads, queries, keys = p.kv_heads or p.heads, max(p.lengths_q), max(p.lengths_k)
    if p.window and p.window[0] >= 0:
        keys = min(keys, p.window[0] + queries)
    unevenness = queries // max(1, sum(p.lengths_q) // p.sequences)
    return p.sequences * kv_heads, keys, queries, p.heads // kv_heads, unevenness
