"""The keywords of a library's methods, for editors and type checkers.

A test holds each class to its op's signature. None is the same as leaving a keyword out.
"""

from collections.abc import Mapping
from typing import Any, TypedDict


class _Keywords(TypedDict, total=False):
    workspace: Any
    stream: Any
    instance: str | None


class _BothPasses(_Keywords, total=False):
    scale: float | None
    causal: bool
    window: tuple[int, int] | None
    softcap: float | None
    bias: Any
    alibi_slopes: Any
    sinks: Any
    cu_seqlens_q: Any
    cu_seqlens_k: Any
    max_seqlen_q: int | None
    max_seqlen_k: int | None
    seqlens_k: Any
    return_lse: bool
    num_splits: int | None
    dropout_p: float | None
    rng_state: Any
    key_spans: Any
    mask: Any
    variant: str | Mapping[str, Any] | None
    variant_args: Mapping[str, Any] | None


class AttentionKeywords(_BothPasses, total=False):
    block_table: Any
    q_descale: Any
    k_descale: Any
    v_descale: Any
    out: Any
    batch_invariant: bool
    out_scale: Any
    key_indices: Any


class BackwardKeywords(_BothPasses, total=False):
    dlse: Any
    deterministic: bool
    bias_grad: bool
    dq: Any
    dk: Any
    dv: Any


class GemmKeywords(_Keywords, total=False):
    bias: Any
    out_dtype: Any
    out: Any
    split_k: int | None
    group_ends: Any
    a_rows: Any


class MergeKeywords(_Keywords, total=False):
    out: Any
