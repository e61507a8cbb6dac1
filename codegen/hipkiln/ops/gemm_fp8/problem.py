"""A call of `gemm_fp8`, by its sizes and options."""

from dataclasses import dataclass

from hipkiln.ops.gemm.problem import AnyGemm, GemmSizes
from hipkiln.ops.problem import option

SCALE_MODES = ("tensor", "row", "block")


@dataclass(frozen=True, kw_only=True)
class _Scales(GemmSizes):
    scales: str = option(
        "row",
        "Use one scale for each tensor, for each row, or for each block of 128.",
        choices=SCALE_MODES,
    )


@dataclass(frozen=True, kw_only=True)
class GemmProblem(AnyGemm, _Scales):
    op = "gemm_fp8"
    command = "gemm"
