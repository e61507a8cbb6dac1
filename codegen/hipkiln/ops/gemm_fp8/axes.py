"""The axes of `gemm_fp8`."""

from collections.abc import Mapping
from typing import Any

from hipkiln.arches import Arch
from hipkiln.arches.elements import FP8
from hipkiln.ops.base import DTYPE_ALIASES, Axis, Unworkable
from hipkiln.ops.gemm import axes as shared
from hipkiln.ops.gemm.instance import GemmInstance, Variant

AXES = (
    Axis("dtype", "The type of `a` and `b`.", "fp8", ("fp8",), DTYPE_ALIASES),
    Axis(
        "scales",
        "`row` takes one scale for each tensor, or for each row and column. `block` takes one "
        "for each block of 128.",
        "row",
        ("row", "block"),
        {"tensor": "row"},
    ),
    Axis(
        "groups",
        "An instance `with` groups serves the calls that have `group_ends` or `a_rows`, and no "
        "others.",
        "without",
        ("without", "with"),
    ),
    shared.pipeline(
        "`baseline` runs on every arch that has FP8, `staggered` on gfx942 and gfx950, and "
        "`warp_specialized` only on sm_90."
    ),
    *shared.AXES,
)


def make(arch: Arch, axes: Mapping[str, Any]) -> GemmInstance:
    if arch.fp8 is None:
        raise Unworkable(f"{arch} has no FP8")
    return shared.make(arch, Variant(FP8, FP8, axes["scales"], axes["groups"] == "with"), axes)
