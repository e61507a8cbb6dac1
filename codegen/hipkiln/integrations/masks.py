"""From a boolean mask to attention's keywords: a window where one will do, else a bias."""

import math
from typing import Any

import torch
from torch import Tensor


def as_bias(visible: Tensor) -> Tensor:
    zero = torch.zeros((), dtype=torch.bfloat16, device=visible.device)
    return torch.where(visible, zero, -math.inf)


def as_keywords(visible: Tensor) -> dict[str, Any]:
    """For `[batch, heads, sq, sk]`. It waits for the device, once.

    The window is the narrowest that holds all visible keys, so that the kernels skip the tiles
    beyond it. The bias is left out if the window says it all, which allows the faster kernels.
    """
    queries, keys = visible.shape[-2:]
    anywhere = visible.flatten(0, 1).any(0).view(torch.uint8)
    diagonal = torch.arange(keys - queries, keys, device=visible.device)
    first, last = anywhere.argmax(-1), keys - 1 - anywhere.flip(-1).argmax(-1)
    has_keys = anywhere.amax(-1)
    left = ((diagonal - first) * has_keys).max().clamp(min=0)
    right = ((last - diagonal) * has_keys).max().clamp(min=0)
    key, diagonal = torch.arange(keys, device=visible.device), diagonal[:, None]
    is_all = (visible == ((diagonal - left <= key) & (key <= diagonal + right))).all()
    left, right, is_all = torch.stack([left, right, is_all]).tolist()
    return {"window": (left, right), "bias": None if is_all else as_bias(visible)}
