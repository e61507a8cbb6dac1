"""What MX elements and their scales stand for, in float64."""

from typing import Any

import ml_dtypes
import numpy as np

from hipkiln.ops.accuracy import Floats
from hipkiln.ops.gemm.instance import MX_BLOCK


def decoded(elements: Any, scales: Any) -> Floats:
    """uint8 elements are pairs of FP4. Scales are bytes of any dtype, or None for none."""
    if elements.dtype == np.uint8:
        codes = np.stack([elements & 15, elements >> 4], axis=-1)
        shape = (*elements.shape[:-1], 2 * elements.shape[-1])
        elements = codes.reshape(shape).view(ml_dtypes.float4_e2m1fn)
    values: Floats = elements.astype(np.float64)
    if scales is not None:
        exponents = scales.view(np.uint8)
        factors = np.where(exponents == 255, np.nan, 2.0 ** (exponents - 127.0))
        values *= factors.repeat(MX_BLOCK, axis=-1)
    return values


def dequantized(
    a: Any, b: Any, a_scale: Any, b_scale: Any, rows_of_a: Any, rows_of_b: Any
) -> tuple[Floats, Floats]:
    """Those rows of a and of b, scaled. The result of `gemm_mx` is `left @ right.T + bias`."""
    left = decoded(a[rows_of_a], None if a_scale is None else a_scale[rows_of_a])
    return left, decoded(b[rows_of_b], b_scale[rows_of_b])
