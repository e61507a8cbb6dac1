"""The attention function that a transformers model calls in each of its layers."""

import sys
from typing import Any

import torch
from torch import Tensor

from hipkiln.errors import InputError
from hipkiln.integrations import autograd, huge_bias, lenient, masking
from hipkiln.integrations.transformers import continuous_batching, packing
from hipkiln.integrations.transformers.lazy_mask import LazyMask
from hipkiln.integrations.transformers.visibility import NO_WINDOW, Visibility

# Models hand all their keywords down, and most say nothing of attention. These would change it.
_REFUSED = ("head_mask", "indices", "block_indices", "sinks")
_PACKING_KEYWORDS = {  # transformers' names, and ours.
    "cu_seq_lens_q": "cu_seqlens_q",
    "cu_seq_lens_k": "cu_seqlens_k",
    "max_length_q": "max_seqlen_q",
    "max_length_k": "max_seqlen_k",
}


def attend(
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
    sliding_window: int | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Takes `[batch, heads, seq, dim]`, and returns `[batch, seq, heads, dim]`.

    As in eager attention, only the mask says what is causal and how wide a window is.
    """
    _refuse_others(module, others, s_aux)
    batch = key.shape[0] if query.shape[0] == 1 else query.shape[0]
    q, k, v = (_operand(tensor, batch) for tensor in (query, key, value))
    shape = (batch, 1, q.shape[1], k.shape[1])
    sinks = None if s_aux is None else s_aux.float()  # Older libraries take only fp32.
    scores = {"scale": scaling, "softcap": softcap, "sinks": sinks}
    if is_training := getattr(module, "training", True):
        scores["dropout_p"] = dropout

    if continuous_batching.is_step(others):
        if attention_mask is not None or position_bias is not None:
            raise InputError("hipkiln cannot serve a model's own mask or bias in generate_batch")
        return continuous_batching.attend(module, q, k, v, others, scores), None

    visibility = None  # It stays None if only the mask's values say what it hides.
    if attention_mask is None:
        visibility = _unmasked(module, is_causal, *shape[2:])
    elif isinstance(attention_mask, LazyMask) and attention_mask.shape == shape:
        visibility = attention_mask.visibility
        if is_training and not torch.compiler.is_compiling():
            visibility = attention_mask.visibility_at_first_run(module)

    # The mask may say that sequences are packed, and so may the caller's bounds.
    bounds, spans = others.get("cu_seq_lens_q"), None
    if visibility and visibility.sequences:
        sequences = visibility.sequences
        if position_bias is None and sequences.agree_with(bounds, others.get("cu_seq_lens_k")):
            return sequences.attend(q, k, v, window=visibility.window, **scores), None
        spans = packing.sequence_spans(sequences.starts, shape)
    if bounds is not None:
        if visibility and visibility.is_window and spans is None and position_bias is None:
            return _attend_packed(q, k, v, visibility, others, scores), None
        spans = masking.intersection(spans, packing.sequence_spans(bounds, shape))

    if visibility:
        return visibility.attend(q, k, v, position_bias, spans, **scores), None
    return _attend_by_values(q, k, v, attention_mask, position_bias, spans, scores), None


def _unmasked(module: Any, is_causal: bool | None, queries: int, keys: int) -> Visibility:
    """Without a mask, eager attention sees every key, whatever the layer's `is_causal` says."""
    says_causal = is_causal is None and queries > 1 and getattr(module, "is_causal", False)
    if says_causal and not _read_by_eager(type(module).__module__)[0]:
        raise InputError(
            f"{type(module).__name__} calls itself causal but passes no mask, and has no eager "
            "attention to go by; pass a mask, or is_causal"
        )
    if is_causal and queries > 1:  # Aligned top left: further keys are a static cache's spare room.
        return Visibility(min(keys, queries), (-1, max(0, queries - keys)))
    return Visibility(keys, NO_WINDOW)


def _attend_packed(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    visibility: Visibility,
    given: Any,
    scores: dict[str, Any],
) -> Tensor:
    """Attends within the packed sequences whose bounds the caller has given."""
    if visibility.window != NO_WINDOW and visibility.keys != q.shape[1]:
        raise InputError("cu_seq_lens_q cannot be used with keys that a cache already holds")
    k, v = (x[:, : visibility.keys].flatten(0, 1) for x in (k, v))
    bounds = {ours: given.get(name) for name, ours in _PACKING_KEYWORDS.items()}
    if bounds["cu_seqlens_k"] is None:
        raise InputError("cu_seq_lens_q needs cu_seq_lens_k")
    out = lenient.attention(q.flatten(0, 1), k, v, window=visibility.window, **bounds, **scores)
    return out.unflatten(0, q.shape[:2])


def _attend_by_values(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
    bias: Tensor | None,
    spans: Tensor | None,
    scores: dict[str, Any],
) -> Tensor:
    """Attends with a mask that is known only by its values."""
    mask = mask.computed() if isinstance(mask, LazyMask) else mask
    if mask.dtype == torch.bool:
        mask = mask[(None,) * (4 - mask.ndim)]
        if mask.ndim == 4 and mask.shape[2] in (1, q.shape[1]) and mask.shape[3] in (1, k.shape[1]):
            return masking.attention(q, k, v, key_spans=spans, mask=mask, bias=bias, **scores)
        mask = masking.as_bias(mask)  # A bias is aligned top left, and must reach every key.
    mask = mask if mask.dtype in (torch.float16, torch.bfloat16) else mask.float()
    if spans is not None:
        bias = masking.summed(bias, masking.as_bias(masking.as_mask(spans, k.shape[1])))
    bias = mask if bias is None else mask + bias
    # With sinks, a row that is all hidden gives them all its weight, and the LSE is theirs.
    if scores["sinks"] is None and huge_bias.is_differentiated(q, k, v, bias):
        q, bias = huge_bias.levelled(q, bias)
    return lenient.attention(q, k, v, bias=bias, **scores)


def _operand(tensor: Tensor, batch: int) -> Tensor:
    """Returns q, k or v as `[batch, seq, heads, dim]`. A batch of 1 is broadcast."""
    tensor = autograd.autocast(tensor)
    if tensor.dtype not in (torch.float16, torch.bfloat16):
        raise InputError(
            f"the model computes attention in {tensor.dtype}, and hipkiln does so in 16 bits; "
            "load it with dtype=torch.bfloat16 or torch.float16, or use torch.autocast"
        )
    if tensor.ndim != 4:
        raise InputError(f"the model's attention has rank {tensor.ndim}, and hipkiln's has rank 4")
    tensor = tensor.transpose(1, 2)
    return tensor.expand(batch, -1, -1, -1) if tensor.shape[0] == 1 else tensor


def _refuse_others(module: Any, others: dict[str, Any], sinks: Tensor | None) -> None:
    """Whatever else the model's own eager function would read must not be dropped."""
    keywords, attributes = _read_by_eager(type(module).__module__)
    refused = [name for name in (*_REFUSED, *keywords) if others.get(name) is not None]
    if others.get("output_attentions"):
        refused.append("output_attentions")
    for name in attributes:
        if isinstance(held := getattr(module, name, None), Tensor) and held is not sinks:
            refused.append(f"{type(module).__name__}.{name}")
    if refused:
        raise InputError(f'hipkiln cannot serve {refused[0]}; use attn_implementation="eager"')


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _read_by_eager(source: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The keywords and the attributes that the eager function of that Python module names."""
    eager = getattr(sys.modules.get(source), "eager_attention_forward", None)
    if (code := getattr(eager, "__code__", None)) is None:
        return (), ()
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return (*parameters, *(each for each in code.co_consts if type(each) is str)), code.co_names
