"""FlashAttention-3's two main functions, which `hipkiln.flash_attn.install(3)` offers.

`num_splits`, `pack_gqa`, `deterministic` and `sm_margin` only tune its kernels, and have no effect.
"""

from typing import Any

from torch import Tensor

from hipkiln.integrations import lenient

__all__ = ["flash_attn_func", "flash_attn_varlen_func"]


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
    return lenient.attention(
        q, k, v, softmax_scale, return_lse=return_attn_probs, **scores, **descales
    )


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
    return lenient.attention(
        q, k, v, softmax_scale, return_lse=return_attn_probs, **scores, **layout, **descales
    )
