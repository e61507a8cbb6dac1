"""Importing this registers `attn_implementation="hipkiln"` with transformers.

Models get the very masks that `sdpa` would give them, so those that work on a mask still can.
"""

import sys
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import sdpa_mask
from transformers.utils.import_utils import is_tracing

from hipkiln.errors import InputError
from hipkiln.integrations import lenient, masks

__all__: list[str] = []

# Models hand all their keywords down, and most say nothing of attention. These would change it.
_REFUSED = ("head_mask", "indices", "block_indices", "sinks")
_PACKED = {
    "cu_seq_lens_q": "cu_seqlens_q",
    "cu_seq_lens_k": "cu_seqlens_k",
    "max_length_q": "max_seqlen_q",
    "max_length_k": "max_seqlen_k",
}


def _mask(*arguments: Any, **keywords: Any) -> Tensor | None:
    """Runs once a forward pass, so the mask is translated here and not in each layer.

    The translation rides on the tensor. A mask derived from it has none, and becomes a bias.
    """
    mask = sdpa_mask(*arguments, **keywords)
    if mask is not None and mask.numel() and not is_tracing(mask):
        is_decode = mask.shape[-2] == 1  # Then there is too little to gain by waiting.
        mask.hipkiln = {"bias": masks.as_bias(mask)} if is_decode else masks.as_keywords(mask)
    return mask


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Takes `[batch, heads, seq, dim]`, and returns `[batch, seq, heads, dim]`.

    A mask says it all, sliding window and bounds of packed sequences included.
    """
    lenient.refuse_dropout("dropout", dropout)
    _refuse_others(others)
    q, k, v = (_in_16_bits(tensor).transpose(1, 2) for tensor in (query, key, value))
    batch, queries = q.shape[:2]
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal

    keywords: dict[str, Any] = {}
    if attention_mask is not None:
        keywords |= _translated(attention_mask)
    elif others.get("cu_seq_lens_q") is not None:
        if position_bias is not None:
            raise InputError("position_bias with cu_seq_lens_q needs an attention mask")
        q, k, v = (tensor.flatten(0, 1) for tensor in (q, k, v))
        keywords |= {"causal": causal} | {ours: others.get(name) for name, ours in _PACKED.items()}
    elif causal and queries > 1:
        # Without a mask, causal is aligned top left: further keys are a static cache's spare room.
        k, v = k[:, :queries], v[:, :queries]
        keywords["window"] = (-1, queries - k.shape[1])
        position_bias = None if position_bias is None else position_bias[..., :queries]
    if position_bias is not None:
        bias = keywords.get("bias")
        keywords["bias"] = position_bias if bias is None else position_bias + bias
    sinks = None if s_aux is None else s_aux.float()
    out = lenient.attention(q, k, v, scaling, softcap=softcap, sinks=sinks, **keywords)
    return out.view(batch, queries, *out.shape[-2:]), None


def _translated(mask: Tensor) -> dict[str, Any]:
    if not torch.compiler.is_compiling() and hasattr(mask, "hipkiln"):
        return dict(mask.hipkiln)
    return {"bias": masks.as_bias(mask) if mask.dtype == torch.bool else mask}


def _in_16_bits(tensor: Tensor) -> Tensor:
    if torch.is_autocast_enabled(tensor.device.type):
        return tensor.to(torch.get_autocast_dtype(tensor.device.type))
    if tensor.dtype not in (torch.float16, torch.bfloat16):
        raise InputError(
            f"the model computes attention in {tensor.dtype}, and hipkiln does so in 16 bits; "
            "load it with dtype=torch.bfloat16 or torch.float16, or use torch.autocast"
        )
    return tensor


def _refuse_others(others: dict[str, Any]) -> None:
    refused = [name for name in _REFUSED if others.get(name) is not None]
    if others.get("output_attentions"):
        refused.append("output_attentions")
    if refused:
        raise InputError(f'hipkiln cannot serve {refused[0]}; use attn_implementation="eager"')


def _has_own_attention(model_class: type) -> bool:
    """Whether its source defines attention layers, but never looks up an attention function."""
    bases = [base for base in model_class.__mro__ if base not in PreTrainedModel.__mro__]
    sources = [
        vars(sys.modules[base.__module__]) for base in bases if base.__module__ in sys.modules
    ]
    return not any("ALL_ATTENTION_FUNCTIONS" in names for names in sources) and any(
        "Attention" in name and isinstance(value, type) and issubclass(value, torch.nn.Module)
        for names in sources
        for name, value in names.items()
    )


_settle = PreTrainedModel.get_correct_attn_implementation


@wraps(_settle)
def _settle_or_refuse(model: Any, *arguments: Any, **keywords: Any) -> Any:
    """transformers takes a registered name for any model. One with its own attention would get our
    masks but not our function, and silently lose its causality and padding."""
    chosen = _settle(model, *arguments, **keywords)
    if chosen == "hipkiln" and _has_own_attention(type(model)):
        raise InputError(
            f"{type(model).__name__} computes attention itself, so hipkiln cannot serve it; "
            'use attn_implementation="eager"'
        )
    return chosen


PreTrainedModel.get_correct_attn_implementation = _settle_or_refuse
AttentionInterface.register("hipkiln", _attention)
AttentionMaskInterface.register("hipkiln", _mask)
