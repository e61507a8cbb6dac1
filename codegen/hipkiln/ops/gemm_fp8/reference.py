"""What the FP8 inputs and their scales stand for, in float64."""

from typing import Any

import numpy as np

from hipkiln.ops.accuracy import Floats
from hipkiln.ops.gemm.instance import SCALE_BLOCK
from hipkiln.ops.layout import ceil_div


def dequantized(
    a: Any, b: Any, a_scale: Any, b_scale: Any, rows_of_a: Any, rows_of_b: Any
) -> tuple[Floats, Floats]:
    """Those rows of a and of b, scaled. The result of `gemm_fp8` is `left @ right.T + bias`."""
    (m, k), n = a.shape, len(b)
    a_scale, b_scale = (np.asarray(scale, np.float32) for scale in (a_scale, b_scale))
    panels = ceil_div(k, SCALE_BLOCK)
    if (a_scale.shape, b_scale.shape) == ((m, panels), (ceil_div(n, SCALE_BLOCK), panels)):
        panel = np.arange(k) // SCALE_BLOCK
        of_a, of_b = a_scale[rows_of_a][:, panel], b_scale[rows_of_b // SCALE_BLOCK][:, panel]
    else:
        of_a = np.broadcast_to(a_scale.reshape(-1, 1), (m, 1))[rows_of_a]
        of_b = np.broadcast_to(b_scale.reshape(-1, 1), (n, 1))[rows_of_b]
    return a[rows_of_a].astype(np.float64) * of_a, b[rows_of_b].astype(np.float64) * of_b
