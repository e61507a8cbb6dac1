"""How the dispatcher finds backward instances and tuned shapes. See attention_backward/tuned.c."""

from hipkiln.ops.attention_backward.instance import BackwardInstance
from hipkiln.ops.attention_backward.problem import BackwardProblem
from hipkiln.ops.base import DTYPE_BYTES

SPLITS = "num_splits"
MOST_RANKED = 4


def series(instance: BackwardInstance) -> tuple[str, ...]:
    v = instance.variant
    return (
        v.dtype,
        v.scores,
        v.dropout,
        v.loads,
        *v.extra_words,
        v.pipeline,
        str(len(instance.passes)),
    )


def size(instance: BackwardInstance) -> tuple[int, ...]:
    return instance.padded_head_dim + instance.padded_head_dim_v, instance.padded_head_dim


def keeps_splits(p: BackwardProblem) -> bool:
    return True


def kind_of(p: BackwardProblem) -> tuple[int, ...]:
    return (
        list(DTYPE_BYTES).index(p.dtype),
        p.head_dim,
        p.head_dim_v or p.head_dim,
        p.is_packed or p.layout_of_kv != "dense",
        p.causal or (p.window or ())[1:] == (0,),
        2 if p.bias else bool(p.softcap or p.alibi),
        bool(p.dropout_p),
        p.deterministic or p.bias_axes is not None,
        p.views == "unaligned",
    )


def sizes_of(p: BackwardProblem) -> tuple[int, ...]:
    kv_heads, keys = p.kv_heads or p.heads, max(p.lengths_k)
    reach = min(keys, p.window[0]) if p.window and p.window[0] >= 0 else keys
    return p.sequences * kv_heads, keys, max(p.lengths_q), p.heads // kv_heads, reach
