"""flash-attn's conversions between padded and packed sequences. Gradients pass through them."""

import torch
from torch import Tensor

__all__ = ["index_first_axis", "pad_input", "unpad_input"]


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    """Returns the rows of `input` that `indices` lists."""
    return input.index_select(0, indices)


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Packs the tokens of `[batch, seq, ...]` that either mask marks. It waits for the GPU.

    Returns the tokens, their indices among `batch * seq`, `cu_seqlens`, the longest length, and
    how many tokens `attention_mask` alone marks in each sequence.
    """
    used = attention_mask.bool()
    kept = used if unused_mask is None else used | unused_mask.bool()
    [indices] = kept.flatten().nonzero(as_tuple=True)
    lengths = kept.sum(1)
    starts = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).int()
    tokens = index_first_axis(hidden_states.flatten(0, 1), indices)
    return tokens, indices, starts, int(lengths.max()), used.sum(1).int()


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """Undoes `unpad_input`. The padding is zero."""
    padded = hidden_states.new_zeros(batch * seqlen, *hidden_states.shape[1:])
    padded[indices] = hidden_states
    return padded.unflatten(0, (batch, seqlen))
