"""The third result of `return_attn_probs`, from which tests learn what dropout kept."""

import numpy as np
import torch
from torch import Tensor

from hipkiln.ops.attention import dropout

_MOST_AT_ONCE = 1 << 24  # Each takes several int64 temporaries.


@torch._disable_dynamo  # type: ignore[untyped-decorator]  # It would turn NumPy's calls into torch's.
def signs(shape: tuple[int, ...], dropout_p: float, rng_state: Tensor, like: Tensor) -> Tensor:
    """`[batch, heads, sq, sk]`: 1 where a weight is kept, else -1. It waits for the GPU."""
    batch, heads, queries, keys = shape
    seed, offset = rng_state.tolist()
    rows = np.indices((batch, heads, queries)).reshape(3, -1, 1)
    words = torch.tensor(np.stack(dropout.row_words(seed, offset, *rows)), device=like.device)
    key, threshold = torch.arange(keys, device=like.device), dropout.threshold(dropout_p)
    result = like.new_empty(batch * heads * queries, keys)
    step = max(1, _MOST_AT_ONCE // max(1, keys))
    for part, of_rows in zip(result.split(step), words.split(step, 1), strict=True):
        part.copy_(dropout.kept(of_rows.unbind(), key, threshold))
    return result.mul_(2).sub_(1).view(shape)
