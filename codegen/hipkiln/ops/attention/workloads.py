"""The standard shapes, and how much work an attention problem is."""

from dataclasses import replace
from functools import partial
from typing import Any

from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.base import DTYPE_BYTES
from hipkiln.ops.parts import Workloads


def _shape(batch: int, heads: int, kv_heads: int, length: Any, **more: Any) -> AttentionProblem:
    return AttentionProblem(batch=batch, heads=heads, kv_heads=kv_heads, seqlen_q=length, **more)


_DECODE_B64 = _shape(64, 32, 8, 1, seqlen_k=4096)
_D256_4K = _shape(1, 16, 2, 4096, head_dim=256, causal=True)
_D256_8K = _shape(1, 16, 2, 8192, head_dim=256, causal=True)

SUITES: dict[str, dict[str, AttentionProblem]] = {
    "prefill": {
        "gqa4-4k": _shape(2, 8, 2, 4096),
        "gqa4-4k-causal": _shape(2, 8, 2, 4096, causal=True),
        "gqa-2k": _shape(2, 32, 8, 2048),
        "gqa-2k-causal": _shape(2, 32, 8, 2048, causal=True),
        "llama70b": _shape(1, 64, 8, 4096),
        "long-16k": _shape(1, 16, 16, 16384),
    },
    "head-dims": {
        "d256-4k-causal": _D256_4K,
        "d256-8k-causal": _D256_8K,
        "vit-d72": _shape(1, 16, 16, 3200, head_dim=72, dtype="fp16"),
        "few-wg-d96": _shape(1, 8, 8, 512, seqlen_k=4096, head_dim=96),
        "few-wg-d160": _shape(1, 8, 8, 512, seqlen_k=4096, head_dim=160),
    },
    "decode": {
        "decode-b64": _DECODE_B64,
        "decode-b1-32k": _shape(1, 32, 8, 1, seqlen_k=32768),
    },
    "serving": {
        "d256-4k-causal-paged": replace(_D256_4K, page_size=16),
        "d256-8k-causal-paged": replace(_D256_8K, page_size=16),
        "decode-b64-paged": replace(_DECODE_B64, page_size=16),
        "long-16k-window": _shape(1, 16, 16, 16384, causal=True, window=(1024, 0), sinks=True),
        "mixed-paged": _shape(
            64, 32, 8, (2048, *[1] * 63), seqlen_k=4096, causal=True, page_size=16
        ),
    },
}


def flops(p: AttentionProblem) -> int:
    """Two for each dim of K and of V, in each pair of a query and a key that it sees."""
    if p.has_extras:
        from hipkiln.ops.attention.patterns import visible_pairs  # It imports NumPy.

        pairs = visible_pairs(p)
    else:
        pairs = p.heads * sum(map(partial(_pairs_in_window, p), p.lengths_q, p.lengths_k))
    return 2 * pairs * (p.head_dim + p.dim_of_v)


def _pairs_in_window(p: AttentionProblem, sq: int, sk: int) -> int:
    left, right = (side if side >= 0 else sq + sk for side in p.window or (-1, -1))
    right = 0 if p.causal else right
    positions = range(sk - sq, sk)
    return sum(max(0, min(at + right + 1, sk) - max(at - left, 0)) for at in positions)


def bytes_moved(p: AttentionProblem) -> int:
    """Q, K, V and the output, once each. A V that lies in K adds nothing."""
    out_bytes = 2 if p.out_scale is None else 1
    query_bytes = p.head_dim * DTYPE_BYTES[p.dtype] + p.dim_of_v * out_bytes
    key_bytes = (p.head_dim + (0 if p.v_in_k else p.dim_of_v)) * DTYPE_BYTES[p.dtype_of_kv]
    keys = sum(map(partial(_keys_read, p), p.lengths_q, p.lengths_k))
    return sum(p.lengths_q) * p.heads * query_bytes + keys * p.heads_of_kv * key_bytes


def _keys_read(p: AttentionProblem, sq: int, sk: int) -> int:
    """Keys that no query lists, or that lie before every window, are not read."""
    in_reach = sk if p.window_left is None else min(sk, sq + p.window_left)
    return in_reach if p.key_indices is None else min(in_reach, max(sq, 1) * p.key_indices)


WORKLOADS = Workloads(SUITES, flops, bytes_moved)
