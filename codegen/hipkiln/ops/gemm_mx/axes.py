"""The axes of `gemm_mx`. Every instance serves calls with groups and without."""

from collections.abc import Mapping
from typing import Any

from hipkiln.arches import Arch
from hipkiln.arches.elements import BF16, ELEMENTS, FP16
from hipkiln.ops.base import DTYPE_ALIASES, Axis, Unworkable
from hipkiln.ops.gemm import axes as shared
from hipkiln.ops.gemm.instance import GemmInstance, Variant
from hipkiln.ops.gemm_mx.problem import B_DTYPES, DTYPES

AXES = (
    Axis(
        "dtype",
        "The type of `a`. `fp8` and `fp4` are MX, which only gfx950 and gfx1250 take.",
        "bf16",
        DTYPES,
        DTYPE_ALIASES,
    ),
    Axis("b_dtype", "The type of the elements of `b`.", "fp4", B_DTYPES),
    shared.pipeline(
        "`baseline` runs on every arch, `staggered` on gfx950 with MX activations, and "
        "`warp_specialized` only on sm_90."
    ),
    *shared.AXES,
)


def make(arch: Arch, axes: Mapping[str, Any]) -> GemmInstance:
    a, b = ELEMENTS[axes["dtype"]], ELEMENTS[axes["b_dtype"]]
    widens = a in (BF16, FP16)
    if not widens and not arch.has_scaled_multiply:
        raise Unworkable(f"{arch} has no scaled matrix instructions, which MX activations need")
    if widens and axes["pipeline"] == "staggered":
        raise Unworkable("staggered does not widen weights, so it needs MX activations")
    return shared.make(arch, Variant(a, b, "weight" if widens else "operand", True), axes)
