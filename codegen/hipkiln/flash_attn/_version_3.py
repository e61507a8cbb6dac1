"""FlashAttention-3's main functions, which `hipkiln.flash_attn.install(3)` offers.

`num_splits`, `pack_gqa`, `sm_margin` and `scheduler_metadata` only tune its kernels, and have no
effect.
"""

import math
from typing import Any

from torch import Tensor

from hipkiln.errors import InputError
from hipkiln.flash_attn import flash_attn_interface as version_2
from hipkiln.flash_attn._kv_cache import cache_lengths
from hipkiln.integrations import lenient

__all__ = [
    "flash_attn_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    lenient.refuse(qv=qv, attention_chunk=attention_chunk or None)
    descales = {"q_descale": q_descale, "k_descale": k_descale, "v_descale": v_descale}
    scores = lenient.flash_scores(causal, window_size, softcap)
    keywords = scores | descales | {"return_lse": return_attn_probs}
    return lenient.attention(q, k, v, softmax_scale, deterministic=deterministic, **keywords)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    deterministic: bool = False,
    num_heads_q: int | None = None,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """`qkv` is `[batch, seq, 3, heads, dim]`, or has all the heads of q, k and v on one axis."""
    lenient.refuse(attention_chunk=attention_chunk or None)
    keywords = lenient.flash_scores(causal, window_size, softcap)
    keywords.update(q_descale=q_descale, k_descale=k_descale, v_descale=v_descale)
    if qkv.ndim == 5 and qkv.shape[2] == 3:
        q, k, v = qkv.unbind(2)
        keywords["stacked"] = qkv
    elif qkv.ndim == 4 and num_heads_q and qkv.shape[2] - num_heads_q in range(2, qkv.shape[2], 2):
        kv_heads = (qkv.shape[2] - num_heads_q) // 2
        q, k, v = qkv.split([num_heads_q, kv_heads, kv_heads], 2)
    else:
        raise InputError(
            f"qkv is {list(qkv.shape)} and num_heads_q is {num_heads_q}; qkv must be "
            "[batch, seq, 3, heads, dim], or [batch, seq, num_heads_q + 2 * kv_heads, dim]"
        )
    keywords["return_lse"] = return_attn_probs
    return lenient.attention(q, k, v, softmax_scale, deterministic=deterministic, **keywords)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    lenient.refuse(seqused_q=seqused_q, qv=qv, attention_chunk=attention_chunk or None)
    layout = {
        "cu_seqlens_q": cu_seqlens_q,
        "cu_seqlens_k": cu_seqlens_k,
        "max_seqlen_q": max_seqlen_q,
        "max_seqlen_k": max_seqlen_k,
        "seqlens_k": seqused_k,
    }
    descales = {"q_descale": q_descale, "k_descale": k_descale, "v_descale": v_descale}
    scores = lenient.flash_scores(causal, window_size, softcap)
    keywords = scores | layout | descales | {"return_lse": return_attn_probs}
    return lenient.attention(q, k, v, softmax_scale, deterministic=deterministic, **keywords)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    qv: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """With packed queries or descales, which version 2 lacks, it only reads the cache."""
    lenient.refuse(qv=qv, cu_seqlens_k_new=cu_seqlens_k_new, rotary_seqlens=rotary_seqlens)
    lenient.refuse(attention_chunk=attention_chunk or None)
    of_version_2: dict[str, Any] = {
        "k": k,
        "v": v,
        "rotary_cos": rotary_cos,
        "rotary_sin": rotary_sin,
        "cache_batch_idx": cache_batch_idx,
        "cache_leftpad": cache_leftpad,
    }
    descales: dict[str, Any] = dict(q_descale=q_descale, k_descale=k_descale, v_descale=v_descale)
    if cu_seqlens_q is None and all(each is None for each in descales.values()):
        result = version_2.flash_attn_with_kvcache(
            q,
            k_cache,
            v_cache,
            cache_seqlens=cache_seqlens,
            block_table=page_table,
            softmax_scale=softmax_scale,
            causal=causal,
            window_size=window_size,
            softcap=softcap,
            rotary_interleaved=rotary_interleaved,
            return_softmax_lse=return_softmax_lse,
            **of_version_2,
        )
        if not return_softmax_lse:
            return result
        out, lse = result
        # A query that sees no key has an LSE of +inf in version 2, and of -inf here.
        return out, lse.masked_fill(lse == math.inf, -math.inf)

    lenient.refuse(**{f"{n} with cu_seqlens_q or descales": x for n, x in of_version_2.items()})
    if cache_seqlens is not None:
        batch = len(q) if cu_seqlens_q is None else len(cu_seqlens_q) - 1
        cache_seqlens = cache_lengths(cache_seqlens, batch, q.device)
    return lenient.attention(
        q,
        k_cache,
        v_cache,
        softmax_scale,
        cu_seqlens_q=cu_seqlens_q,
        max_seqlen_q=max_seqlen_q,
        seqlens_k=cache_seqlens,
        block_table=page_table,
        return_lse=return_softmax_lse,
        **lenient.flash_scores(causal, window_size, softcap),
        **descales,
    )
