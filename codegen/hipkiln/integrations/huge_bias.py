"""Keeps the gradients right where a bias hides a whole row with a huge number, such as -1e9.

The backward pass finds the weights from the LSE, which is the row's greatest score plus the log of
a sum. In fp32, adding that log to so large a score would lose it.
"""

import torch
from torch import Tensor

_HUGE = 2.0**10  # Values that lie near such a one are subtracted from it exactly, even in bf16.
_ABSORBS_SCORES = 2.0**28  # In fp32, adding less than 8 to it changes nothing.


def is_differentiated(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


def levelled(q: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Returns copies of q and the bias that give the same result, but have no such row.

    q is `[batch, sq, heads, dim]`. The bias must be -inf wherever something else hides a key.
    """
    if bias.numel() == 0:
        return q, bias
    top = bias.detach().amax(-1, keepdim=True)
    top = torch.where(top.isfinite() & (top.abs() >= _HUGE), top, 0)
    absorbs = (top.float().abs() >= _ABSORBS_SCORES)[(None,) * (4 - bias.ndim)]
    return q.masked_fill(absorbs.transpose(1, 2), 0), bias - top
