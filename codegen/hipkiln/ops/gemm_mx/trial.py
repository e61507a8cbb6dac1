"""Random arguments for a problem of `gemm_mx`, and the judgement of what comes back."""

from typing import Any

import numpy as np

from hipkiln.arches import Arch
from hipkiln.ops.accuracy import Comparison, Floats
from hipkiln.ops.arrays import Arrays
from hipkiln.ops.gemm.instance import MX_BLOCK
from hipkiln.ops.gemm.trial import judge_product, keywords, values
from hipkiln.ops.gemm_mx.problem import MxProblem
from hipkiln.ops.gemm_mx.reference import dequantized
from hipkiln.ops.parts import Given

_ONE = 127  # As a scale.
_FP32_BITS = 24


def arguments(problem: MxProblem, arrays: Arrays) -> dict[str, Any]:
    p, random = problem, arrays.random

    def operand(rows: tuple[int, ...], dtype: str) -> tuple[Any, Any]:
        if dtype in ("bf16", "fp16"):
            return values(p, arrays, (*rows, p.k), dtype), None
        if dtype == "fp8":
            elements = values(p, arrays, (*rows, p.k), "fp8_ocp")
        else:
            elements = arrays.blank((*rows, p.k // 2), "uint8")
            if arrays.filled:
                elements[...] = random.integers(256, size=elements.shape, dtype=np.uint8)
        shape = (*rows, p.k // MX_BLOCK)
        if not arrays.has_memory:
            return elements, arrays.blank(shape, "uint8")
        lowest = _ONE - (1 if p.exact else 5)
        scales = random.integers(lowest, _ONE + 2, shape, np.uint8)
        if p.views == "strided" and scales.size:  # One that gemm/folded.h cannot fold.
            scales.flat[random.integers(scales.size)] = _ONE + 2
        return elements, arrays.holding(scales, "uint8")

    (a, a_scale), (b, b_scale) = operand((p.rows_of_a,), p.dtype), operand(p.shape_of_b, p.b_dtype)
    return {"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale} | keywords(p, arrays)


def judge(
    given: Given, result: Any, sampled: bool = False, arch: Arch | None = None
) -> list[Comparison]:
    """Compares what `gemm_mx(**given)` returned, as a NumPy array, with the reference."""
    return judge_product(given, result, sampled, dequantized, _is_exact, _FP32_BITS)


def _is_exact(left: Floats, right: Floats) -> bool:
    """Whether the products are sixteenths, and fp32 holds their sums in any order."""
    are_quarters = not (left % 0.25).any() and not (right % 0.25).any()
    return are_quarters and bool((np.abs(left) @ np.abs(right).T < 2.0 ** (_FP32_BITS - 5)).all())
