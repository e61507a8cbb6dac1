"""`gemm_fp8` in float64."""

from typing import Any

import numpy as np

from hipkiln.ops.accuracy import Floats
from hipkiln.ops.gemm_fp8.instance import PANEL
from hipkiln.ops.layout import ceil_div


def dequantized(a: Any, b: Any, a_scale: Any, b_scale: Any) -> tuple[Floats, Floats]:
    a, b, a_scale, b_scale = (np.asarray(x).astype(np.float64) for x in (a, b, a_scale, b_scale))
    (m, k), n = a.shape, len(b)
    panels = ceil_div(k, PANEL)
    if (a_scale.shape, b_scale.shape) == ((m, panels), (ceil_div(n, PANEL), panels)):
        panel, block = np.arange(k) // PANEL, np.arange(n) // PANEL
        return a * a_scale[:, panel], b * b_scale[block][:, panel]
    return a * a_scale.reshape(-1, 1), b * b_scale.reshape(-1, 1)


def gemm_fp8(a: Any, b: Any, a_scale: Any, b_scale: Any, bias: Any = None) -> Floats:
    left, right = dequantized(a, b, a_scale, b_scale)
    out: Floats = left @ right.T
    return out if bias is None else out + np.asarray(bias).astype(np.float64)
