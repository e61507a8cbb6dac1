"""A call of `gemm_mx`, by its sizes and options."""

from dataclasses import dataclass

from hipkiln.errors import InputError
from hipkiln.ops.gemm.instance import MX_BLOCK
from hipkiln.ops.gemm.problem import AnyGemm, GemmSizes
from hipkiln.ops.problem import option

DTYPES = ("bf16", "fp16", "fp8", "fp4")
B_DTYPES = ("fp4", "fp8")


@dataclass(frozen=True, kw_only=True)
class _Elements(GemmSizes):
    dtype: str = option("bf16", "The type of a. `fp8` and `fp4` are MX.", choices=DTYPES)
    b_dtype: str = option("fp4", "The type of b's elements.", choices=B_DTYPES)


@dataclass(frozen=True, kw_only=True)
class MxProblem(AnyGemm, _Elements):
    op = command = "gemm_mx"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k % MX_BLOCK:
            raise InputError(f"--k is {self.k}; it must be a multiple of {MX_BLOCK}")
