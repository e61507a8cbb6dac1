"""How the dispatcher finds backward instances and tuned shapes. See attention_backward/tuned.c."""

from hipkiln.ops.attention_backward.instance import BackwardInstance
from hipkiln.ops.attention_backward.problem import BackwardProblem
from hipkiln.ops.base import DTYPE_BYTES

SPLITS = "num_splits"
MOST_RANKED = 4  # Of one series and size. It bounds the time of a plan.


def series(instance: BackwardInstance) -> tuple[str, ...]:
    v = instance.variant
    features = v.scores, v.dropout, v.loads, *v.extra_words
    return v.dtype, *features, v.pipeline, str(len(instance.passes))


def size(instance: BackwardInstance) -> tuple[int, ...]:
    return instance.padded_head_dim + instance.padded_head_dim_v, instance.padded_head_dim


def keeps_splits(p: BackwardProblem) -> bool:
    return True


def kind_of(p: BackwardProblem) -> tuple[int, ...]:
    return (
        list(DTYPE_BYTES).index(p.dtype),
        p.head_dim,
        p.dim_of_v,
        p.lengths_may_vary,
        p.hides_later_keys,
        2 if p.bias else bool(p.softcap or p.alibi),
        bool(p.dropout_p),
        p.deterministic or p.bias_axes is not None,
        p.views == "unaligned",
    )


def sizes_of(p: BackwardProblem) -> tuple[int, ...]:
    queries, keys = max(p.lengths_q), max(p.lengths_k)
    reach = keys if p.window_left is None else min(keys, p.window_left)
    return p.sequences * p.heads_of_kv, keys, queries, p.heads // p.heads_of_kv, reach
