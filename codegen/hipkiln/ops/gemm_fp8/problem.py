"""A GEMM call, by its sizes and options."""

from dataclasses import dataclass

from hipkiln.ops.problem import Problem, option

SCALE_MODES = ("tensor", "row", "block")
OUT_DTYPES = ("bf16", "fp16", "fp32")


@dataclass(frozen=True, kw_only=True)
class GemmProblem(Problem):
    op = "gemm_fp8"
    command = "gemm"

    m: int = option(16, "Rows of a.", least=0)
    n: int = option(256, "Rows of b.", least=0)
    k: int = option(1024, "The length of both; a multiple of 16.", least=0)
    scales: str = option(
        "row",
        "Per tensor, per row and column, or per 128-block.",
        choices=SCALE_MODES,
    )
    out_dtype: str = option("bf16", "Of the result.", choices=OUT_DTYPES)
    bias: str | None = option(None, "Add a bias.", str, choices=OUT_DTYPES)
    split_k: int | None = option(None, "Force the number of splits of K.", int, least=1)
    exact: bool = option(False, "Use small integers and powers of two, which leave no rounding.")
    views: str = option(
        "contiguous",
        "How tensors lie in memory: `strided` pads their rows.",
        choices=("contiguous", "strided"),  # No instance loads less than 16 aligned bytes.
    )
