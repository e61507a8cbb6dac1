"""Converts to OCP's microscaling formats, by the rule in version 1.0 of their specification.

A block's scale is the largest power of two that is at most its largest magnitude, divided by the
largest one that the elements have. Elements round to nearest even, and saturate.
"""

from typing import Any

import numpy as np

from hipkiln.errors import InputError
from hipkiln.ops.gemm.instance import MX_BLOCK

FORMATS = {"mxfp4": 2, "mxfp8": 8}  # The exponent of the elements' largest power of two.

_NAN = 255
_FRACTION_BITS = 23  # Of fp32, whose exponent has the bias of a scale.
_BIAS = 127
_LARGEST_FP8 = 448.0
_FP4_MIDPOINTS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)


def quantize(x: Any, format: str, xp: Any, dtypes: Any) -> tuple[Any, Any]:
    """`xp` is NumPy or torch, and `dtypes` has its FP8."""
    *rows, k = x.shape
    if k % MX_BLOCK:
        raise InputError(
            f"the rows of x have {k} values; for MX that must be a multiple of {MX_BLOCK}"
        )

    def converted(array: Any, dtype: Any) -> Any:
        result = xp.empty(array.shape, dtype=dtype, device=x.device)
        result[...] = array
        return result

    with np.errstate(over="ignore"):
        blocks = converted(x, xp.float32).reshape(*rows, k // MX_BLOCK, MX_BLOCK)
    exponents = xp.amax(blocks.view(xp.int32) >> _FRACTION_BITS & 0xFF, -1)
    scales = xp.clip(exponents - FORMATS[format], 0, None)
    reciprocals = ((2 * _BIAS - scales) << _FRACTION_BITS).view(xp.float32)
    is_finite = exponents != _NAN
    scaled = xp.where(is_finite[..., None], blocks * reciprocals[..., None], 0).reshape(x.shape)
    scales = converted(xp.where(is_finite, scales, _NAN), xp.uint8)
    if format == "mxfp8":
        return converted(xp.clip(scaled, -_LARGEST_FP8, _LARGEST_FP8), dtypes.float8_e4m3fn), scales

    codes, size = converted(xp.signbit(scaled), xp.uint8) << 3, abs(scaled)
    for below, midpoint in enumerate(_FP4_MIDPOINTS):  # A tie goes to the even code.
        codes += size >= midpoint if below % 2 else size > midpoint
    return codes[..., ::2] | codes[..., 1::2] << 4, scales
