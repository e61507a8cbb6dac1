"""Right gradients for a row of a bias whose greatest value is huge, as when -1e9 hides it all.

The backward pass finds the weights from the LSE, and so large an fp32 number loses the sum in it.
"""

import torch
from torch import Tensor

_HUGE = 2.0**10  # Values that lie near such a one are subtracted from it exactly, even in bf16.
_ABSORBS_SCORES = 2.0**28  # In fp32, adding less than 8 to it changes nothing.


def is_differentiated(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


def levelled(q: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """A q and a bias that give the same result, with no such row. Both are copies.

    q is `[batch, sq, heads, dim]`. The bias must be -inf wherever something else hides a key.
    """
    if bias.numel() == 0:
        return q, bias
    top = bias.detach().amax(-1, keepdim=True)
    top = torch.where(top.isfinite() & (top.abs() >= _HUGE), top, 0)
    absorbs = (top.float().abs() >= _ABSORBS_SCORES)[(None,) * (4 - bias.ndim)]
    return q.masked_fill(absorbs.transpose(1, 2), 0), bias - top
