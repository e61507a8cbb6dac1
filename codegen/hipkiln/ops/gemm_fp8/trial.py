"""Random arguments for a problem of `gemm_fp8`, and the judgement of what comes back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hipkiln.arches import Arch
from hipkiln.ops.accuracy import Comparison, Floats
from hipkiln.ops.arrays import Arrays
from hipkiln.ops.gemm.instance import SCALE_BLOCK
from hipkiln.ops.gemm.trial import judge_product, keywords, values
from hipkiln.ops.gemm_fp8.problem import GemmProblem
from hipkiln.ops.gemm_fp8.reference import dequantized
from hipkiln.ops.layout import ceil_div
from hipkiln.ops.parts import Given

_LONGEST_EXACT_K = 2**16


def arguments(problem: GemmProblem, arrays: Arrays) -> dict[str, Any]:
    p = problem

    def scales(shape: tuple[int, ...]) -> NDArray[Any]:
        if not arrays.filled:
            return arrays.blank(shape, "fp32")
        exponents = arrays.random.uniform(-1.5, 1.5, shape)
        return arrays.holding(2.0 ** (exponents.round() if p.exact else exponents), "fp32")

    m, panels, groups = p.rows_of_a, ceil_div(p.k, SCALE_BLOCK), p.shape_of_b[:-1]
    of_a, of_b = {
        "tensor": ((1, 1), (p.sequences, 1)),
        "row": ((m, 1), (p.sequences, p.n)),
        "block": ((m, panels), (*groups, ceil_div(p.n, SCALE_BLOCK), panels)),
    }[p.scales]
    # Vendors' libraries want a's block scales column by column, and a benchmark shares them.
    by_columns = p.scales == "block" and p.views == "contiguous"
    return {
        "a": values(p, arrays, (m, p.k), "fp8"),
        "b": values(p, arrays, (*p.shape_of_b, p.k), "fp8"),
        "a_scale": scales(of_a[::-1]).T if by_columns else scales(of_a),
        "b_scale": scales(of_b),
    } | keywords(p, arrays)


def judge(
    given: Given, result: Any, sampled: bool = False, arch: Arch | None = None
) -> list[Comparison]:
    """Compares what `gemm_fp8(**given)` returned, as a NumPy array, with the reference.

    Sums must be as good as fp32's, unless `arch` is one that keeps fewer bits.
    """
    bits = (arch or Arch).fp8_sum_bits
    return judge_product(given, result, sampled, dequantized, _is_exact, bits)


def _is_exact(left: Floats, right: Floats) -> bool:
    """No sum of products of small halves rounds, so the result must be the reference's, rounded."""
    are_small_halves = all((np.abs(x) <= 6).all() and not (x % 0.5).any() for x in (left, right))
    return are_small_halves and left.shape[1] <= _LONGEST_EXACT_K
